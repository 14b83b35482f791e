"""Reads text however it was saved: in any common encoding, with any line endings."""

import codecs
import io
import re
import sys
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from charset_normalizer import from_bytes

SUFFIXES = (".md", ".markdown", ".rst", ".text", ".txt")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CONTROL = re.compile("[\x01-\x08\x0e-\x19]")
# Padding, Windows' end-of-file mark, the byte-order marks of joined files, and no-break spaces.
_UNSEEN = str.maketrans({"\0": "", "\x1a": "", "\ufeff": "", "\xa0": " "})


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


def read_lines(stream: io.BufferedReader) -> Iterator[str]:
    """A pipe's lines, each as soon as it arrives."""
    wide = _wide_encoding(stream.peek())
    lines = io.TextIOWrapper(stream, wide or "utf-8", "replace" if wide else "surrogateescape")
    for number, line in enumerate(lines, 1):
        try:
            yield _tidy(line) if wide else _decode(line.encode(errors="surrogateescape"), f"Input line {number}")
        except UnreadableError as error:
            raise SystemExit(str(error)) from None


def _read(path: Path) -> str:
    try:
        text = _decode(path.read_bytes(), str(path))
    except OSError as error:
        raise UnreadableError(f"{path} cannot be read ({error.strerror}).") from None
    if not text:
        raise UnreadableError(f"{path} is empty.")
    return text


def _decode(data: bytes, name: str) -> str:
    guess = None
    try:
        text = data.decode(_wide_encoding(data) or "utf-8")
    except UnicodeDecodeError:
        # Left to itself, detection takes Western text for one of many similar code pages.
        guess = from_bytes(data, cp_isolation=["cp1252"]).best() or from_bytes(data).best()
        text = str(guess) if guess else None
    if text is None or text.startswith("%PDF-") or len(_CONTROL.findall(text)) > len(text) / 20:
        raise UnreadableError(f"{name} is not plain text. Save its text as UTF-8.")
    if guess:
        print(f"{name} is read as {guess.encoding}. If that is wrong, save it as UTF-8.", file=sys.stderr)
    return _tidy(text)


def _wide_encoding(start: bytes) -> str | None:
    """UTF-16 shows by its mark, or else by the zero bytes of spaces, line ends and Latin letters."""
    if marked := next((encoding for mark, encoding in _MARKS.items() if start.startswith(mark)), None):
        return marked
    sample = start[:4096].rstrip(b"\0")
    even, odd = sample[0::2].count(0), sample[1::2].count(0)
    if max(even, odd) <= max(1, 4 * min(even, odd), len(sample) / 50):  # A stray zero proves nothing.
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _tidy(text: str) -> str:
    text = text.translate(_UNSEEN).replace("\r\r\n", "\n")
    return unicodedata.normalize("NFC", "\n".join(line.rstrip() for line in text.splitlines())).strip("\n")
