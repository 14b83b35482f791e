"""The one reader of users' files: JSON Lines or a JSON array, however it was saved."""

import gzip
import io
import json
import marshal
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from unlost.errors import MessageError

MAX_NESTING = 200
"""Well above real use, and well below what recursive code can take."""

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")  # Joining files on Windows leaves the last two.
_CHUNK = 2**16
_LONGEST_TOKEN = 16
"""A fault this near the end of what has been read may only be a token that is cut in two."""


def read_records(path: str | os.PathLike[str], file: IO[bytes] | None = None) -> Iterator[tuple[int, Any]]:
    """Yield each record of a file with the number of the line that it starts on, holding one at a time.

    A file that holds one array yields its items. The file may be gzipped, and in UTF-8, UTF-16 or UTF-32 with any
    line endings. A fault is a MessageError that names the line; records before it may have been yielded already.
    """
    with ExitStack() as stack:
        raw: Any = file or stack.enter_context(open(path, "rb"))
        try:
            if raw.peek(2)[:2] == b"\x1f\x8b":
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            text = stack.enter_context(io.TextIOWrapper(raw, json.detect_encoding(raw.peek(4)[:4])))
            scanner = _Scanner(os.fspath(path), text)
            if scanner.peek() == "[":
                yield from _first_array(scanner)
            while scanner.peek():
                yield scanner.value()
        except UnicodeError as error:
            line = scanner.lines_read + getattr(error, "object", b"")[: getattr(error, "start", 0)].count(b"\n")
            raise MessageError(
                f"{path}, line {line}: this is not {text.encoding.upper().removesuffix('-SIG')} text. Give JSON or "
                "JSON Lines, saved as UTF-8."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise MessageError(f"{path}: the gzip data is damaged or cut. Copy it again.") from None


def _first_array(scanner: "_Scanner") -> Iterator[tuple[int, Any]]:
    """An array alone in its file holds the records. Followed by others, it is the first record of JSON Lines."""
    line, count = scanner.line, 0
    with SpooledTemporaryFile(2**22) as held:
        scanner.expect("[")
        while scanner.peek() != "]":
            if count:
                scanner.expect(",")
            data = marshal.dumps(scanner.value())
            held.write(len(data).to_bytes(8, "big") + data)
            count += 1
        scanner.expect("]")
        held.seek(0)
        items = (marshal.loads(held.read(int.from_bytes(held.read(8), "big"))) for _ in range(count))
        yield from [(line, [item for _, item in items])] if scanner.peek() else items


class _Scanner:
    """Takes JSON values from a stream of text."""

    def __init__(self, name: str, file: IO[str]) -> None:
        self._name, self._file = name, file
        self._text, self._at, self._column = "", 0, 0
        self.line = 1

    @property
    def lines_read(self) -> int:
        return self.line + self._text.count("\n", self._at)

    def peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            self._advance(space.end() if (space := _SPACE.match(self._text, self._at)) else self._at)
            if self._at < len(self._text) or not self._more():
                return self._text[self._at : self._at + 1]

    def expect(self, mark: str) -> None:
        if self.peek() != mark:
            raise self._invalid(self._at, "Expecting ',' or ']'")
        self._advance(self._at + 1)

    def value(self) -> tuple[int, Any]:
        self.peek()
        try:
            value, end = self._decode()
            brackets = self._text.count("[", self._at, end) + self._text.count("{", self._at, end)
            if brackets > MAX_NESTING and _too_deep(value):
                raise RecursionError
        except RecursionError:
            raise self._fault(f"the record is nested more than {MAX_NESTING} levels deep. Flatten it.") from None
        except json.JSONDecodeError as error:
            raise self._invalid(error.pos, error.msg.removesuffix(" at")) from None
        except UnicodeError:
            raise
        except ValueError:
            raise self._fault("a number has too many digits. Write it as a string.") from None
        line = self.line
        self._advance(end)
        return line, value

    def _decode(self) -> tuple[Any, int]:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if len(self._text) - end > _LONGEST_TOKEN or not self._more():
                    return value, end
            except json.JSONDecodeError as error:
                cut = error.msg.startswith("Unterminated") or len(self._text) - error.pos <= _LONGEST_TOKEN
                if not (cut and self._more()):
                    raise

    def _more(self) -> bool:
        if more := self._file.read(max(_CHUNK, len(self._text) - self._at)):
            self._text, self._at = self._text[self._at :] + more, 0
        return bool(more)

    def _advance(self, to: int) -> None:
        lines = self._text.count("\n", self._at, to)
        self._column = to - self._text.rfind("\n", self._at, to) - 1 if lines else self._column + to - self._at
        self.line, self._at = self.line + lines, to

    def _invalid(self, at: int, cause: str) -> MessageError:
        text, start = self._text, self._at
        at = max(start, min(at, len(text.rstrip())))
        if text.startswith("{", start) and text.startswith("\n{", at - 1) and text.count("\n", start, at) == 1:
            at -= 1  # A line of JSON Lines that lacks its end shows only when the next record starts.
        self._advance(at)
        return self._fault(
            f"not valid JSON at column {self._column + 1} ({cause}). "
            "Mend the line; the file must be JSON Lines or a JSON array."
        )

    def _fault(self, what: str) -> MessageError:
        return MessageError(f"{self._name}, line {self.line}: {what}")


def _too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
