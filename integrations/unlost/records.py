"""The one reader of users' files: JSON Lines or a JSON array, however it was saved."""

import codecs
import gzip
import io
import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from unlost.errors import MessageError

MAX_NESTING = 200
"""Well above real use, and well below what recursive code can take."""

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_UNDECODED = re.compile("[\udc80-\udcff]")
_END_OF_FILE = "\x1a"  # Windows' copy command appends it.


def read_records(path: str | os.PathLike[str]) -> Iterator[tuple[int, Any]]:
    """Yield each record of a file with the number of the line that it starts on.

    JSON Lines are streamed. A file that holds one array yields its items, and one whose values span lines is read
    whole. The file may be gzipped, and in UTF-8, UTF-16 or UTF-32 with any line endings. A fault is a MessageError
    that names the line; records before it may have been yielded already.
    """
    name = os.fspath(path)
    lines = _lines(name)
    opening = next(((number, line) for number, line in lines if not _SPACE.fullmatch(line)), None)
    if opening is None:
        return
    number, line = opening
    try:
        values = list(_values(name, number, line))
    except MessageError:
        values = []
    if not values or isinstance(values[0][1], list):
        # An array alone in its file holds the records. Followed by others, it is the first record of JSON Lines.
        held = [line]
        for _, following in lines:
            held.append(following)
            if values and not _SPACE.fullmatch(following):
                break
        else:
            yield from _document(name, number, "".join(held))
            return
        values += _values(name, number + len(held) - 1, held[-1])
    yield from values
    for number, line in lines:
        yield from _values(name, number, line)


def _lines(name: str) -> Iterator[tuple[int, str]]:
    with ExitStack() as stack:
        raw: Any = stack.enter_context(open(name, "rb"))
        number = 0
        try:
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            encoding = _encoding(raw.peek(4)[:4])
            # Escaping UTF-8's bad bytes puts off the error until their line is known.
            errors = "surrogateescape" if encoding == "utf-8" else "strict"
            for number, line in enumerate(stack.enter_context(io.TextIOWrapper(raw, encoding, errors)), 1):
                if not line.isascii() and _UNDECODED.search(line):
                    raise MessageError(f"{name}, line {number}: this is not UTF-8 text. Save the file as UTF-8.")
                yield number, line.removesuffix(_END_OF_FILE)
        except UnicodeError:
            raise MessageError(f"{name}, line {number + 1} or later: broken {encoding}. Save it as UTF-8.") from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise MessageError(f"{name}, line {number + 1}: the gzip data is damaged or cut. Copy it again.") from None


def _encoding(start: bytes) -> str:
    for mark, encoding in _BOMS:
        if start.startswith(mark):
            return encoding
    # JSON starts with an ASCII character, so with no mark the zero bytes tell.
    if start[:1] == b"\0":
        return "utf-32-be" if start[1:2] == b"\0" else "utf-16-be"
    if start[1:2] == b"\0":
        return "utf-32-le" if start[2:4] == b"\0\0" else "utf-16-le"
    return "utf-8"


def _document(name: str, number: int, text: str) -> Iterator[tuple[int, Any]]:
    values = list(_values(name, number, text))
    if len(values) != 1 or not isinstance(values[0][1], list):
        yield from values
        return
    counted, at = 0, text.index("[")
    for item in values.pop()[1]:
        start = _skip(text, at + 1)
        number += text.count("\n", counted, start)
        yield number, item
        counted, at = start, _skip(text, _DECODER.raw_decode(text, start)[1])


def _values(name: str, first: int, text: str) -> Iterator[tuple[int, Any]]:
    """The JSON values in a text that starts on line `first`."""
    number, counted, start = first, 0, _skip(text, 0)
    while start < len(text):
        number += text.count("\n", counted, start)
        try:
            value, end = _DECODER.raw_decode(text, start)
            if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING and _too_deep(value):
                raise RecursionError
        except RecursionError:
            raise MessageError(
                f"{name}, line {number}: the record is nested more than {MAX_NESTING} levels deep. Flatten it."
            ) from None
        except json.JSONDecodeError as error:
            at = min(error.pos, len(text.rstrip()))
            if text.startswith("{", start) and text.startswith("\n{", at - 1) and text.count("\n", start, at) == 1:
                at -= 1  # A line of JSON Lines that lacks its end shows only when the next record starts.
            line, column = first + text.count("\n", 0, at), at - text.rfind("\n", 0, at)
            raise MessageError(
                f"{name}, line {line}: not valid JSON at column {column} ({error.msg.removesuffix(' at')}). "
                "Mend the line; the file must be JSON Lines or a JSON array."
            ) from None
        except ValueError:
            raise MessageError(f"{name}, line {number}: a number has too many digits. Write it as a string.") from None
        yield number, value
        counted, start = start, _skip(text, end)


def _skip(text: str, at: int) -> int:
    space = _SPACE.match(text, at)
    return space.end() if space else at


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
