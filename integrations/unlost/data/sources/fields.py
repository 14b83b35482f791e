"""Finds the fields of a record that name its conversation, its user and its time."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import Any, NamedTuple

from unlost.data.sources.history import NO_FIELD, Hints
from unlost.data.sources.times import Clock
from unlost.errors import MessageError
from unlost.storage.tapes import MAX_NAME, checked_name

# In order of preference, as `plain` spells them.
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
_NESTS = ("metadata", "meta", "config", "configurable")

Record = Mapping[str, Any]


class Labels(NamedTuple):
    conversation: str | None = None
    user: str | None = None
    at: int | None = None
    offset: int | None = None
    used: frozenset[str] = frozenset()
    """The fields that these came from."""


class Labeller:
    def __init__(self, hints: Hints) -> None:
        self._hints = hints
        self._clock = Clock(hints.time_format, hints.time_zone)
        self._found: set[str] = set()

    def labels(self, record: Record) -> Labels:
        flat, hints = flattened(record), self._hints
        names = self._chosen(flat, hints.conversation_field, CONVERSATION)
        users = self._chosen(flat, hints.user_field, USER)
        times = self._chosen(flat, hints.time_field, _TIME)
        if not hints.time_field and {"date", "time"} <= (spelled := {plain(key): key for key in record}).keys():
            times = [spelled["date"], spelled["time"]] if times == [spelled["date"]] else times
        moment = flat[times[0]] if len(times) == 1 else " ".join(str(flat[field]) for field in times)
        at, offset = self._clock.stamp(moment, ",".join(times)) if times else (None, None)
        return Labels(
            _joined(flat, names, "conversation"),
            _joined(flat, users, "user"),
            at,
            offset,
            frozenset((*names, *users, *times)),
        )

    def check(self) -> None:
        """A misspelt field must not pass for one that is empty."""
        for what in ("conversation", "user", "time"):
            if (given := getattr(self._hints, f"{what}_field")) not in (None, NO_FIELD, *self._found):
                raise MessageError(f"no record has a value for {given!r}. Check --{what}-field.")

    def _chosen(self, flat: Record, given: str | None, known: tuple[str, ...]) -> list[str]:
        if given is None:
            return [field for field in _ranked(tuple(flat), known) if not isinstance(flat[field], list)][:1]
        wanted = [field.strip() for field in given.split(",")]
        if given == NO_FIELD or not all(field in flat for field in wanted):
            return []
        self._found.add(given)
        return wanted


def plain(field: object) -> str:
    """sessionId, SessionID and session_id are one name."""
    return re.sub(r"[\W_]", "", str(field)).lower()


def pick(record: Record, known: tuple[str, ...]) -> Iterator[str]:
    """Those of a record's fields that have one of these names, best first."""
    return iter(_ranked(tuple(record), known))


def position(record: Record) -> int | None:
    return next(
        (int(text) for key in pick(record, _POSITION) if re.fullmatch("[0-9]{1,18}", text := str(record[key]))), None
    )


def flattened(record: Record, prefix: str = "") -> dict[str, Any]:
    """The fields that have a value. Those of an inner record are also given as `outer.inner`."""
    flat = {f"{prefix}{key}": value for key, value in record.items() if value not in (None, "")}
    for key, value in list(flat.items()) if prefix.count(".") < 2 else ():
        if isinstance(inner := decoded(value) if plain(key) in _NESTS else value, dict):
            flat.update(flattened(inner, f"{key}."))
    return flat


def decoded(value: Any) -> Any:
    """A column, or a dump inside a dump, may hold JSON as text."""
    for _ in range(2):
        if isinstance(value, str | bytes) and value.lstrip()[:1] in ("{", "[", '"', b"{", b"["):
            with suppress(ValueError, RecursionError):
                value = json.loads(value)
    return value


def checked_id(given: object, field: str, what: str) -> str:
    if isinstance(given, dict):
        given = next((given[key] for key in ("id", "uuid", "$oid") if key in given), None)
    if isinstance(given, float) and given.is_integer() and abs(given) < 2**53:  # As pandas writes a column with gaps.
        given = int(given)
    try:
        return checked_name(given, what)
    except ValueError:  # Its text would quote the field, which may hold anything.
        raise MessageError(
            f"the field {field!r} is not an id of 1 to {MAX_NAME} characters. Mend it, or pass --{what}-field."
        ) from None


def _joined(flat: Record, fields: list[str], what: str) -> str | None:
    return "/".join(checked_id(flat[field], field, what) for field in fields) or None


@lru_cache(maxsize=256)
def _ranked(fields: tuple[str, ...], known: tuple[str, ...]) -> tuple[str, ...]:
    ranks = {}
    for field in fields:
        *nests, name = map(plain, str(field).split("."))
        if name in known and all(nest in _NESTS for nest in nests) and not (nests and name == "key"):
            ranks[field] = (len(nests), known.index(name))
    return tuple(sorted(ranks, key=ranks.__getitem__))
