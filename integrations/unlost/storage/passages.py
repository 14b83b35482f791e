"""The text index: the passages of messages and documents, and the terms that each holds.

Terms are made in Python, so SQLite and PostgreSQL match alike. A passage's id has its tape's id in the high 32 bits
and its number on that tape in the low 32. A tape's passages are therefore one range of ids, in order.
"""

import json
import uuid
import zlib
from collections.abc import Collection, Iterable, Sequence
from itertools import repeat
from typing import Any, NamedTuple

from sqlalchemy import bindparam, select, update
from sqlalchemy.dialects.postgresql import insert

from unlost.storage import entries, secure_delete
from unlost.storage.database import Sql, is_one_of, marks
from unlost.storage.schema import PASSAGES, PURGES, TAPES
from unlost.storage.tapes import Tape

_NUMBER_BITS = 32
_NUMBER_MASK = (1 << _NUMBER_BITS) - 1
_PAST_EVERY_SEQ = 2**62
_HASH_MASK = 2**20 - 1
"""A term's hash is kept too short to give a card number away. Scoring tells apart the terms that share one."""


class Passage(NamedTuple):
    """A searchable piece of one entry's text."""

    id: int
    seq: int
    at: int
    start: int
    stop: int
    """The passage is the entry's `text[start:stop]`."""
    kind: str
    text: str
    terms: str
    """The passage's terms, separated by spaces, with repeats."""
    offset: int = 0
    """The writer's time zone, in seconds east of UTC."""
    name: str = ""
    """The name of the speaker or the tool."""

    @property
    def tape(self) -> int:
        return self.id >> _NUMBER_BITS


class Filter(NamedTuple):
    """Which passages may match. Times are stamps, and `until` is exclusive."""

    kinds: tuple[str, ...] = ()
    since: int | None = None
    until: int | None = None

    def admits(self, passage: Passage) -> bool:
        return (
            (not self.kinds or passage.kind in self.kinds)
            and (self.since is None or passage.at >= self.since)
            and (self.until is None or passage.at < self.until)
        )


_COLUMNS = ", ".join(f'"{name}"' for name in Passage._fields)
_SELECT = f"SELECT {_COLUMNS} FROM unlost_passages"
_INSERT_SQLITE = f"INSERT INTO unlost_passages ({_COLUMNS}) VALUES ({marks(Passage._fields)})"
_INSERT_POSTGRES = (
    f"INSERT INTO unlost_passages ({_COLUMNS}, lexemes) "
    f"VALUES ({marks(Passage._fields)}, array_to_tsvector(string_to_array(?, ' ')))"
)
_INSERT_TERMS = "INSERT INTO unlost_terms (rowid, terms) VALUES (?, ?)"
_MERGE_TERMS = "INSERT INTO unlost_terms (unlost_terms, rank) VALUES ('merge', 16)"
"""Each write adds a segment that every search must read. This merges segments, and writes about 16 pages at most."""
_DELETE_TERMS = "INSERT INTO unlost_terms (unlost_terms, rowid, terms) VALUES ('delete', ?, ?)"
_UPDATE_TAPE = update(TAPES).where(TAPES.c.id == bindparam("tape"))
_COUNT_ADDED = _UPDATE_TAPE.values(
    indexed=bindparam("seq"), passages=TAPES.c.passages + bindparam("added"), words=TAPES.c.words + bindparam("length")
)
_RESET_COUNTS = _UPDATE_TAPE.values(indexed=TAPES.c.base_seq, passages=0, words=0, index_key=bindparam("key"))
_IN_RANGE = PASSAGES.c.id.between(bindparam("low"), bindparam("high"))
_SEQS = select(PASSAGES.c.id, PASSAGES.c.seq).where(_IN_RANGE)
_TERMS = select(PASSAGES.c.id, PASSAGES.c.terms).where(_IN_RANGE)
_LIST_FOR_PURGE = insert(PURGES).on_conflict_do_nothing()


def passage_id(tape: int, number: int) -> int:
    return tape << _NUMBER_BITS | number


