"""The lines of an export: a header, each tape followed by its entries, and a closing count."""

import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, NamedTuple, cast

from unlost.data import entry_schemas
from unlost.errors import MessageError
from unlost.memory.tape.state import digest
from unlost.messages.message import Message
from unlost.storage import codec, entries
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape, TapeKind, checked_name
from unlost.support.json_files import MAX_NESTING
from unlost.text.quoting import encodable

VERSION = 1

_MAX_KEY = 512
_OPTIONAL = ("key", "source", "digest", "counted_by", "tokens")
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


class Heading(NamedTuple):
    """What an export says of a tape. Ids belong to one database, so a fork names its base."""

    kind: TapeKind
    name: str
    owner: str | None
    base: str | None
    base_seq: int


def header() -> str:
    return _encode({"unlost": "export", "version": VERSION})


def closing(tapes: int, count: int) -> str:
    return _encode({"unlost": "end", "tapes": tapes, "entries": count})


def tape_line(tape: Tape, base: str | None) -> str:
    fork = {} if base is None else {"base": base, "base_seq": tape.base_seq}
    return _encode({"unlost": "tape", "kind": tape.kind, "name": tape.name, "user": tape.owner, **fork})


def entry_line(entry: Entry) -> str:
    """The body goes out as it is stored, so that an object whose class is not loaded here keeps its name."""
    fields = {"seq": entry.seq, "kind": entry.kind, "at": entries.from_stamp(entry.at).isoformat()}
    fields.update((name, value) for name in _OPTIONAL if (value := getattr(entry, name)) is not None)
    if entry.offset:
        fields["offset"] = entry.offset
    if _too_deep_to_read(entry.body):
        return _encode({**fields, "body_json": entry.body})
    return f'{_encode(fields)[:-1]},"body":{entry.body}}}'


def marker(record: object) -> object:
    """What a line that is not an entry is: "export", "tape" or "end"."""
    return record.get("unlost") if isinstance(record, dict) else None


def check_header(record: Mapping[str, Any]) -> None:
    if not isinstance(record.get("version"), int | float):
        raise entry_schemas.damaged("the export's version")
    if record["version"] != VERSION:
        raise MessageError(f"this unlost reads exports of version {VERSION}, and this is another. Upgrade unlost.")


def read_heading(record: Mapping[str, Any]) -> Heading:
    kind, name = record.get("kind"), checked_name(record.get("name"), "the tape's name")
    owner, base = (None if record.get(key) is None else checked_name(record[key], key) for key in ("user", "base"))
    base_seq = record.get("base_seq", 0)
    usable = kind == "conversation" or (base is None and (kind, owner) in (("user", name), ("erased", None)))
    if not usable or not entry_schemas.fits(base_seq, entry_schemas.natural) or (base_seq and base is None):
        raise entry_schemas.damaged("a tape's kind, user or base")
    return Heading(cast(TapeKind, kind), name, owner, base, base_seq)


def read_entry(record: Any) -> tuple[Entry, Any]:
    """The entry that a line stands for, and its value."""
    if not isinstance(record, dict) or record.get("kind") not in entries.KINDS:
        raise entry_schemas.damaged("the entry's kind")
    if not entry_schemas.fits(record.get("seq"), entry_schemas.natural):
        raise entry_schemas.damaged("the entry's seq")
    optional = {name: record.get(name) for name in _OPTIONAL}
    for name, given in optional.items():
        if given is not None and not (
            entry_schemas.fits(given, entry_schemas.natural) if name == "tokens" else _storable(given)
        ):
            raise entry_schemas.damaged(f"the entry's {name}")
    if type(offset := record.get("offset", 0)) is not int or abs(offset) >= 24 * 3600:
        raise entry_schemas.damaged("the entry's offset from UTC")
    body, value = _body(record)
    entry = Entry(record["seq"], record["kind"], _stamp(record.get("at")), body, **optional, offset=offset)
    entry_schemas.check(entry, value)
    if entry.kind in entries.MESSAGES and (said := digest(Message.parse(value))) != entry.digest:
        entry = entry._replace(digest=said, counted_by=None, tokens=None)  # It was edited, so it is counted again.
    return entry, value


def _body(record: Mapping[str, Any]) -> tuple[str, Any]:
    try:
        text = _encode(json.loads(record["body_json"]) if "body_json" in record else record["body"])
        value = codec.loads(text)
    except Exception:  # Each tagged kind's reader fails in its own way.
        raise entry_schemas.damaged("the entry's body") from None
    within_limits = codec.dumps(value)
    return text if encodable(text) == text else within_limits, value


def _stamp(text: Any) -> int:
    try:
        return entries.to_stamp(datetime.fromisoformat(text.replace("Z", "+00:00")))
    except (AttributeError, ValueError):
        raise entry_schemas.damaged("the entry's time (at)") from None


def _storable(text: object) -> bool:
    return isinstance(text, str) and len(text) <= _MAX_KEY and "\0" not in text and encodable(text) == text


def _too_deep_to_read(body: str) -> bool:
    """A tagged value takes up to three levels of JSON for one of its own, which can pass the reader's limit."""
    if codec.MAX_DEPTH + 2 * body.count('"$unlost"') < MAX_NESTING - 2:
        return False
    level = [json.loads(body)]
    for _ in range(MAX_NESTING - 2):
        children = (child for parent in level for child in (parent.values() if isinstance(parent, dict) else parent))
        level = [child for child in children if isinstance(child, dict | list)]
    return bool(level)
