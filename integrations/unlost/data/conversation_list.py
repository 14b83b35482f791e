"""Lists the stored conversations."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import bindparam, literal, select

from unlost.data import selection
from unlost.memory.tape.transcript import Paging
from unlost.messages.message import FORGOTTEN, Message
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Line
from unlost.storage.schema import ENTRIES, TAPES
from unlost.storage.tapes import Tape

_OPENING_CHARACTERS = 100
_SCANNED_CHARACTERS = 1000
"""How much of a message is searched for the opening words. The rest of a long message is not worth splitting."""

# Joining "" to the kind keeps the planner on the index that is already in seq order.
_IS_SPOKEN = ENTRIES.c.kind.concat("").in_([literal(kind) for kind in entries.SPOKEN])
_LAST_AT = (
    select(ENTRIES.c.at)
    .where(ENTRIES.c.tape == TAPES.c.id, _IS_SPOKEN)
    .order_by(ENTRIES.c.seq.desc())
    .limit(1)
    .scalar_subquery()
    .label("last")
)
_IS_NOT_OF_SUBAGENT = TAPES.c.base_id.is_(None) | (TAPES.c.base_seq > 0)
_PAGE_OF_ALL = (
    select(TAPES, _LAST_AT)
    .where(TAPES.c.kind == "conversation", _IS_NOT_OF_SUBAGENT)
    .order_by(_LAST_AT.desc().nulls_last(), TAPES.c.id.desc())
    .limit(bindparam("limit"))
    .offset(bindparam("skipped"))
)
_PAGE_OF_USER = _PAGE_OF_ALL.where(TAPES.c.owner == bindparam("user"))


@dataclass(frozen=True)
class ConversationInfo:
    """Describes one conversation in the result of `Memory.list_conversations`.

    Attributes:
        id: The id, which `Memory.conversation` takes.
        user: The id of the user whom it belongs to, or `None` if it has no owner.
        opening: The first 100 characters that the user wrote, on one line, for use as a title. Forgotten messages and
            messages with no text are passed over.
        messages: The number of messages in its current branch, with system and tool messages.
        last_at: The time of its newest message, in UTC. It is `None` for an empty conversation, and for a fork that has
            added nothing.

    ```python
    import unlost

    memory = unlost.Memory()
    memory.conversation("trip", user="ada").add({"role": "user", "content": "Plan a week in Oslo."})
    info = memory.list_conversations()[0]
    print(f"{info.user}: {info.opening}")
    ```

    ```output
    ada: Plan a week in Oslo.
    ```
    """

    id: str
    user: str | None
    opening: str
    messages: int
    last_at: datetime | None


def ids(sql: Sql, user: str | None) -> list[str]:
    """Returns the ids of all conversations, or of one user's, oldest first."""
    found = tapes.every(sql) if user is None else tapes.owned_by(sql, user)
    return list(selection.conversation_ids(found))


def page(sql: Sql, user: str | None, paging: Paging) -> list[ConversationInfo]:
    """Returns a page of all conversations, or of one user's, with the most recently active first."""
    query = _PAGE_OF_ALL if user is None else _PAGE_OF_USER
    rows = sql.rows(query, user=user, limit=paging.limit, skipped=paging.skipped)
    return [_describe(sql, Tape._make(columns), last_at) for *columns, last_at in rows]


def _describe(sql: Sql, tape: Tape, last_at: int | None) -> ConversationInfo:
    line = lineage.current(sql, tape)
    return ConversationInfo(
        id=tape.name,
        user=tape.owner,
        opening=_opening(sql, line),
        messages=entries.count(sql, line, entries.MESSAGES),
        last_at=None if last_at is None else entries.from_stamp(last_at),
    )


def _opening(sql: Sql, line: Line) -> str:
    for outlined in entries.outline(sql, line, ["user"]):
        entry = entries.at_seq(sql, line, outlined.seq)
        if entry is None:
            continue
        words = Message.parse(entry.value).text[:_SCANNED_CHARACTERS].split()
        text = " ".join(words)
        if text not in ("", FORGOTTEN):
            return text[:_OPENING_CHARACTERS]
    return ""
