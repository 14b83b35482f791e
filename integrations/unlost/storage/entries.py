"""What a tape holds, and the statements that append and read it. Nothing here updates or deletes an entry."""

import time
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from datetime import date, datetime, timedelta, timezone
from functools import cache, lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

from sqlalchemy import bindparam, func, literal, literal_column, select, update

from unlost.errors import ConfigurationError
from unlost.storage import codec
from unlost.storage.database import Sql, Statement, marks
from unlost.storage.schema import ENTRIES, TAPES

SPOKEN = ("user", "assistant", "tool")
MESSAGES = ("system", *SPOKEN)
SEARCHED = (*SPOKEN, "anchor")
"""What a search of a conversation finds: what was said, and the states of handoffs."""
KINDS = (
    *MESSAGES,
    "eviction",
    "anchor",
    "branch",
    "block",
    "document",
    "warning",
    "preamble",
    "prompt",
    "end",
    "erasure",
    "notes",
    "correction",
    "shortening",
    "summary",
)

DAY = 86_400_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_PAGE = 200
_THROUGH = attrgetter("through")


class Entry(NamedTuple):
    seq: int
    """Its place on the tape, from 1. A fork's entries go on from its base's. 0 until it is appended."""
    kind: str
    """A message's role, or one of the other KINDS."""
    at: int
    """Microseconds since 1970, UTC."""
    body: str
    key: str | None = None
    """What it is looked up by: a framework's message id, a block's label or a document's id."""
    digest: str | None = None
    """Equal for messages that say the same."""
    source: str | None = None
    """On a user's tape, the conversation that wrote it."""
    counted_by: str | None = None
    tokens: int | None = None
    offset: int = 0
    """The seconds east of UTC at which it was written."""

    @staticmethod
    def new(kind: str, value: Any, *, key: str | None = None, source: str | None = None) -> "Entry":
        return Entry(0, kind, now(), codec.dumps(value), key, source=source)

    @property
    def value(self) -> Any:
        return codec.loads(self.body)


class Span(NamedTuple):
    """The entries of one tape with `after` < seq <= `through`."""

    tape: int
    after: int
    through: int


Line = tuple[Span, ...]
"""Spans in rising order of seq: the entries that make up a conversation, across forks and branches."""

_COLUMNS = ", ".join(f'"{name}"' for name in Entry._fields)
INSERT = f"INSERT INTO {ENTRIES.name} (tape, {_COLUMNS}) VALUES (?, {marks(Entry._fields)})"
"""Takes a tape's id and an entry. Every turn runs it, and binding by position is cheaper than by name."""

_BY_TAPE = f"SELECT {_COLUMNS} FROM {ENTRIES.name} WHERE tape = ?"

_C = ENTRIES.c
_WITHIN = (_C.tape == bindparam("tape"), _C.seq > bindparam("after"), _C.seq <= bindparam("through"))
_SELECT = select(*(_C[name] for name in Entry._fields)).where(*_WITHIN)
_ADVANCE = update(TAPES).where(TAPES.c.id == bindparam("tape")).values(head=bindparam("head"))
_LAST_BY_KEY = (
    select(_C.key, func.max(_C.seq))
    .where(*_WITHIN, _C.kind == bindparam("kind"))
    .group_by(_C.key)
    .order_by(func.min(_C.seq))
)


def now() -> int:
    return time.time_ns() // 1000


def to_stamp(moment: object, name: str = "at") -> int:
    """A datetime with no time zone is taken as UTC."""
    if not isinstance(moment, date):
        raise ConfigurationError(f"{name} is a {type(moment).__name__}. Pass a datetime or a date.")
    exact = moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    stamp = ((exact if exact.tzinfo else exact.replace(tzinfo=timezone.utc)) - _EPOCH) // _MICROSECOND
    try:
        from_stamp(stamp)
    except OverflowError:
        raise ConfigurationError(f"{name} is outside the years 1 to 9999 in UTC. Pass a date within them.") from None
    return stamp


def from_stamp(stamp: int) -> datetime:
    return _EPOCH + stamp * _MICROSECOND