def number_of(passage: int) -> int:
    return passage & _NUMBER_MASK


def add(sql: Sql, tape: Tape, passages: Sequence[Passage], indexed: int) -> None:
    """Stores a tape's next passages, which bring its index up to the seq `indexed`. The caller holds its lock."""
    if entries.latest(sql, (entries.Span(tape.id, tape.head, _PAST_EVERY_SEQ),), "erasure"):
        return  # Something was forgotten since the tape was read, and these passages may hold it.
    if sql.postgres:
        sql.many(_INSERT_POSTGRES, [(*passage, _index_entry(sql, tape, passage.terms)) for passage in passages])
    else:
        sql.many(_INSERT_SQLITE, passages)
        sql.many(_INSERT_TERMS, [(passage.id, _index_entry(sql, tape, passage.terms)) for passage in passages])
        sql.run(_MERGE_TERMS)
    words = sum(passage.terms.count(" ") + 1 for passage in passages)
    sql.run(_COUNT_ADDED, tape=tape.id, seq=indexed, added=len(passages), length=words)


def rebuild_terms(sql: Sql, tapes: Iterable[Tape]) -> None:
    """Fills SQLite's index anew from the passages of all tapes. The passages keep their numbers and vectors."""
    sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('delete-all')")
    for tape in tapes:
        low, high = _id_range([tape])
        rows = sql.rows(_TERMS, low=low, high=high)
        sql.many(_INSERT_TERMS, [(id, _index_entry(sql, tape, terms)) for id, terms in rows])


def clear(sql: Sql, tape: Tape) -> None:
    """Drops a tape's passages, and lists its vectors for removal. The caller holds its lock."""
    _delete(sql, tape, *_id_range([tape]))
    sql.run(_LIST_FOR_PURGE, index_key=tape.index_key)
    sql.run(_RESET_COUNTS, tape=tape.id, key=uuid.uuid4().hex)


def remove(sql: Sql, tape: Tape, seqs: Collection[int]) -> None:
    """Does what `clear` does for the passages of some entries. The others keep their numbers and vectors."""
    low, high = _id_range([tape])
    for passage, seq in sql.rows(_SEQS, low=low, high=high):
        if seq in seqs:
            _delete(sql, tape, passage, passage)
            sql.run(_LIST_FOR_PURGE, index_key=f"{tape.index_key}:{number_of(passage)}")


def _delete(sql: Sql, tape: Tape, low: int, high: int) -> None:
    if not sql.postgres:  # FTS5 has to be told the terms of each row that it is to delete.
        rows = sql.rows(_TERMS, low=low, high=high)
        sql.many(_DELETE_TERMS, [(id, _index_entry(sql, tape, terms)) for id, terms in rows])
    secure_delete.remove(sql, secure_delete.PASSAGES, "id BETWEEN ? AND ?", low, high)


def holding(sql: Sql, tapes: Sequence[Tape], terms: Sequence[str], only: Filter, most: int) -> list[list[int]]:
    """Returns for each term the ids of the newest `most` passages that hold it. The tapes must share one scope."""
    scoped = _scoped_terms(sql, tapes[0].scope, terms)
    search = _holding_in_postgres if sql.postgres else _holding_in_sqlite
    return search(sql, tapes, scoped, only, most)


def _holding_in_postgres(sql: Sql, tapes: Sequence[Tape], terms: list[str], only: Filter, most: int) -> list[list[int]]:
    conditions, values = _filter_conditions(only)
    conditions += _tape_condition("id", tapes)
    # "id + 0" and OFFSET 0 keep the planner on the term index. For ORDER BY with LIMIT it would rather walk the tape.
    matches = (
        "SELECT id FROM unlost_passages WHERE lexemes @@ ('''' || term || '''')::tsquery "
        f"AND id + 0 BETWEEN ? AND ?{conditions} OFFSET 0"
    )
    for_each_term = (
        f"SELECT ARRAY(SELECT id FROM ({matches}) found ORDER BY id DESC LIMIT {most}) "
        "FROM unnest(?::text[]) WITH ORDINALITY AS asked(term, place) ORDER BY place"
    )
    return [ids for (ids,) in sql.rows(for_each_term, *_id_range(tapes), *values, terms)]


