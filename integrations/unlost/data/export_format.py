"""Writes and reads the lines of an export: a header, each tape followed by its entries, and a closing count."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, cast

from unlost.data import entry_schemas
from unlost.data.entry_schemas import damaged, is_natural
from unlost.errors import MessageError
from unlost.memory.tape.state import digest
from unlost.messages.message import Message
from unlost.storage import codec, entries
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape, TapeKind, checked_name
from unlost.support.json_files import MAX_NESTING
from unlost.text.quoting import encodable

VERSION = 1

_TEXT_FIELDS = ("key", "source", "digest", "counted_by")
_OPTIONAL_FIELDS = (*_TEXT_FIELDS, "tokens")
_MAX_FIELD_CHARACTERS = 512
_SECONDS_IN_DAY = 24 * 3600
_MAX_BODY_NESTING = MAX_NESTING - 2
"""A body stands inside its line's object, which may stand inside a list."""

_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class TapeHeading(NamedTuple):
    """What an export says of a tape. A tape's id holds only in one database, so a fork gives its base's name."""

    kind: TapeKind
    name: str
    owner: str | None
    base: str | None
    base_seq: int


def header_line() -> str:
    return _encode({"unlost": "export", "version": VERSION})


def closing_line(tape_count: int, entry_count: int) -> str:
    return _encode({"unlost": "end", "tapes": tape_count, "entries": entry_count})


def tape_line(tape: Tape, base: str | None) -> str:
    fields: dict[str, Any] = {"unlost": "tape", "kind": tape.kind, "name": tape.name, "user": tape.owner}
    if base is not None:
        fields.update(base=base, base_seq=tape.base_seq)
    return _encode(fields)


def entry_line(entry: Entry) -> str:
    fields = {"seq": entry.seq, "kind": entry.kind, "at": entries.from_stamp(entry.at).isoformat()}
    for name in _OPTIONAL_FIELDS:
        if getattr(entry, name) is not None:
            fields[name] = getattr(entry, name)
    if entry.offset:
        fields["offset"] = entry.offset
    if _is_too_deep_to_read(entry.body):
        return _encode({**fields, "body_json": entry.body})
    # The body is copied as it is stored, so that an object whose class is not loaded here keeps the class's name.
    unclosed = _encode(fields).removesuffix("}")
    return f'{unclosed},"body":{entry.body}}}'


def marker(record: object) -> object:
    """Returns "export", "tape" or "end" for one of those lines, and None for an entry."""
    return record.get("unlost") if isinstance(record, dict) else None


def check_header(record: Mapping[str, Any]) -> None:
    if not isinstance(record.get("version"), int | float):
        raise damaged("the export's version")
    if record["version"] != VERSION:
        raise MessageError(f"this unlost reads exports of version {VERSION}, and this is another. Upgrade unlost.")


def read_heading(record: Mapping[str, Any]) -> TapeHeading:
    heading = TapeHeading(
        kind=cast(TapeKind, record.get("kind")),
        name=checked_name(record.get("name"), "the tape's name"),
        owner=_optional_name(record, "user"),
        base=_optional_name(record, "base"),
        base_seq=record.get("base_seq", 0),
    )
    if not _is_valid(heading):
        raise damaged("a tape's kind, user or base")
    return heading


def read_entry(record: Any) -> tuple[Entry, Any]:
    """Returns the entry that a line stands for, and its decoded body."""
    _check_fields(record)
    body, value = _read_body(record)
    optional = {name: record.get(name) for name in _OPTIONAL_FIELDS}
    at = _read_time(record.get("at"))
    entry = Entry(record["seq"], record["kind"], at, body, **optional, offset=record.get("offset", 0))
    entry_schemas.check(entry, value)
    if entry.kind in entries.MESSAGES:
        actual_digest = digest(Message.parse(value))
        if actual_digest != entry.digest:  # The message was edited in the file, so it has to be counted again.
            entry = entry._replace(digest=actual_digest, counted_by=None, tokens=None)
    return entry, value


def _optional_name(record: Mapping[str, Any], field: str) -> str | None:
    return None if record.get(field) is None else checked_name(record[field], field)


def _is_valid(heading: TapeHeading) -> bool:
    if not is_natural(heading.base_seq):
        return False
    if heading.base is not None:
        return heading.kind == "conversation"
    if heading.base_seq:
        return False
    if heading.kind == "user":
        return heading.owner == heading.name
    if heading.kind == "erased":
        return heading.owner is None
    return heading.kind == "conversation"


def _check_fields(record: Any) -> None:
    if not isinstance(record, dict) or record.get("kind") not in entries.KINDS:
        raise damaged("the entry's kind")
    if not is_natural(record.get("seq")):
        raise damaged("the entry's seq")
    for name in _TEXT_FIELDS:
        if record.get(name) is not None and not _fits_text_column(record[name]):
            raise damaged(f"the entry's {name}")
    if record.get("tokens") is not None and not is_natural(record["tokens"]):
        raise damaged("the entry's tokens")
    offset = record.get("offset", 0)
    if type(offset) is not int or abs(offset) >= _SECONDS_IN_DAY:
        raise damaged("the entry's offset from UTC")


def _fits_text_column(text: object) -> bool:
    return isinstance(text, str) and len(text) <= _MAX_FIELD_CHARACTERS and "\0" not in text and encodable(text) == text


def _read_body(record: Mapping[str, Any]) -> tuple[str, Any]:
    """Returns the text to store, and the value that it decodes to."""
    try:
        data = json.loads(record["body_json"]) if "body_json" in record else record["body"]
        text = _encode(data)
        value = codec.loads(text)
    except Exception:  # The decoder of each tagged kind fails in its own way.
        raise damaged("the entry's body") from None
    encoded_again = codec.dumps(value)  # This also enforces the limits on size and depth.
    if encodable(text) != text:  # A database cannot hold a lone surrogate, which the codec escapes.
        return encoded_again, value
    return text, value


def _read_time(text: Any) -> int:
    try:
        return entries.to_stamp(datetime.fromisoformat(text.replace("Z", "+00:00")))
    except (AttributeError, ValueError):
        raise damaged("the entry's time (at)") from None


def _is_too_deep_to_read(body: str) -> bool:
    """A tagged value takes up to three levels of JSON for one of its own, so a body can pass the reader's limit."""
    deepest_possible = codec.MAX_DEPTH + 2 * body.count('"$unlost"')
    if deepest_possible < _MAX_BODY_NESTING:
        return False
    level = [json.loads(body)]
    for _ in range(_MAX_BODY_NESTING):
        children: list[Any] = []
        for parent in level:
            children.extend(parent.values() if isinstance(parent, dict) else parent)
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
