"""The entries of a tape, and the statements that append and read them. Only `erasing` changes or deletes one."""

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
from unlost.storage.database import Sql, Statement, is_one_of, marks
from unlost.storage.schema import ENTRIES, TAPES

SPOKEN = ("user", "assistant", "tool")
"""The kinds of message that make up the dialogue."""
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
"""A day in microseconds, which is the unit of a stamp."""

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
_ROWS_PER_FETCH = 200
_THROUGH = attrgetter("through")


class Entry(NamedTuple):
    """One row of a tape: a message, or a record such as a summary or a block."""

    seq: int
    """The entry's place on the tape, from 1, or 0 until it is appended. A fork continues its base's numbering."""
    kind: str
    """A message's role, or one of the other KINDS."""
    at: int
    """The entry's time as a stamp: microseconds since 1970, in UTC."""
    body: str
    """The JSON that `codec` wrote. `value` decodes it."""
    key: str | None = None
    """What the entry is looked up by: a framework's message id, a block's label or a document's id."""
    digest: str | None = None
    """A hash that is equal for messages that say the same."""
    source: str | None = None
    """Where the entry came from. On a user's tape, that is the conversation that wrote it."""
    counted_by: str | None = None
    """The tokenizer that gave `tokens`. A Memory with another one counts again."""
    tokens: int | None = None
    offset: int = 0
    """The writer's time zone, in seconds east of UTC."""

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
"""The entries that make up a conversation across forks and branches, as spans in rising order. See `lineage`."""

_COLUMNS = ", ".join(f'"{name}"' for name in Entry._fields)
INSERT = f"INSERT INTO {ENTRIES.name} (tape, {_COLUMNS}) VALUES (?, {marks(Entry._fields)})"
"""Takes a tape's id and an entry. Every turn runs it, and binding by position is cheaper than by name."""

_BY_TAPE = f"SELECT {_COLUMNS} FROM {ENTRIES.name} WHERE tape = ?"

_IN_SPAN = (
    ENTRIES.c.tape == bindparam("tape"),
    ENTRIES.c.seq > bindparam("after"),
    ENTRIES.c.seq <= bindparam("through"),
)
_SELECT = select(*(ENTRIES.c[name] for name in Entry._fields)).where(*_IN_SPAN)
_SET_HEAD = update(TAPES).where(TAPES.c.id == bindparam("tape")).values(head=bindparam("head"))
_LAST_BY_KEY = (
    select(ENTRIES.c.key, func.max(ENTRIES.c.seq))
    .where(*_IN_SPAN, ENTRIES.c.kind == bindparam("kind"))
    .group_by(ENTRIES.c.key)
    .order_by(func.min(ENTRIES.c.seq))
)


def now() -> int:
    return time.time_ns() // 1000


def to_stamp(moment: object, name: str = "at") -> int:
    """Converts a date or a datetime to a stamp. One with no time zone is in UTC. Errors call it `name`."""
    if not isinstance(moment, date):
        raise ConfigurationError(f"{name} is a {type(moment).__name__}. Pass a datetime or a date.")
    exact = moment if isinstance(moment, datetime) else datetime(moment.year, moment.month, moment.day)
    if exact.tzinfo is None:
        exact = exact.replace(tzinfo=timezone.utc)
    stamp = (exact - _EPOCH) // _MICROSECOND
    try:
        from_stamp(stamp)
    except OverflowError:
        raise ConfigurationError(f"{name} is outside the years 1 to 9999 in UTC. Pass a date within them.") from None
    return stamp


def from_stamp(stamp: int) -> datetime:
    return _EPOCH + stamp * _MICROSECOND


