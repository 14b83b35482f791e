"""The list of tapes.

Each conversation has one, and each user has one for shared blocks and the archive. A conversation that was erased as
a whole leaves one with the traces of its messages.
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
    id: int
    """Never reused, so a cache can tell a forgotten conversation from a new one of the same name."""
    kind: TapeKind
    name: str
    owner: str | None
    base_id: int | None
    """For a fork, the tape it was forked from. It shares that tape's entries up to `base_seq`."""
    base_seq: int
    head: int
    scope: str
    """Prefixes its terms in the text index, so that a search never walks another user's lists."""
    index_key: str
    """Names its vectors. It changes whenever its passages are numbered anew."""
    indexed: int
    """The last seq that the text index has seen."""
    passages: int
    words: int


_ALL = select(TAPES).order_by(TAPES.c.id)
_NAMED = select(TAPES).where(TAPES.c.kind == bindparam("kind"), TAPES.c.name == bindparam("name"))
_LOCKED = _NAMED.with_for_update()
_BY_ID, _BY_OWNER, _BY_BASE = (_ALL.where(TAPES.c[name] == bindparam("of")) for name in ("id", "owner", "base_id"))
_CREATE = insert(TAPES).inline().values({name: bindparam(name) for name in Tape._fields[1:]}).on_conflict_do_nothing()
_SET_OWNER = (
    update(TAPES).where(TAPES.c.id == bindparam("tape")).values(owner=bindparam("user"), scope=bindparam("prefix"))
)


def checked_name(name: object, what: str) -> str:
    """Ids and labels are short printable text. Whole numbers and UUIDs stand for their spelling."""
    if isinstance(name, int | uuid.UUID) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME or "\0" in name or encodable(name) != name:
        raise ConfigurationError(f"{what} is {name!r:.60}. Give a text of 1 to {MAX_NAME} printable characters.")
    return name


def find(sql: Sql, kind: TapeKind, name: str, *, lock: bool = False) -> Tape | None:
    """With `lock`, other writers of this tape wait until the transaction ends. SQLite locks the whole file anyway."""
    rows = sql.rows(_LOCKED if lock else _NAMED, kind=kind, name=name)
    return Tape._make(rows[0]) if rows else None


def by_id(sql: Sql, tape: int) -> Tape | None:
    return next(iter(_listed(sql, _BY_ID, tape)), None)


def base_of(sql: Sql, tape: Tape) -> Tape | None:
    """The tape that a fork was forked from."""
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
    while (tape := find(sql, kind, name, lock=True)) is None:
        key = uuid.uuid4().hex
        scope = base.scope if base else _scope(owner or key)
        new = Tape(0, kind, name, owner, base.id if base else None, base_seq, base_seq, scope, key, base_seq, 0, 0)
        sql.run(_CREATE, **new._asdict())
    return tape


def set_owner(sql: Sql, tape: Tape, owner: str) -> None:
    """The caller holds the tape's lock, and has cleared its passages, since their scope changes."""
    sql.run(_SET_OWNER, tape=tape.id, user=owner, prefix=_scope(owner))


def family(sql: Sql, tape: Tape) -> list[Tape]:
    """All that share entries with a tape, each base before its forks."""
    while base := base_of(sql, tape):
        tape = base
    return with_forks(sql, tape)


def with_forks(sql: Sql, tape: Tape) -> list[Tape]:
    found = [tape]
    for member in found:
        found.extend(forks_of(sql, member.id))
    return found


def locked(sql: Sql, choose: Callable[[], list[Tape]]) -> list[Tape]:
    """The chosen tapes as they stand once nobody can write to them or fork them.

    Every transaction locks in one order, so that none waits for another in a circle: a base, then its forks, and last
    the user's tape. A conversation that begins meanwhile, and is no fork of a chosen one, is left out.
    """
    chosen = choose()
    if not sql.postgres:
        return chosen
    held: set[int] = set()
    waiting = [tape for tape in chosen if tape.kind == "conversation"]
    while waiting:
        for tape in sorted(waiting):
            find(sql, tape.kind, tape.name, lock=True)
            held.add(tape.id)
        chosen = choose()
        waiting = [tape for tape in chosen if tape.base_id in held and tape.id not in held]
    for tape in chosen:
        if tape.kind != "conversation":
            find(sql, tape.kind, tape.name, lock=True)
            held.add(tape.id)
    return [tape for tape in choose() if tape.id in held]


def locked_family(sql: Sql, tape: Tape) -> list[Tape]:
    """Empty if the tape has been removed meanwhile."""

    def choose() -> list[Tape]:
        current = by_id(sql, tape.id)
        return family(sql, current) if current else []

    return locked(sql, choose)


def _scope(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:8]


def _listed(sql: Sql, statement: Statement, of: object = None) -> list[Tape]:
    return list(map(Tape._make, sql.rows(statement, of=of)))
