"""Reads the records of a user's file, which holds JSON Lines or one JSON array.

Python's `json` does the parsing. This module feeds it a large file piece by piece, and keeps count of the lines so
that each record and each fault can be given its line number. Streaming parsers such as ijson do not report lines.
"""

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
"""How deeply a record may be nested. That is well above real use, and well below Python's recursion limit."""

_DECODER = json.JSONDecoder()
# Joining files on Windows leaves byte order marks and end-of-file marks between the records.
_SPACE = re.compile(r"[ \t\r\n\ufeff\x1a]*")
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK = 2**16
"""How many characters are read at a time."""
_LONGEST_TOKEN = 16
"""A fault this near the end of what has been read may only be a token, such as `false`, that is cut in two."""
_MAX_BYTES_IN_MEMORY = 2**22
"""An array's items wait in memory up to this size, and in a temporary file beyond it."""
_LENGTH_BYTES = 8

NumberedRecord = tuple[int, Any]
"""The number of the line that a record starts on, and the record."""


def read_records(path: str | os.PathLike[str], file: IO[bytes] | None = None) -> Iterator[NumberedRecord]:
    """Yields each record of a file with its line number, and holds only one in memory at a time.

    A file that holds one array yields the array's items. The file may be gzipped, and may be in UTF-8, UTF-16 or
    UTF-32 with any line endings.

    Args:
        path: The file to read, and its name in errors.
        file: The same file, if the caller has opened it already. It must be buffered.

    Raises:
        MessageError: The file is not valid. The message names the line. Earlier records may have been yielded.
    """
    with ExitStack() as stack:
        raw: Any = file or stack.enter_context(open(path, "rb"))
        try:
            if raw.peek(len(_GZIP_MAGIC)).startswith(_GZIP_MAGIC):
                raw = stack.enter_context(gzip.GzipFile(fileobj=raw))
            encoding = json.detect_encoding(raw.peek(4)[:4])
            text = stack.enter_context(io.TextIOWrapper(raw, encoding))
            scanner = _Scanner(os.fspath(path), text)
            if scanner.peek() == "[":
                yield from _read_first_array(scanner)
            while scanner.peek():
                yield scanner.read_value()
        except UnicodeError as error:
            good_bytes = getattr(error, "object", b"")[: getattr(error, "start", 0)]
            line = scanner.lines_read + good_bytes.count(b"\n")
            encoding_name = encoding.upper().removesuffix("-SIG")
            raise MessageError(
                f"{path}, line {line}: this is not {encoding_name} text. Give JSON or JSON Lines, saved as UTF-8."
            ) from None
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise MessageError(f"{path}: the gzip data is damaged or cut. Copy it again.") from None


def _read_first_array(scanner: "_Scanner") -> Iterator[NumberedRecord]:
    """Yields the records of the array that opens a file.

    An array that is alone in its file holds the records. If other values follow it, the file is JSON Lines and the
    array is itself the first record. Only the array's end tells which, so its items are set aside until then.
    """
    first_line = scanner.line
    count = 0
    with SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY) as spool:
        scanner.expect("[")
        while scanner.peek() != "]":
            if count:
                scanner.expect(",")
            _write_item(spool, scanner.read_value())
            count += 1
        scanner.expect("]")

        spool.seek(0)
        items = (_read_item(spool) for _ in range(count))
        if scanner.peek():
            yield first_line, [item for _, item in items]
        else:
            yield from items


def _write_item(spool: IO[bytes], item: NumberedRecord) -> None:
    data = marshal.dumps(item)
    spool.write(len(data).to_bytes(_LENGTH_BYTES, "big") + data)


def _read_item(spool: IO[bytes]) -> NumberedRecord:
    length = int.from_bytes(spool.read(_LENGTH_BYTES), "big")
    item: NumberedRecord = marshal.loads(spool.read(length))
    return item


