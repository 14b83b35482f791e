"""What the framework adapters use of memory beyond its public API. Every call here blocks."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from weakref import WeakValueDictionary

from unlost.copying import altered
from unlost.errors import BudgetError, ConfigurationError
from unlost.memory.conversation import Conversation
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tape import forks, local_files, ownership, writing
from unlost.memory.tape.writing import Keys
from unlost.memory.window import assembly
from unlost.memory.window.assembly import Inputs
from unlost.memory.window.context import Context, prompt_of
from unlost.messages import Message
from unlost.prompt.parts import Item
from unlost.prompt.prompt import Prompt
from unlost.providers.learning import Learned, Receipt
from unlost.storage import entries, tapes
from unlost.storage.database import Sql

_memories: WeakValueDictionary[str, Services] = WeakValueDictionary()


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


def assemble(chat: Conversation, inputs: Inputs, *, recorded: bool = True) -> Context:
    """Within the limit as the conversation's model counts.

    One that is not `recorded` goes to no model, so the next reply is stored with the prompt before it.
    """
    if inputs.run:
        inputs = altered(inputs, run={writing.stored_key(key) for key in inputs.run})
    cache, options = chat._journal.cache, options_of(chat)
    learned = cache.derived.get("learned") or cache.derived.setdefault("learned", Learned())
    context, earlier = None, cache.unrecorded
    if (corrected := learned.limit(options.max_tokens)) < (inputs.max_tokens or options.max_tokens):
        with suppress(BudgetError):  # The correction is an estimate, so the model is left to refuse.
            context = assembly.assemble(chat._services, chat._journal, altered(inputs, max_tokens=corrected))
    if context is None:
        context = assembly.assemble(chat._services, chat._journal, inputs)
    if not recorded:
        chat._journal.cache.unrecorded = earlier
    if origin := prompt_of(context).origin:
        origin.caches = options.cache_breakpoints
        origin.learned, origin.opening = learned, _evicted_opening(chat, prompt_of(context))
    return context


def _evicted_opening(chat: Conversation, prompt: Prompt) -> Message | None:
    if not (prompt.turns and prompt.turns[-1].rest and (asked := prompt.turns[-1].user)):
        return None
    state = chat._journal.read()
    if not state.eviction or state.eviction.pinned != asked.seq:
        return None
    line = entries.clipped(state.line, asked.seq, state.eviction.through)
    first = chat._services.database.read(lambda sql: next(entries.read(sql, line, entries.MESSAGES), None))
    return local_files.sendable(first) if first else None


def receipt_of(context: Context) -> Receipt | None:
    """Of the last request that was made of a context."""
    origin = prompt_of(context).origin
    return origin.sent.receipt if origin and origin.sent else None


def sent_tokens(context: Context) -> int:
    """The size of the last request that was made of a context, as far as memory's limit covers it."""
    origin = prompt_of(context).origin
    return origin.sent.tokens if origin and origin.whole and origin.sent else context.tokens


def add(chat: Conversation, messages: Sequence[Message], keys: Keys | None = None, source: str | None = None) -> None:
    writing.add(chat._journal, messages, keys=keys, source=source)


def sync(chat: Conversation, messages: Sequence[Message], keys: Keys | None = None, **how: Any) -> None:
    """See `writing.sync`."""
    writing.sync(chat._journal, messages, keys=keys, **how)


def aside(chat: Conversation, name: str) -> Conversation:
    """A subagent's own conversation. It starts empty, is never recalled from, and is forgotten with `chat`."""
    return Conversation(chat._services, forks.blank(chat._journal, f"{chat.id[:180]}~{name[-75:]}"))


def ends_with(chat: Conversation, key: str | None) -> bool:
    """Whether the newest message in the queue was stored under this key."""
    return bool(key) and any(item.key == writing.stored_key(key or "") for item in chat._journal.read().queue[-1:])


def unanswered(chat: Conversation) -> Item | None:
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
    _memories[token := chat._services.token] = chat._services
    return {"memory": token, "id": chat.id, "user": chat._journal.owner}


def resolve(found_by: Mapping[str, Any]) -> Conversation | None:
    """The conversation, if its Memory lives in this process."""
    if (services := _memories.get(found_by["memory"])) is None:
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
