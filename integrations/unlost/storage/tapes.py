"""Finds, creates and locks tapes.

Each conversation has a tape, and each user has one for shared blocks and the archive. A conversation that was erased
whole leaves a tape of the kind "erased", which keeps a checkpointer from storing its messages again.
"""

import hashlib
import uuid
from collections.abc import Callable
from typing import Literal, NamedTuple

from sqlalchemy import bindparam, select, update
from sqlalchemy.dialects.postgresql import insert

from unlost.errors import ConfigurationError
from unlost.storage.database import Sql, Statement
from unlost.storage.schema import TAPES
from unlost.text.quoting import encodable

TapeKind = Literal["conversation", "user", "erased"]

MAX_NAME = 256


class Tape(NamedTuple):
    """A row of the table of tapes, as it stood when it was read."""

    id: int
    """An id is never reused, so a cache can tell a forgotten conversation from a new one of the same name."""
    kind: TapeKind
    name: str
    """The id that the app gave the conversation or the user."""
    owner: str | None
    base_id: int | None
    """For a fork, the tape it was forked from. It shares that tape's entries up to `base_seq`."""
    base_seq: int
    head: int
    """The seq of the last entry."""
    scope: str
    """The prefix of the tape's terms in the text index, so that a search never reads another user's matches."""
    index_key: str
    """The key under which the tape's vectors are stored. It changes whenever its passages are numbered anew."""
    indexed: int
    """The last seq that the text index has seen."""
    passages: int
    """How many passages the text index has been given."""
    words: int
    """How many terms those passages hold, which ranking needs for their average length."""


_ALL = select(TAPES).order_by(TAPES.c.id)
_NAMED = select(TAPES).where(TAPES.c.kind == bindparam("kind"), TAPES.c.name == bindparam("name"))
_LOCKED = _NAMED.with_for_update()
_BY_ID = _ALL.where(TAPES.c.id == bindparam("wanted"))
_BY_OWNER = _ALL.where(TAPES.c.owner == bindparam("wanted"))
_BY_BASE = _ALL.where(TAPES.c.base_id == bindparam("wanted"))
_CREATE = insert(TAPES).inline().values({name: bindparam(name) for name in Tape._fields[1:]}).on_conflict_do_nothing()
_SET_OWNER = (
    update(TAPES).where(TAPES.c.id == bindparam("tape")).values(owner=bindparam("user"), scope=bindparam("prefix"))
)


def checked_name(name: object, what: str) -> str:
    """Returns an id or a label if it is short, printable text. A whole number or a UUID is turned into text."""
    if isinstance(name, int | uuid.UUID) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME or "\0" in name or encodable(name) != name:
        raise ConfigurationError(f"{what} is {name!r:.60}. Give a text of 1 to {MAX_NAME} printable characters.")
    return name


def find(sql: Sql, kind: TapeKind, name: str, *, lock: bool = False) -> Tape | None:
    """Returns the tape of this kind and name. With `lock`, its other writers wait until the transaction ends."""
    rows = sql.rows(_LOCKED if lock else _NAMED, kind=kind, name=name)
    return Tape._make(rows[0]) if rows else None


def by_id(sql: Sql, tape: int) -> Tape | None:
    found = _listed(sql, _BY_ID, tape)
    return found[0] if found else None


def base_of(sql: Sql, tape: Tape) -> Tape | None:
    """Returns the tape that a fork was forked from."""
    return None if tape.base_id is None else by_id(sql, tape.base_id)


def owned_by(sql: Sql, user: str) -> list[Tape]:
    return _listed(sql, _BY_OWNER, user)


def forks_of(sql: Sql, tape: int) -> list[Tape]:
    return _listed(sql, _BY_BASE, tape)


def every(sql: Sql) -> list[Tape]:
    return _listed(sql, _ALL)


def lock_or_create(
    sql: Sql, kind: TapeKind, name: str, owner: str | None, base: Tape | None = None, base_seq: int = 0
) -> Tape:
    """Returns the locked tape of this kind and name. If two writers both create it, one insert does nothing."""
    while (tape := find(sql, kind, name, lock=True)) is None:
        index_key = uuid.uuid4().hex
        new = Tape(
            id=0,  # The database chooses it.
            kind=kind,
            name=name,
            owner=owner,
            base_id=base.id if base else None,
            base_seq=base_seq,
            head=base_seq,
            scope=base.scope if base else _scope(owner or index_key),
            index_key=index_key,
            indexed=base_seq,
            passages=0,
            words=0,
        )
        sql.run(_CREATE, **new._asdict())
    return tape


def set_owner(sql: Sql, tape: Tape, owner: str) -> None:
    """Gives a tape to a user. The caller holds its lock and has cleared its passages, since their scope changes."""
    sql.run(_SET_OWNER, tape=tape.id, user=owner, prefix=_scope(owner))


def family(sql: Sql, tape: Tape) -> list[Tape]:
    """Returns a tape's first base and all of that base's forks. Each base comes before its forks."""
    while base := base_of(sql, tape):
        tape = base
    return with_forks(sql, tape)


def with_forks(sql: Sql, tape: Tape) -> list[Tape]:
    """Returns a tape, its forks, their forks and so on."""
    found = [tape]
    for member in found:  # The list grows as it is walked, which reaches the forks of forks.
        found.extend(forks_of(sql, member.id))
    return found


def locked(sql: Sql, choose: Callable[[], list[Tape]]) -> list[Tape]:
    """Locks the tapes that `choose` returns, and returns them as they stand once nobody can write to or fork them.

    Every transaction locks in one order, so that none deadlocks: a base, then its forks, and last the user's tape. A
    conversation that begins meanwhile, and is no fork of a chosen one, is left out.
    """
    chosen = choose()
    if not sql.postgres:  # SQLite's write lock covers the whole file.
        return chosen
    held: set[int] = set()
    waiting = [tape for tape in chosen if tape.kind == "conversation"]
    while waiting:
        for tape in sorted(waiting):
            find(sql, tape.kind, tape.name, lock=True)
            held.add(tape.id)
        chosen = choose()  # One of them may have been forked before its lock was taken.
        waiting = [tape for tape in chosen if tape.base_id in held and tape.id not in held]
    for tape in chosen:
        if tape.kind != "conversation":
            find(sql, tape.kind, tape.name, lock=True)
            held.add(tape.id)
    return [tape for tape in choose() if tape.id in held]


def locked_family(sql: Sql, tape: Tape) -> list[Tape]:
    """Locks a tape's family and returns it. The list is empty if the tape has been removed meanwhile."""

    def choose() -> list[Tape]:
        current = by_id(sql, tape.id)
        return family(sql, current) if current else []

    return locked(sql, choose)


def _scope(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _listed(sql: Sql, statement: Statement, wanted: object = None) -> list[Tape]:
    return list(map(Tape._make, sql.rows(statement, wanted=wanted)))