class _Scanner:
    """Takes JSON values from a stream of text, and knows the line and the column that it has reached."""

    def __init__(self, name: str, file: IO[str]) -> None:
        self._name = name
        self._file = file
        self._buffer = ""
        self._position = 0
        self._column = 0
        self.line = 1

    @property
    def lines_read(self) -> int:
        """The number of the line on which the buffer ends."""
        return self.line + self._buffer.count("\n", self._position)

    def peek(self) -> str:
        """Skips spaces and returns the next character, or an empty string at the end of the file."""
        while True:
            space = _SPACE.match(self._buffer, self._position)
            if space:
                self._advance(space.end())
            if self._position < len(self._buffer):
                return self._buffer[self._position]
            if not self._read_more():
                return ""

    def expect(self, mark: str) -> None:
        """Consumes a bracket or a comma."""
        if self.peek() != mark:
            raise self._syntax_error(self._position, "Expecting ',' or ']'")
        self._advance(self._position + 1)

    def read_value(self) -> NumberedRecord:
        self.peek()
        try:
            value, end = self._decode()
            # Counting brackets is cheap, and spares nearly every record the walk through its levels.
            brackets = self._buffer.count("[", self._position, end) + self._buffer.count("{", self._position, end)
            if brackets > MAX_NESTING and _is_too_deep(value):
                raise RecursionError
        except RecursionError:
            raise self._error(f"the record is nested more than {MAX_NESTING} levels deep. Flatten it.") from None
        except json.JSONDecodeError as error:
            raise self._syntax_error(error.pos, error.msg.removesuffix(" at")) from None
        except UnicodeError:  # It is a ValueError too, but `read_records` reports it.
            raise
        except ValueError:
            raise self._error("a number has too many digits. Write it as a string.") from None
        line = self.line
        self._advance(end)
        return line, value

    def _decode(self) -> tuple[Any, int]:
        """Returns the next value and its end in the buffer. It reads on while the buffer may end inside the value."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or self._is_near_end(error.pos)
                if may_be_cut and self._read_more():
                    continue
                raise
            if self._is_near_end(end) and self._read_more():  # A number may have more digits.
                continue
            return value, end

    def _is_near_end(self, position: int) -> bool:
        return len(self._buffer) - position <= _LONGEST_TOKEN

    def _read_more(self) -> bool:
        """Extends the buffer, and returns False at the end of the file.

        The unread part at least doubles, so that a huge value is not parsed again for each chunk.
        """
        unread_length = len(self._buffer) - self._position
        more = self._file.read(max(_CHUNK, unread_length))
        if not more:
            return False
        self._buffer = self._buffer[self._position :] + more
        self._position = 0
        return True

    def _advance(self, position: int) -> None:
        line_breaks = self._buffer.count("\n", self._position, position)
        if line_breaks:
            line_start = self._buffer.rfind("\n", self._position, position) + 1
            self._column = position - line_start
        else:
            self._column += position - self._position
        self.line += line_breaks
        self._position = position

    def _syntax_error(self, position: int, cause: str) -> MessageError:
        text, start = self._buffer, self._position
        end_of_text = len(text.rstrip())
        position = max(start, min(position, end_of_text))
        # When a line of JSON Lines lacks its closing brace, the parser notices only at the start of the next line.
        is_at_next_record = text.startswith("{", start) and text.startswith("\n{", position - 1)
        if is_at_next_record and text.count("\n", start, position) == 1:
            position -= 1
        self._advance(position)
        return self._error(
            f"not valid JSON at column {self._column + 1} ({cause}). "
            "Mend the line; the file must be JSON Lines or a JSON array."
        )

    def _error(self, what: str) -> MessageError:
        return MessageError(f"{self._name}, line {self.line}: {what}")


def _is_too_deep(value: Any) -> bool:
    """Whether a value has more than MAX_NESTING levels. It goes level by level, so that it needs no recursion."""
    containers = [value]
    for _ in range(MAX_NESTING):
        children: list[Any] = []
        for parent in containers:
            children.extend(parent.values() if isinstance(parent, dict) else parent)
        containers = [child for child in children if isinstance(child, dict | list)]
    return bool(containers)
