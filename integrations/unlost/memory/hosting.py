"""What the framework adapters use of memory beyond its public API. Every call here blocks."""

import threading
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from unlost.budget.overflow import is_overflow, smaller_limit
from unlost.memory import assembly, writing
from unlost.memory.assembly import Request
from unlost.memory.context import Context, typed_messages
from unlost.memory.conversation import Conversation
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.state import Item
from unlost.memory.writing import Keys
from unlost.messages import Message
from unlost.storage import entries
from unlost.storage.database import Sql

__all__ = [
    "Request",
    "add",
    "add_missing",
    "assemble",
    "ends_with",
    "open_question",
    "options_of",
    "reference",
    "resolve",
    "shrunk",
    "since_reset",
    "sync",
    "typed_messages",
    "unanswered",
]

_memories: WeakValueDictionary[str, Services] = WeakValueDictionary()
_lock = threading.Lock()


def options_of(chat: Conversation) -> Options:
    return chat._journal.options


def assemble(chat: Conversation, request: Request) -> Context:
    if request.run:
        request = replace(request, run={writing.stored_key(key) for key in request.run})
    return assembly.assemble(chat._services, chat._journal, request)


def shrunk(request: Request, context: Context, error: BaseException) -> Request | None:
    """The request for the one retry, if the provider rejected this context as too long."""
    return replace(request, max_tokens=smaller_limit(error, context.tokens)) if is_overflow(error) else None


def add(chat: Conversation, messages: Sequence[Message], keys: Keys | None = None) -> None:
    writing.add(chat._journal, messages, keys=keys)


def sync(
    chat: Conversation,
    messages: Sequence[Message],
    keys: Keys | None = None,
    *,
    whole: bool = False,
    branch: bool = True,
) -> None:
    """Store what the tape lacks of a framework's messages, matching them by id (`keys`) and by what they say.

    Args:
        whole: they are the entire history since the last reset. Otherwise they may be all of it, its end, or new.
        branch: go back to where they differ from the tape. Turn it off after a run's first call, so that runs
            which share a conversation add to it without undoing each other.
    """
    writing.sync(chat._journal, messages, keys=keys, whole=whole, branch=branch)


def ends_with(chat: Conversation, key: str | None) -> bool:
    """Whether the newest message in the queue was stored under this key."""
    return bool(key) and any(item.key == writing.stored_key(key or "") for item in chat._journal.read().queue[-1:])


def unanswered(chat: Conversation) -> Message | None:
    """The stored question that has had no final answer yet."""
    question = chat._journal.read().running
    return question and question.message


def open_question(chat: Conversation) -> Item | None:
    """`unanswered`, with its place on the tape and its key."""
    return chat._journal.read().running


def add_missing(chat: Conversation, messages: Sequence[Message], keys: Sequence[str]) -> None:
    """Store the messages after the last one whose key is on the tape. The keys must be one run's own."""
    line = chat._journal.read().line

    def known(sql: Sql) -> int:
        counts = range(len(keys), 0, -1)
        return next((n for n in counts if entries.latest(sql, line, None, writing.stored_key(keys[n - 1]))), 0)

    count = chat._services.database.read(known)
    add(chat, messages[count:], keys[count:])


def reference(chat: Conversation) -> dict[str, str | None]:
    """JSON data by which `resolve` finds a conversation again, for a framework that serializes its state."""
    with _lock:
        token = next((token for token, services in _memories.items() if services is chat._services), uuid.uuid4().hex)
        _memories[token] = chat._services
    return {"memory": token, "id": chat.id, "user": chat._journal.owner}


def resolve(found_by: Mapping[str, Any]) -> Conversation | None:
    """The conversation, if its Memory lives in this process."""
    if (services := _memories.get(found_by["memory"])) is None:
        return None
    return Conversation(services, services.journal("conversation", found_by["id"], found_by["user"]))


def since_reset(chat: Conversation) -> list[Message]:
    """The history as a framework expects it: empty after a reset."""
    state = chat._journal.read()
    line = entries.clipped(state.line, state.reset_at)
    return chat._services.database.read(
        lambda sql: [Message.parse(e.value) for e in entries.read(sql, line, entries.MESSAGES)]
    )