def _holding_in_sqlite(sql: Sql, tapes: Sequence[Tape], terms: list[str], only: Filter, most: int) -> list[list[int]]:
    conditions, values = _filter_conditions(only)
    join = " CROSS JOIN unlost_passages ON id = unlost_terms.rowid" if conditions else ""
    conditions += _tape_condition("unlost_terms.rowid", tapes)
    matches = (
        f"SELECT json_group_array(found) FROM (SELECT unlost_terms.rowid AS found FROM unlost_terms{join} "
        f"WHERE unlost_terms MATCH asked.value AND unlost_terms.rowid BETWEEN ? AND ?{conditions} "
        f"ORDER BY unlost_terms.rowid DESC LIMIT {most})"
    )
    for_each_term = f"SELECT group_concat(({matches})) FROM json_each(?) AS asked"
    quoted_terms = json.dumps([f'"{term}"' for term in terms])
    arrays = sql.value(for_each_term, *_id_range(tapes), *values, quoted_terms) or ""
    found: list[list[int]] = json.loads(f"[{arrays}]")
    return found


def _tape_condition(id_column: str, tapes: Sequence[Tape]) -> str:
    """The range of ids of several tapes also covers the tapes between them, which this rules out."""
    if len(tapes) == 1:
        return ""
    tape_ids = ",".join(str(tape.id) for tape in tapes)
    return f" AND ({id_column} >> {_NUMBER_BITS}) IN ({tape_ids})"


def fetch(sql: Sql, ids: Iterable[int]) -> list[Passage]:
    condition, parameter = is_one_of(sql, "id", ids)
    rows = sql.rows(f"{_SELECT} WHERE {condition}", parameter)
    # This is `Passage._make` without a Python call for each row, which counts in a search of many passages.
    return list(map(tuple.__new__, repeat(Passage), rows))


def following(sql: Sql, tape: Tape, number: int, most: int, only: Filter | None = None) -> list[Passage]:
    """Returns up to `most` of a tape's passages, after the one with this number."""
    conditions, values = _filter_conditions(only or Filter())
    query = f"{_SELECT} WHERE id > ? AND id <= ?{conditions} ORDER BY id LIMIT {most}"
    _, highest = _id_range([tape])
    return list(map(Passage._make, sql.rows(query, passage_id(tape.id, number), highest, *values)))


def _id_range(tapes: Sequence[Tape]) -> tuple[int, int]:
    """Returns the lowest and the highest id that a passage of these tapes can have."""
    tape_ids = [tape.id for tape in tapes]
    return passage_id(min(tape_ids), 0), passage_id(max(tape_ids), _NUMBER_MASK)


def _index_entry(sql: Sql, tape: Tape, terms: str) -> str:
    """Returns the text that the database's full-text index is given for a passage's terms."""
    return " ".join(_scoped_terms(sql, tape.scope, dict.fromkeys(terms.split(" "))))


def _scoped_terms(sql: Sql, scope: str, terms: Iterable[str]) -> list[str]:
    """Puts the tape's scope before each term.

    FTS5 keeps what was deleted from it until it is next merged, so SQLite is given hashes and never words.
    """
    if sql.postgres:
        return [scope + term for term in terms]
    template = scope + "%05x"  # A scope is hexadecimal, so it holds no percent sign.
    return [template % (zlib.crc32(term.encode("utf-8", "replace")) & _HASH_MASK) for term in terms]


def _filter_conditions(only: Filter) -> tuple[str, list[Any]]:
    """Returns the SQL that a filter adds to a WHERE clause, and the values for its placeholders."""
    conditions = ""
    values: list[Any] = []
    if only.kinds:
        conditions += f" AND kind IN ({marks(only.kinds)})"
        values += only.kinds
    if only.since is not None:
        conditions += " AND at >= ?"
        values.append(only.since)
    if only.until is not None:
        conditions += " AND at < ?"
        values.append(only.until)
    return conditions, values
