"""The list of tapes. Each conversation has one, and each user has one for shared blocks and the archive."""

import hashlib
import uuid
from typing import Literal, NamedTuple

from unlost.errors import ConfigurationError
from unlost.quoting import encodable
from unlost.storage.database import Sql

TapeKind = Literal["conversation", "user"]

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


_SELECT = f"SELECT {', '.join(Tape._fields)} FROM unlost_tapes"


def checked_name(name: object, what: str) -> str:
    """Ids and labels are short printable text. Whole numbers and UUIDs stand for their spelling."""
    if isinstance(name, int | uuid.UUID) and not isinstance(name, bool):
        name = str(name)
    if not isinstance(name, str) or not name.strip() or len(name) > MAX_NAME or "\0" in name or encodable(name) != name:
        raise ConfigurationError(f"{what} is {name!r:.60}. Give a text of 1 to {MAX_NAME} printable characters.")
    return name


def find(sql: Sql, kind: TapeKind, name: str, *, lock: bool = False) -> Tape | None:
    """With `lock`, other writers of this tape wait until the transaction ends. SQLite locks the whole file anyway."""
    rows = sql.rows(
        f"{_SELECT} WHERE kind = ? AND name = ?{' FOR UPDATE' if lock and sql.postgres else ''}", kind, name
    )
    return Tape._make(rows[0]) if rows else None


def by_id(sql: Sql, tape: int) -> Tape | None:
    return next(map(Tape._make, sql.rows(f"{_SELECT} WHERE id = ?", tape)), None)


def owned_by(sql: Sql, user: str) -> list[Tape]:
    return [Tape._make(row) for row in sql.rows(f"{_SELECT} WHERE owner = ? ORDER BY id", user)]


def forks_of(sql: Sql, tape: int) -> list[Tape]:
    return [Tape._make(row) for row in sql.rows(f"{_SELECT} WHERE base_id = ? ORDER BY id", tape)]


def every(sql: Sql) -> list[Tape]:
    return [Tape._make(row) for row in sql.rows(f"{_SELECT} ORDER BY id")]


def lock_or_create(
    sql: Sql, kind: TapeKind, name: str, owner: str | None, base: Tape | None = None, base_seq: int = 0
) -> Tape:
    while (tape := find(sql, kind, name, lock=True)) is None:
        key = uuid.uuid4().hex
        scope = base.scope if base else hashlib.sha256((owner or key).encode()).hexdigest()[:8]
        values = (kind, name, owner, base and base.id, base_seq, base_seq, scope, key, base_seq)
        sql.run(
            f"INSERT INTO unlost_tapes ({', '.join(Tape._fields[1:])}) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0, 0) ON CONFLICT DO NOTHING",
            *values,
        )
    return tape
