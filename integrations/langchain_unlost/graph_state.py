"""Stores the new messages of a graph's state in the conversation.

The functions here cache what they saw in earlier calls, but only to save work. The stored conversation decides.
"""

from collections import deque
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from langchain_unlost.convert import MESSAGES, is_summary
from unlost import Conversation
from unlost.api.adapters import Extent, State, chats
from unlost.messages.message import Message

_REMEMBERED_RUNS = 256


def store_history(chat: Conversation, state: Sequence[BaseMessage], checkpointer: str | None) -> State:
    """Stores a state that holds the conversation's whole history, as that of a graph with a checkpointer does."""
    cache = chats.notes_of(chat)
    fingerprints = [_fingerprint(message) for message in state]
    previous = cache.get("state", ())

    written = None
    if previous and fingerprints[: len(previous)] == previous:
        # The overlap of one message ties the new messages to the end of the stored ones.
        written = _append(chat, state[len(previous) - 1 :], checkpointer)
    if written is None:
        # Messages that another middleware has summarized are missing from the state, but nobody meant to remove them.
        source = None if any(map(is_summary, state)) else checkpointer
        messages, keys = _messages_and_keys(state)
        written = chats.sync(chat, messages, keys, source=source)
    cache["state"] = fingerprints
    return written


def store_run(chat: Conversation, state: Sequence[BaseMessage], extent: Extent) -> list[str]:
    """Stores a state that lasts for one run, as that of a graph without a checkpointer does.

    Returns the ids of the run's messages, which tell them from those of other runs in the same conversation.
    """
    question_index = _last_question_index(state)
    run_messages = state[question_index or 0 :]
    ids = [message.id for message in run_messages]
    runs: deque[list[str | None]] = chats.notes_of(chat).setdefault("runs", deque(maxlen=_REMEMBERED_RUNS))

    seen_ids = None
    if question_index is not None:
        seen_ids = next((run for run in reversed(runs.copy()) if run[0] == ids[0]), None)

    if seen_ids and len(ids) > 1:
        # Runs may share a conversation, so after its first model call a run only appends, and never starts a branch.
        has_only_grown = ids[: len(seen_ids)] == seen_ids
        start = max(1, len(seen_ids) - 1) if has_only_grown else 1
        messages, keys = _messages_and_keys(run_messages[start:])
        chats.sync(chat, messages, keys, branch=False)
        seen_ids[:] = ids
    else:
        messages, keys = _messages_and_keys(state)
        chats.sync(chat, messages, keys, extent=extent)
        if ids:
            runs.append(ids)
    return [key for key in ids if key]


def _fingerprint(message: BaseMessage) -> tuple[object, object]:
    """A system message is known by its content alone, since a node may create it anew for each call."""
    if message.type == "system":
        return True, message.content
    return message.id, message.content


def _last_question_index(state: Sequence[BaseMessage]) -> int | None:
    return next((index for index in reversed(range(len(state))) if state[index].type == "human"), None)


def _append(chat: Conversation, tail: Sequence[BaseMessage], checkpointer: str | None) -> State | None:
    """Stores the end of a state without comparing the rest. Returns None if the whole state has to be compared."""
    # A conversation's system messages are stored all together, each time in place of the earlier ones.
    if any(message.type == "system" for message in tail):
        return None
    messages, keys = _messages_and_keys(tail)
    if not _ends_with_one_of(chat, messages, keys):
        return None
    return chats.sync(chat, messages, keys, branch=False, source=checkpointer)


def _ends_with_one_of(chat: Conversation, messages: Sequence[Message], keys: Sequence[str | None]) -> bool:
    """Whether the last stored message is the first of these, or a later one that nobody has edited since."""
    index = next((index for index, key in enumerate(keys) if chats.ends_with(chat, key)), None)
    if index is None:
        return False
    if index == 0:
        return True
    last_stored = [chats.digest(Message.parse(stored)) for stored in chat.recent(1)]
    return last_stored == [chats.digest(messages[index])]


def _messages_and_keys(state: Sequence[BaseMessage]) -> tuple[list[Message], list[str | None]]:
    """Converts the state, leaving out another middleware's summary and a question that was repeated after a failure."""
    messages: list[Message] = []
    keys: list[str | None] = []
    for original in state:
        message = MESSAGES.to_core(original)
        is_repeated = message.role == "user" and messages and messages[-1].to_dict() == message.to_dict()
        if not is_repeated and not is_summary(original):
            messages.append(message)
            keys.append(original.id)
    return messages, keys
