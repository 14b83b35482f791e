"""What the framework adapters do with a conversation beyond its public API. Every call here blocks."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from unlost.errors import ConfigurationError
from unlost.memory import writing
from unlost.memory.conversation import Conversation
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.sync.reconciliation import Extent
from unlost.memory.tape import forks, local_files, ownership
from unlost.memory.tape.state import State, digest
from unlost.memory.turn.memory_turn import MemoryTurn
from unlost.memory.turn.settings import TurnSettings
from unlost.memory.writing import Keys, stored_key
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage
from unlost.prompt.turns import stand_in_key
from unlost.storage import entries, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry

__all__ = ["digest", "stand_in_key", "stored_key"]

_memories: WeakValueDictionary[str, Services] = WeakValueDictionary()
"""The Memories that `resolve` can find. Each is filed under its own token, and under the id of its database."""


class Unstored(NamedTuple):
    """What a list of messages adds to a conversation."""

    state: State
    """The conversation as it is stored, but with the list's system messages as its instructions."""
    entries: list[Entry]

    @property
    def only_adds(self) -> bool:
        """Whether the list only adds to the history, and does not edit it."""
        return all(entry.kind in entries.MESSAGES for entry in self.entries)

    @property
    def messages(self) -> list[Message]:
        """The new messages, apart from system messages."""
        return [Message.parse(entry.value) for entry in self.entries if entry.kind in entries.SPOKEN]


def checked_chat(chat: object, taker: str) -> Conversation:
    """Checks the argument of the adapter named `taker`. A conversation opened for no user is used as a guest."""
    if not isinstance(chat, Conversation):
        raise ConfigurationError(
            f"{taker} takes a conversation, not a {type(chat).__name__}. Get one with memory.conversation(session_id)."
        )
    return _for_adapter(chat)


def _for_adapter(chat: Conversation) -> Conversation:
    if chat._journal.owner is not None:
        return chat
    return Conversation(chat._services, replace(chat._journal, guest=True))


def admitted(chat: Conversation, user: object) -> Conversation:
    """Returns the conversation for a run that names `user`, or no user. It raises at once if it is another user's."""
    journal = chat._journal
    if journal.owner is not None:
        return chat
    tape = journal.database.read(lambda sql: tapes.find(sql, journal.kind, journal.name))
    if tape is None or tape.owner is None:
        return _for_adapter(chat)
    owner = None if user is None else tapes.checked_name(user, "The user")
    ownership.check(tape, owner, guest=owner is None)
    return Conversation(chat._services, replace(journal, owner=owner, guest=False))


def turn_away(chat: Conversation, state: Sequence[Message], keys: Keys) -> None:
    """Keeps the messages that a refused run has added to a graph's state out of the conversation."""
    writing.turn_away(chat._journal, state, keys)


def options_of(chat: Conversation) -> Options:
    return chat._journal.options


def notes_of(chat: Conversation) -> dict[str, Any]:
    """Returns the conversation's cache, where an adapter may keep work between turns. It may be emptied at any time."""
    return chat._journal.cache.derived


def warn_once(chat: Conversation, message: str) -> None:
    chat._services.warn_once(message)


def begin_turn(chat: Conversation, settings: TurnSettings, state: State | None = None) -> MemoryTurn:
    """Begins a turn. Pass the `state` that your own write returned, so that others' later messages are not shown."""
    return MemoryTurn(chat._services, chat._journal, settings, state)


def state_of(chat: Conversation) -> State:
    return chat._journal.read()


def unstored(chat: Conversation, messages: Sequence[Message], keys: Keys, extent: Extent) -> Unstored:
    """Returns what `sync` would store, and writes nothing."""
    state, added = writing.unstored(chat._journal, messages, keys, extent)
    instructions = tuple(Message.parse(entry.value) for entry in added if entry.kind == "system")
    return Unstored(state._replace(instructions=instructions) if instructions else state, added)


def may_send(state: State, message: Message) -> bool:
    """False for a system message that an app still holds, though it is not in force, as an erased one is not."""
    in_force = (instruction.text for instruction in state.instructions)
    return message.role != "system" or not message.text or message.text in in_force


def add(chat: Conversation, messages: Sequence[Message], keys: Keys | None = None, source: str | None = None) -> None:
    writing.add(chat._journal, messages, keys=keys, source=source)


def sync(chat: Conversation, messages: Sequence[Message], keys: Keys | None = None, **how: Any) -> State:
    """See `writing.sync`."""
    return writing.sync(chat._journal, messages, keys=keys, **how)


def aside(chat: Conversation, name: str) -> Conversation:
    """Returns a subagent's own conversation. It starts empty, is never recalled from, and is forgotten with `chat`."""
    return Conversation(chat._services, forks.blank(chat._journal, f"{chat.id[:180]}~{name[-75:]}"))


def ends_with(chat: Conversation, key: str | None) -> bool:
    """Whether the newest message in the queue was stored under this key."""
    if not key:
        return False
    queue = chat._journal.read().queue
    return bool(queue) and queue[-1].key == stored_key(key)


def unanswered(chat: Conversation) -> CountedMessage | None:
    """The stored question that has had no final answer yet."""
    return chat._journal.read().running


def add_missing(chat: Conversation, messages: Sequence[Message], keys: Sequence[str]) -> None:
    """Stores the messages that follow the last one whose key is on the tape. The keys must all be from one run."""
    line = chat._journal.read().line

    def count_stored(sql: Sql) -> int:
        for count in range(len(keys), 0, -1):
            if entries.latest(sql, line, None, stored_key(keys[count - 1])):
                return count
        return 0

    stored = chat._services.database.read(count_stored)
    add(chat, messages[stored:], keys[stored:])


def reference(chat: Conversation) -> dict[str, str | None]:
    """JSON data by which `resolve` finds a conversation again, for a framework that serializes its state."""
    services = chat._services
    _memories[services.token] = _memories[services.database_id] = services
    return {"memory": services.token, "database": services.database_id, "id": chat.id, "user": chat._journal.owner}


def resolve(found_by: Mapping[str, Any]) -> Conversation | None:
    """Finds the conversation of a `reference`, if this process has an open Memory of the same database."""
    for name in ("memory", "database"):
        services = _memories.get(found_by.get(name, ""))
        if services and not services.database.closed:
            journal = services.journal("conversation", found_by["id"], found_by["user"])
            return _for_adapter(Conversation(services, journal))
    return None


def since_reset(chat: Conversation) -> list[Message]:
    """Returns the history as a framework expects it, which is empty after a reset."""
    state = chat._journal.read()
    line = entries.clipped(state.line, state.reset_at)
    return chat._services.database.read(
        lambda sql: [local_files.sendable(entry) for entry in entries.read(sql, line, entries.MESSAGES)]
    )
