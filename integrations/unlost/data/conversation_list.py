"""Lists conversations in pages, as an app's sidebar needs them."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, literal, select

from unlost.memory.tape.transcript import Paging
from unlost.messages.message import FORGOTTEN, Message
from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.schema import ENTRIES, TAPES
from unlost.storage.tapes import Tape

_OPENING_CHARACTERS = 100

_SPOKEN = ENTRIES.c.kind.concat("").in_([literal(kind) for kind in entries.SPOKEN])
_NEWEST = select(ENTRIES.c.at).where(ENTRIES.c.tape == TAPES.c.id, _SPOKEN).order_by(ENTRIES.c.seq.desc()).limit(1)
_LAST = _NEWEST.scalar_subquery().label("last")
_ALL = (
    select(TAPES, _LAST)
    .where(TAPES.c.kind == "conversation", TAPES.c.base_id.is_(None) | (TAPES.c.base_seq > 0))  # No subagent's.
    .order_by(_LAST.desc().nulls_last(), TAPES.c.id.desc())
    .limit(bindparam("limit"))
    .offset(bindparam("skipped"))
)
_OWNED = _ALL.where(TAPES.c.owner == bindparam("user"))


@dataclass(frozen=True)
class ConversationInfo:
    """A row of `Memory.list_conversations`."""

    id: str
    user: str | None
    opening: str
    """The first words that the user wrote, on one line."""
    messages: int
    last_at: datetime | None
    """The time of its newest message. None if it has none of its own."""


def conversations(sql: Sql, user: str | None, paging: Paging) -> list[ConversationInfo]:
    rows = sql.rows(_ALL if user is None else _OWNED, user=user, limit=paging.limit, skipped=paging.skipped)
    return [_described(sql, Tape._make(row[:-1]), row[-1]) for row in rows]


def _described(sql: Sql, tape: Tape, last: int | None) -> ConversationInfo:
    line = lineage.current(sql, tape)
    firsts = (entries.at_seq(sql, line, entry.seq) for entry in entries.outline(sql, line, ["user"]))
    texts = (" ".join(Message.parse(entry.value).text[:1000].split()) for entry in firsts if entry)
    opening = next((text for text in texts if text not in ("", FORGOTTEN)), "")
    count = entries.count(sql, line, entries.MESSAGES)
    at = None if last is None else entries.from_stamp(last)
    return ConversationInfo(tape.name, tape.owner, opening[:_OPENING_CHARACTERS], count, at)