def day(stamp: int) -> str:
    return _spelled_day(stamp // DAY)


@lru_cache(maxsize=1024)
def _spelled_day(number: int) -> str:
    return date.fromordinal(_EPOCH.toordinal() + number).isoformat()


def clipped(line: Line, after: int = 0, through: int | None = None) -> Line:
    spans = (Span(s.tape, max(s.after, after), s.through if through is None else min(s.through, through)) for s in line)
    return tuple(span for span in spans if span.after < span.through)


def on_line(line: Line, tape: int, seq: int) -> bool:
    index = bisect_left(line, seq, key=_THROUGH)
    return index < len(line) and line[index].tape == tape and line[index].after < seq


def append(sql: Sql, tape: int, head: int, entries: Sequence[Entry]) -> list[Entry]:
    """Number the entries from `head` and store them. The caller holds the tape's lock."""
    numbered = [Entry(seq, *entry[1:]) for seq, entry in enumerate(entries, head + 1)]
    restore(sql, tape, numbered)
    return numbered


def restore(sql: Sql, tape: int, entries: Sequence[Entry]) -> None:
    """Store entries that are numbered already."""
    if entries:
        sql.many(INSERT, [(tape, *entry) for entry in entries])
        sql.run(_ADVANCE, tape=tape, head=entries[-1].seq)


def read(sql: Sql, line: Line, kinds: Sequence[str] = (), *, newest_first: bool = False) -> Iterator[Entry]:
    """Entries of these kinds, or of all, fetched a page at a time."""
    query = _page(tuple(kinds), newest_first)
    for tape, after, through in reversed(line) if newest_first else line:
        while True:
            rows = sql.rows(query, tape=tape, after=after, through=through)
            yield from map(Entry._make, rows)
            if len(rows) < _PAGE:
                break
            after, through = (after, rows[-1][0] - 1) if newest_first else (rows[-1][0], through)


def latest(sql: Sql, line: Line, kind: str | None, key: str | None = None) -> Entry | None:
    """The last entry of this kind, or with this key, or both."""
    for span in reversed(line):
        for row in sql.rows(_last(kind, key is not None), **span._asdict(), key=key):
            return Entry._make(row)
    return None


def at_seq(sql: Sql, line: Line, seq: int) -> Entry | None:
    return latest(sql, clipped(line, seq - 1, seq), None)


def at_seqs(sql: Sql, line: Line, seqs: Iterable[int]) -> list[Entry]:
    """Those of the entries that are on the line, in no order."""
    found: list[Entry] = []
    wanted = list(seqs)
    for tape, after, through in line:
        if listed := ",".join(str(seq) for seq in wanted if after < seq <= through):
            if sql.postgres:
                rows = sql.rows(f"{_BY_TAPE} AND seq = ANY(?::bigint[])", tape, f"{{{listed}}}")
            else:
                rows = sql.rows(f"{_BY_TAPE} AND seq IN (SELECT value FROM json_each(?))", tape, f"[{listed}]")
            found += map(Entry._make, rows)
    return found


def latest_by_key(sql: Sql, line: Line, kind: str) -> list[Entry]:
    """The last entry of this kind for each key, in the order in which the keys first appeared."""
    last = dict(row for span in line for row in sql.rows(_LAST_BY_KEY, **span._asdict(), kind=kind))
    return [entry for seq in last.values() if (entry := at_seq(sql, line, seq))]


def count(sql: Sql, line: Line, kinds: Sequence[str]) -> int:
    return sum(sql.value(_count(tuple(kinds)), **span._asdict()) for span in line)


def outline(sql: Sql, line: Line, kinds: Sequence[str]) -> list[Entry]:
    """Entries without their bodies."""
    return [Entry(*row) for span in line for row in sql.rows(_outline(tuple(kinds)), **span._asdict())]


def larger_than(sql: Sql, line: Line, kind: str, tokens: int) -> list[int]:
    """The seqs of the messages of a kind that were stored with a higher count."""
    return [seq for span in line for (seq,) in sql.rows(_larger(kind), **span._asdict(), most=tokens)]


@cache
def _larger(kind: str) -> Statement:
    return select(_C.seq).where(*_WITHIN, _C.kind == kind, _C.tokens > bindparam("most"))


@cache
def _page(kinds: tuple[str, ...], newest_first: bool) -> Statement:
    return _SELECT.where(*_of_kind(kinds)).order_by(_C.seq.desc() if newest_first else _C.seq).limit(_PAGE)


@cache
def _last(kind: str | None, keyed: bool) -> Statement:
    tests = [*_of_kind([kind] if kind else []), *[_C.key == bindparam("key")] * keyed]
    return _SELECT.where(*tests).order_by(_C.seq.desc()).limit(1)


@cache
def _count(kinds: tuple[str, ...]) -> Statement:
    return select(func.count()).where(*_WITHIN, _C.kind.in_([literal(kind) for kind in kinds]))


@cache
def _outline(kinds: tuple[str, ...]) -> Statement:
    columns = select(_C.seq, _C.kind, _C.at, literal(""), _C.key, _C.digest)
    return columns.where(*_WITHIN, *_of_kind(kinds)).order_by(_C.seq)


def _of_kind(kinds: Sequence[str]) -> list[Any]:
    # For several kinds, `|| ''` keeps the planner on the index that is already in seq order.
    if len(kinds) > 1:
        return [_C.kind.concat(literal_column("''")).in_([literal(kind) for kind in kinds])]
    return [_C.kind == kind for kind in kinds]
