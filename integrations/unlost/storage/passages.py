"""The text index: passages of messages and documents, and which of them hold a term.

Terms are made in Python, so both databases match alike. A passage's id is its tape's id in the high half and its
number on that tape in the low half, so a tape is a range of ids and neighbours have neighbouring ids.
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
from unlost.storage.database import Sql, marks
from unlost.storage.schema import PASSAGES, PURGES, TAPES
from unlost.storage.tapes import Tape

_BITS = 32
_HASH_MASK = 2**20 - 1
"""A term's hash is too short to give a number away. Terms that share one are told apart when passages are scored."""


class Passage(NamedTuple):
    id: int
    seq: int
    at: int
    start: int
    stop: int
    """It is the entry's `text[start:stop]`."""
    kind: str
    text: str
    terms: str
    """Separated by spaces, with repeats."""
    offset: int = 0
    """The seconds east of UTC at which it was written."""
    name: str = ""
    """Its speaker's or tool's."""

    @property
    def tape(self) -> int:
        return self.id >> _BITS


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
_INSERT = f"INSERT INTO unlost_passages ({_COLUMNS}"
_INSERT_TERMS = "INSERT INTO unlost_terms (rowid, terms) VALUES (?, ?)"
_TAPE = update(TAPES).where(TAPES.c.id == bindparam("tape"))
_ADDED = _TAPE.values(
    indexed=bindparam("seq"), passages=TAPES.c.passages + bindparam("added"), words=TAPES.c.words + bindparam("length")
)
_CLEARED = _TAPE.values(indexed=TAPES.c.base_seq, passages=0, words=0, index_key=bindparam("key"))
_BETWEEN = PASSAGES.c.id.between(bindparam("low"), bindparam("high"))
_SEQS, _TERMS = (select(PASSAGES.c.id, PASSAGES.c[name]).where(_BETWEEN) for name in ("seq", "terms"))
_PURGE = insert(PURGES).on_conflict_do_nothing()


def passage_id(tape: int, number: int) -> int:
    return tape << _BITS | number


def number_of(passage: int) -> int:
    return passage & (1 << _BITS) - 1


def add(sql: Sql, tape: Tape, passages: Sequence[Passage], indexed: int) -> None:
    """Store the tape's next passages. The caller holds its lock."""
    if entries.latest(sql, (entries.Span(tape.id, tape.head, 2**62),), "erasure"):
        return  # They may be of text that was forgotten after it had been read.
    if sql.postgres:
        lexemes = "array_to_tsvector(string_to_array(?, ' '))"
        rows = [(*passage, _indexed(sql, tape, passage.terms)) for passage in passages]
        sql.many(f"{_INSERT}, lexemes) VALUES ({marks(Passage._fields)}, {lexemes})", rows)
    else:
        sql.many(f"{_INSERT}) VALUES ({marks(Passage._fields)})", passages)
        terms = [(passage.id, _indexed(sql, tape, passage.terms)) for passage in passages]
        sql.many(_INSERT_TERMS, terms)
    words = sum(passage.terms.count(" ") + 1 for passage in passages)
    sql.run(_ADDED, tape=tape.id, seq=indexed, added=len(passages), length=words)


def rebuild_terms(sql: Sql, tapes: Iterable[Tape]) -> None:
    """Fill SQLite's index anew from the passages of all tapes. The passages keep their numbers and vectors."""
    sql.run("INSERT INTO unlost_terms (unlost_terms) VALUES ('delete-all')")
    for tape in tapes:
        low, high = _bounds([tape])
        rows = sql.rows(_TERMS, low=low, high=high)
        sql.many(_INSERT_TERMS, [(id, _indexed(sql, tape, terms)) for id, terms in rows])


def clear(sql: Sql, tape: Tape) -> None:
    """Drop the tape's passages, and list its vectors for removal. The caller holds its lock."""
    _delete(sql, tape, *_bounds([tape]))
    sql.run(_PURGE, index_key=tape.index_key)
    sql.run(_CLEARED, tape=tape.id, key=uuid.uuid4().hex)


def remove(sql: Sql, tape: Tape, seqs: Collection[int]) -> None:
    """`clear`, for the passages of some entries. The others keep their numbers, and so their vectors."""
    low, high = _bounds([tape])
    for passage, seq in sql.rows(_SEQS, low=low, high=high):
        if seq in seqs:
            _delete(sql, tape, passage, passage)
            sql.run(_PURGE, index_key=f"{tape.index_key}:{number_of(passage)}")


