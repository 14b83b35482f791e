"""Reads a folder of text files."""

import sys
from pathlib import Path

SUFFIXES = (".md", ".markdown", ".rst", ".text", ".txt")


class UnreadableError(Exception):
    pass


def read_folder(folder: Path) -> dict[str, str]:
    """Each text file under a folder, by its path there. One that cannot be read is reported and left out."""
    if folder.is_file():
        return {folder.name: read_file(folder)}
    if not folder.is_dir():
        raise SystemExit(f"{folder} does not exist. Name a folder of text files.")
    texts = {}
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if path.suffix.lower() in SUFFIXES and not path.is_dir() and not any(part[0] == "." for part in name.parts):
            try:
                texts[name.as_posix().encode(errors="replace").decode()] = _read(path)
            except UnreadableError as error:
                print(f"Left out: {error}", file=sys.stderr)
    if not texts:
        raise SystemExit(f"{folder} holds no text. Name a folder with files that end in {', '.join(SUFFIXES)}.")
    return texts


def read_file(path: Path) -> str:
    try:
        return _read(path)
    except UnreadableError as error:
        raise SystemExit(str(error)) from None


def _read(path: Path) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read ({error.strerror}).") from None
    except UnicodeDecodeError:
        raise UnreadableError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise UnreadableError(f"{path} holds zero bytes, so it is not UTF-8 text. Save it as UTF-8.")
    if not text:
        raise UnreadableError(f"{path} is empty.")
    return text
