"""Reads a folder of text files."""

import sys
from pathlib import Path

SUFFIXES = (".md", ".markdown", ".rst", ".text", ".txt")


class UnreadableError(Exception):
    pass


def read_folder(folder: Path) -> dict[str, str]:
    """Returns the text of each file in a folder, by its path. An unreadable file is reported and left out."""
    if folder.is_file():
        return {folder.name: read_file(folder)}
    if not folder.is_dir():
        raise SystemExit(f"{folder} does not exist. Name a folder of text files.")
    texts = {}
    for path in sorted(folder.rglob("*")):
        relative_path = path.relative_to(folder)
        is_hidden = any(part.startswith(".") for part in relative_path.parts)
        if is_hidden or path.suffix.lower() not in SUFFIXES or path.is_dir():
            continue
        name = relative_path.as_posix().encode(errors="replace").decode()  # A file's name need not be valid UTF-8.
        try:
            texts[name] = _read(path)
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