def _delete(sql: Sql, tape: Tape, low: int, high: int) -> None:
    if not sql.postgres:
        removal = "INSERT INTO unlost_terms (unlost_terms, rowid, terms) VALUES ('delete', ?, ?)"
        sql.many(removal, ((id, _indexed(sql, tape, terms)) for id, terms in sql.rows(_TERMS, low=low, high=high)))
    secure_delete.remove(sql, secure_delete.PASSAGES, "id BETWEEN ? AND ?", low, high)


def holding(sql: Sql, tapes: Sequence[Tape], terms: Sequence[str], only: Filter, most: int) -> list[list[int]]:
    """For each term, the ids of the newest passages that hold it. The tapes share one scope."""
    tests, values = _tests(only)
    low, high = _bounds(tapes)
    if len(tapes) > 1:
        tests += f" AND ({{id}} >> {_BITS}) IN ({','.join(str(tape.id) for tape in tapes)})"
    scoped = _tokens(sql, tapes[0].scope, terms)
    if sql.postgres:
        # OFFSET 0 keeps the planner on the term index; for ORDER BY with LIMIT it would rather walk the tape.
        matches = (
            "SELECT id FROM unlost_passages WHERE lexemes @@ ('''' || term || '''')::tsquery "
            f"AND id + 0 BETWEEN ? AND ?{tests.format(id='id')} OFFSET 0"
        )
        query = (
            f"SELECT ARRAY(SELECT id FROM ({matches}) found ORDER BY id DESC LIMIT {most}) "
            "FROM unnest(?::text[]) WITH ORDINALITY AS asked(term, place) ORDER BY place"
        )
        return [ids for (ids,) in sql.rows(query, low, high, *values, scoped)]
    join = " CROSS JOIN unlost_passages ON id = unlost_terms.rowid" if values else ""
    query = (
        f"SELECT json_group_array(found) FROM (SELECT unlost_terms.rowid AS found FROM unlost_terms{join} "
        f"WHERE unlost_terms MATCH asked.value AND unlost_terms.rowid BETWEEN ? AND ?"
        f"{tests.format(id='unlost_terms.rowid')} "
        f"ORDER BY unlost_terms.rowid DESC LIMIT {most})"
    )
    each = f"SELECT json_group_array(json(({query}))) FROM json_each(?) AS asked"
    found: list[list[int]] = json.loads(sql.value(each, low, high, *values, json.dumps([f'"{t}"' for t in scoped])))
    return found


def fetch(sql: Sql, ids: Iterable[int]) -> list[Passage]:
    listed = ",".join(map(str, ids))
    if sql.postgres:
        rows = sql.rows(f"{_SELECT} WHERE id = ANY(?::bigint[])", f"{{{listed}}}")
    else:
        rows = sql.rows(f"{_SELECT} WHERE id IN (SELECT value FROM json_each(?))", f"[{listed}]")
    return list(map(tuple.__new__, repeat(Passage), rows))


def following(sql: Sql, tape: Tape, number: int, most: int, only: Filter | None = None) -> list[Passage]:
    """The tape's passages after the first `number`."""
    tests, values = _tests(only or Filter())
    query = f"{_SELECT} WHERE id > ? AND id <= ?{tests} ORDER BY id LIMIT {most}"
    return list(map(Passage._make, sql.rows(query, passage_id(tape.id, number), _bounds([tape])[1], *values)))


def _bounds(tapes: Sequence[Tape]) -> tuple[int, int]:
    return passage_id(min(tape.id for tape in tapes), 0), passage_id(max(tape.id for tape in tapes) + 1, 0) - 1


def _indexed(sql: Sql, tape: Tape, terms: str) -> str:
    """What the index is given for a passage's terms."""
    return " ".join(_tokens(sql, tape.scope, dict.fromkeys(terms.split(" "))))


def _tokens(sql: Sql, scope: str, terms: Iterable[str]) -> list[str]:
    """FTS5 keeps what was deleted from it until it is next merged, so it is given hashes and never words."""
    if sql.postgres:
        return [scope + term for term in terms]
    return [f"{scope}{zlib.crc32(term.encode('utf-8', 'replace')) & _HASH_MASK:05x}" for term in terms]


def _tests(only: Filter) -> tuple[str, list[Any]]:
    tests, values = "", list[Any](only.kinds)
    if only.kinds:
        tests += f" AND kind IN ({marks(only.kinds)})"
    for test, stamp in ((" AND at >= ?", only.since), (" AND at < ?", only.until)):
        if stamp is not None:
            tests += test
            values.append(stamp)
    return tests, values
