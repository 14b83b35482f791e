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
"""Those that a framework may ask for again: each by its own token, and the latest of a database by that one's id."""


class Unstored(NamedTuple):
    """What a list of messages adds to a conversation."""

    state: State
    """The conversation without them, but with their instructions."""
    entries: list[Entry]

    @property
    def only_adds(self) -> bool:
        """False if the list edits the history."""
        return all(entry.kind in entries.MESSAGES for entry in self.entries)

    @property
    def messages(self) -> list[Message]:
        """The new ones, apart from system messages."""
        return [Message.parse(entry.value) for entry in self.entries if entry.kind in entries.SPOKEN]


def checked_chat(chat: object, taker: str) -> Conversation:
    """The conversation as an adapter may use it: if it was opened for no user, as a guest."""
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
    """`checked_chat` for a run that names `user`, or None. It refuses another user's conversation at once."""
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
    """See `writing.turn_away`."""
    writing.turn_away(chat._journal, state, keys)


def options_of(chat: Conversation) -> Options:
    return chat._journal.options


def notes_of(chat: Conversation) -> dict[str, Any]:
    """For what saves an adapter work from one turn to the next. It may be emptied at any time."""
    return chat._journal.cache.derived


def warn_once(chat: Conversation, message: str) -> None:
    chat._services.warn_once(message)


def begin_turn(chat: Conversation, settings: TurnSettings, state: State | None = None) -> MemoryTurn:
    """`state` is the conversation as the caller's own write left it, whatever others have added since."""
    return MemoryTurn(chat._services, chat._journal, settings, state)


def state_of(chat: Conversation) -> State:
    return chat._journal.read()


def unstored(chat: Conversation, messages: Sequence[Message], keys: Keys, extent: Extent) -> Unstored:
    """What `sync` would store. Nothing is written."""
    state, added = writing.unstored(chat._journal, messages, keys, extent)
    instructions = tuple(Message.parse(entry.value) for entry in added if entry.kind == "system")
    return Unstored(replace(state, instructions=instructions) if instructions else state, added)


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
    """A subagent's own conversation. It starts empty, is never recalled from, and is forgotten with `chat`."""
    return Conversation(chat._services, forks.blank(chat._journal, f"{chat.id[:180]}~{name[-75:]}"))


def ends_with(chat: Conversation, key: str | None) -> bool:
    """Whether the newest message in the queue was stored under this key."""
    return bool(key) and any(item.key == writing.stored_key(key or "") for item in chat._journal.read().queue[-1:])


def unanswered(chat: Conversation) -> CountedMessage | None:
    """The stored question that has had no final answer yet."""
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
    services = chat._services
    _memories[services.token] = _memories[services.database_id] = services
    return {"memory": services.token, "database": services.database_id, "id": chat.id, "user": chat._journal.owner}


def resolve(found_by: Mapping[str, Any]) -> Conversation | None:
    """The conversation, if its Memory or another of the same database has been given to a framework here."""
    known = (_memories.get(found_by.get(name, "")) for name in ("memory", "database"))
    services = next((one for one in known if one and not one.database.closed), None)
    if services is None:
        return None
    chat = Conversation(services, services.journal("conversation", found_by["id"], found_by["user"]))
    return _for_adapter(chat)


def since_reset(chat: Conversation) -> list[Message]:
    """The history as a framework expects it: empty after a reset."""
    state = chat._journal.read()
    line = entries.clipped(state.line, state.reset_at)
    return chat._services.database.read(
        lambda sql: [local_files.sendable(e) for e in entries.read(sql, line, entries.MESSAGES)]
    )
