"""A conversation's messages in pages, with what an app needs to show, read or erase each."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import Field

from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Line
from unlost.support.settings import Settings


@dataclass(frozen=True)
class StoredMessage:
    """A message with its handle and its time, from `Conversation.messages`.

    Attributes:
        handle: The message's number in its conversation, which never changes. `Conversation.read` and `Memory.forget`
            take it.
        at: When the message was written, in UTC.
        message: The message, exactly as it was added.
    """

    handle: int
    at: datetime
    message: dict[str, Any]


class Paging(Settings, title="paging"):
    limit: int = Field(gt=0, lt=2**31)
    page: int = Field(gt=0)

    @property
    def skipped(self) -> int:
        return min((self.page - 1) * self.limit, 2**31 - 1)


def page(sql: Sql, line: Line, paging: Paging, newest_first: bool) -> list[StoredMessage]:
    step = -1 if newest_first else 1
    seqs = [entry.seq for entry in entries.outline(sql, line, entries.MESSAGES)][::step]
    wanted = seqs[paging.skipped : paging.skipped + paging.limit]
    if not wanted:
        return []
    found = entries.read(sql, entries.clipped(line, min(wanted) - 1, max(wanted)), entries.MESSAGES)
    return [StoredMessage(entry.seq, entries.from_stamp(entry.at), entry.value) for entry in found][::step]