def day(stamp: int) -> str:
    """Returns the date of a stamp, such as "2025-01-31"."""
    return _iso_date(stamp // DAY)


@lru_cache(maxsize=1024)
def _iso_date(number: int) -> str:
    return date.fromordinal(_EPOCH.toordinal() + number).isoformat()


def clipped(line: Line, after: int = 0, through: int | None = None) -> Line:
    """Returns the part of a line with `after` < seq <= `through`."""
    spans = []
    for span in line:
        start = max(span.after, after)
        end = span.through if through is None else min(span.through, through)
        if start < end:
            spans.append(Span(span.tape, start, end))
    return tuple(spans)


def on_line(line: Line, tape: int, seq: int) -> bool:
    """Returns whether a tape's entry is part of a line."""
    index = bisect_left(line, seq, key=_THROUGH)
    return index < len(line) and line[index].tape == tape and line[index].after < seq


def append(sql: Sql, tape: int, head: int, entries: Sequence[Entry]) -> list[Entry]:
    """Stores the entries after `head`, and returns them with their seqs. The caller holds the tape's lock."""
    numbered = [Entry(seq, *entry[1:]) for seq, entry in enumerate(entries, head + 1)]
    restore(sql, tape, numbered)
    return numbered


def restore(sql: Sql, tape: int, entries: Sequence[Entry]) -> None:
    """Stores entries that have their seqs already, and moves the tape's head to the last."""
    if entries:
        sql.many(INSERT, [(tape, *entry) for entry in entries])
        sql.run(_SET_HEAD, tape=tape, head=entries[-1].seq)


def read(sql: Sql, line: Line, kinds: Sequence[str] = (), *, newest_first: bool = False) -> Iterator[Entry]:
    """Yields a line's entries of these kinds, or of all kinds. They are fetched a page at a time."""
    query = _page_query(tuple(kinds), newest_first)
    for tape, after, through in reversed(line) if newest_first else line:
        while True:
            rows = sql.rows(query, tape=tape, after=after, through=through)
            yield from map(Entry._make, rows)
            if len(rows) < _ROWS_PER_FETCH:
                break
            last_seq = rows[-1][0]
            if newest_first:
                through = last_seq - 1
            else:
                after = last_seq


def latest(sql: Sql, line: Line, kind: str | None, key: str | None = None) -> Entry | None:
    """Returns the line's last entry of this kind, or with this key, or both."""
    for span in reversed(line):
        rows = sql.rows(_latest_query(kind, key is not None), **span._asdict(), key=key)
        if rows:
            return Entry._make(rows[0])
    return None


def at_seq(sql: Sql, line: Line, seq: int) -> Entry | None:
    return latest(sql, clipped(line, seq - 1, seq), None)


def at_seqs(sql: Sql, line: Line, seqs: Iterable[int]) -> list[Entry]:
    """Returns the line's entries at these seqs, in no particular order."""
    found: list[Entry] = []
    wanted = list(seqs)
    for tape, after, through in line:
        in_span = [seq for seq in wanted if after < seq <= through]
        if in_span:
            condition, parameter = is_one_of(sql, "seq", in_span)
            found += map(Entry._make, sql.rows(f"{_BY_TAPE} AND {condition}", tape, parameter))
    return found


def latest_by_key(sql: Sql, line: Line, kind: str) -> list[Entry]:
    """Returns the last entry of this kind for each key, in the order in which the keys first appeared."""
    last_seqs: dict[str, int] = {}
    for span in line:
        last_seqs.update(sql.rows(_LAST_BY_KEY, **span._asdict(), kind=kind))
    found = [at_seq(sql, line, seq) for seq in last_seqs.values()]
    return [entry for entry in found if entry]


def count(sql: Sql, line: Line, kinds: Sequence[str]) -> int:
    return sum(sql.value(_count_query(tuple(kinds)), **span._asdict()) for span in line)


def outline(sql: Sql, line: Line, kinds: Sequence[str]) -> list[Entry]:
    """Returns a line's entries of these kinds with empty bodies, which is much cheaper than `read`."""
    return [Entry(*row) for span in line for row in sql.rows(_outline_query(tuple(kinds)), **span._asdict())]


def larger_than(sql: Sql, line: Line, kind: str, tokens: int) -> list[int]:
    """Returns the seqs of the messages of a kind whose stored count is above `tokens`."""
    return [seq for span in line for (seq,) in sql.rows(_larger_query(kind), **span._asdict(), most=tokens)]


@cache
def _larger_query(kind: str) -> Statement:
    return select(ENTRIES.c.seq).where(*_IN_SPAN, ENTRIES.c.kind == kind, ENTRIES.c.tokens > bindparam("most"))


@cache
def _page_query(kinds: tuple[str, ...], newest_first: bool) -> Statement:
    order = ENTRIES.c.seq.desc() if newest_first else ENTRIES.c.seq
    return _SELECT.where(*_kind_conditions(kinds)).order_by(order).limit(_ROWS_PER_FETCH)


@cache
def _latest_query(kind: str | None, keyed: bool) -> Statement:
    query = _SELECT
    if kind:
        query = query.where(ENTRIES.c.kind == kind)
    if keyed:
        query = query.where(ENTRIES.c.key == bindparam("key"))
    return query.order_by(ENTRIES.c.seq.desc()).limit(1)


@cache
def _count_query(kinds: tuple[str, ...]) -> Statement:
    return select(func.count()).where(*_IN_SPAN, ENTRIES.c.kind.in_([literal(kind) for kind in kinds]))


@cache
def _outline_query(kinds: tuple[str, ...]) -> Statement:
    columns = select(ENTRIES.c.seq, ENTRIES.c.kind, ENTRIES.c.at, literal(""), ENTRIES.c.key, ENTRIES.c.digest)
    return columns.where(*_IN_SPAN, *_kind_conditions(kinds)).order_by(ENTRIES.c.seq)


def _kind_conditions(kinds: Sequence[str]) -> list[Any]:
    # For several kinds, `|| ''` keeps the planner on the index that is already in seq order.
    if len(kinds) > 1:
        return [ENTRIES.c.kind.concat(literal_column("''")).in_([literal(kind) for kind in kinds])]
    return [ENTRIES.c.kind == kind for kind in kinds]
