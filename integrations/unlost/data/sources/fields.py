"""Finds the fields of a record that name its conversation, its user and its time."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from unlost.data.sources.history import NO_FIELD, Hints
from unlost.data.sources.times import TimeParser
from unlost.errors import MessageError
from unlost.storage.tapes import MAX_NAME, checked_name

# The known names of each field, in order of preference, as `normalized` spells them.
CONVERSATION = (
    *("conversationid", "conversation", "threadid", "sessionid", "chatid", "convid", "dialogid", "dialogueid"),
    *("conversationuuid", "chatsessionid", "sessionkey", "thread", "session", "chat", "key"),
)
USER = ("userid", "user", "customerid", "ownerid", "owner", "useruuid", "enduserid", "customer", "accountid")
_TIME = (
    *("timestamp", "createdat", "at", "createtime", "created", "createdon", "createdtime", "sentat", "insertedat"),
    *("datetime", "ts", "date", "time"),
)
_POSITION = ("seq", "sequence", "position", "index", "idx", "messageindex", "order", "id", "messageid")
_CONTAINERS = ("metadata", "meta", "config", "configurable")
"""A known name also counts inside a record that stands under one of these."""
_MAX_FLATTENED_DEPTH = 2
_ROW_NUMBER = re.compile("[0-9]{1,18}")
_LARGEST_EXACT_FLOAT = 2**53

Record = Mapping[str, Any]


class Labels(NamedTuple):
    """The conversation, the user and the time that a record gives."""

    conversation: str | None = None
    user: str | None = None
    at: int | None = None
    offset: int | None = None
    used: frozenset[str] = frozenset()
    """The names of the fields that these values came from."""


class LabelReader:
    """Reads the labels of records, from the fields that the hints name, or else from fields with known names."""

    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._times = TimeParser(hints.time_format, hints.time_zone)
        self._matched_hints: set[str] = set()

    def read(self, record: Record) -> Labels:
        flat = flattened(record)
        conversation_fields = self._choose_fields(flat, self._hints.conversation_field, CONVERSATION)
        user_fields = self._choose_fields(flat, self._hints.user_field, USER)
        time_fields = self._choose_time_fields(record, flat)
        at, offset = self._read_time(flat, time_fields)
        return Labels(
            conversation=_joined_id(flat, conversation_fields, "conversation"),
            user=_joined_id(flat, user_fields, "user"),
            at=at,
            offset=offset,
            used=frozenset((*conversation_fields, *user_fields, *time_fields)),
        )

    def check_hints_matched(self) -> None:
        """Refuses a hint that no record has matched, so that a misspelt field does not pass for an empty one."""
        for what in ("conversation", "user", "time"):
            hint = getattr(self._hints, f"{what}_field")
            if hint not in (None, NO_FIELD, *self._matched_hints):
                raise MessageError(f"no record has a value for {hint!r}. Check --{what}-field.")

    def _choose_fields(self, flat: Record, hint: str | None, known: tuple[str, ...]) -> list[str]:
        if hint is None:
            candidates = [field for field in matching_fields(flat, known) if not isinstance(flat[field], list)]
            return candidates[:1]
        wanted = [field.strip() for field in hint.split(",")]
        if hint == NO_FIELD or not all(field in flat for field in wanted):
            return []
        self._matched_hints.add(hint)
        return wanted

    def _choose_time_fields(self, record: Record, flat: Record) -> list[str]:
        """A `date` column is read together with the `time` column beside it, if that has a value."""
        chosen = self._choose_fields(flat, self._hints.time_field, _TIME)
        if self._hints.time_field:
            return chosen
        spellings = {normalized(field): field for field in record}
        if chosen == [spellings.get("date")] and spellings.get("time") in flat:
            return [spellings["date"], spellings["time"]]
        return chosen

    def _read_time(self, flat: Record, fields: list[str]) -> tuple[int | None, int | None]:
        if not fields:
            return None, None
        values = [flat[field] for field in fields]
        given = values[0] if len(values) == 1 else " ".join(map(str, values))
        return self._times.parse(given, ",".join(fields))


def normalized(field: object) -> str:
    """Spells a field's name so that sessionId, SessionID and session_id are equal."""
    return re.sub(r"[\W_]", "", str(field)).lower()


def matching_fields(record: Record, known: tuple[str, ...]) -> tuple[str, ...]:
    """Returns those of a record's fields that have one of the known names, best first."""
    return _ranked(tuple(record), known)


def best_field(record: Record, known: tuple[str, ...]) -> str | None:
    return next(iter(matching_fields(record, known)), None)


def position(record: Record) -> int | None:
    """Returns the record's row number, if a field holds one."""
    for field in matching_fields(record, _POSITION):
        text = str(record[field])
        if _ROW_NUMBER.fullmatch(text):
            return int(text)
    return None


def flattened(record: Record, prefix: str = "") -> dict[str, Any]:
    """Returns the fields that have a value. Those of an inner record are also given, as `outer.inner`."""
    flat = {f"{prefix}{field}": value for field, value in record.items() if value not in (None, "")}
    if prefix.count(".") >= _MAX_FLATTENED_DEPTH:
        return flat
    for field, value in list(flat.items()):
        inner = decoded(value) if normalized(field) in _CONTAINERS else value
        if isinstance(inner, dict):
            flat.update(flattened(inner, f"{field}."))
    return flat


def decoded(value: Any) -> Any:
    """Decodes a value that is JSON text, as a column may be. A dump inside a dump has been encoded twice."""
    for _ in range(2):
        if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", "[", '"', b"{", b"["):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
    return value


def checked_id(given: object, field: str, what: str) -> str:
    """Returns a field's value as the id of a conversation or a user, which `what` says."""
    if isinstance(given, dict):
        given = next((given[key] for key in ("id", "uuid", "$oid") if key in given), None)
    # pandas writes whole numbers as floats in a column that has gaps.
    if isinstance(given, float) and given.is_integer() and abs(given) < _LARGEST_EXACT_FLOAT:
        given = int(given)
    try:
        return checked_name(given, what)
    except ValueError:  # Its text is not passed on, because it quotes the field, which may hold anything.
        raise MessageError(
            f"the field {field!r} is not an id of 1 to {MAX_NAME} characters. Mend it, or pass --{what}-field."
        ) from None


def _joined_id(flat: Record, fields: list[str], what: str) -> str | None:
    return "/".join(checked_id(flat[field], field, what) for field in fields) or None


@lru_cache(maxsize=256)
def _ranked(fields: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    """Ranks fields by how shallow they are, and then by the place of their name in `known`."""
    ranks = {}
    for field in fields:
        *containers, name = map(normalized, str(field).split("."))
        if name not in known or any(container not in _CONTAINERS for container in containers):
            continue
        if containers and name == "key":  # Only a chat store's own column of that name holds a conversation's id.
            continue
        ranks[field] = (len(containers), known.index(name))
    return tuple(sorted(ranks, key=lambda field: ranks[field]))
