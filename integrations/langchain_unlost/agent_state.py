"""Stores what is new in a graph's state. What is noted of earlier calls only saves work: the tape decides."""

from collections import deque
from collections.abc import Sequence

from langchain_core.messages import BaseMessage

from langchain_unlost.convert import MESSAGES, is_summary
from unlost import Conversation
from unlost.api.adapters import Extent, State, chats
from unlost.messages.message import Message

_RUNS = 256


def store_history(chat: Conversation, state: Sequence[BaseMessage], checkpointer: str | None) -> State:
    """For a graph's state, which is the history wherever it has travelled."""
    notes, marks = chats.notes_of(chat), [(one.type == "system" or one.id, one.content) for one in state]
    count = len(stored := notes.get("state", ()))
    # System messages are stored as a whole, each time in place of the earlier ones.
    grew = count and marks[:count] == stored and all(one.type != "system" for one in state[count - 1 :])
    if grew and _ends_among(chat, *(end := _keyed(state[count - 1 :]))):
        written = chats.sync(chat, *end, branch=False, source=checkpointer)
    else:
        # What another middleware has summarized away was not meant to be forgotten.
        written = chats.sync(chat, *_keyed(state), source=None if any(map(is_summary, state)) else checkpointer)
    notes["state"] = marks
    return written


def store_run(chat: Conversation, state: Sequence[BaseMessage], extent: Extent) -> list[str]:
    """For a state that lasts one run. Returns the ids that tell this run's messages from other runs'."""
    asked = next((index for index in reversed(range(len(state))) if state[index].type == "human"), None)
    runs: deque[list[str | None]] = chats.notes_of(chat).setdefault("runs", deque(maxlen=_RUNS))
    ids = [message.id for message in state[asked or 0 :]]
    known = next((run for run in reversed(runs.copy()) if asked is not None and run[0] == ids[0]), None)
    if known and len(ids) > 1:
        # Runs may share a conversation, so after its first call a run only adds.
        grown = ids[: len(known)] == known
        chats.sync(chat, *_keyed(state[(asked or 0) + (max(1, len(known) - 1) if grown else 1) :]), branch=False)
        known[:] = ids
    else:
        chats.sync(chat, *_keyed(state), extent=extent)
        runs.extend([ids] if ids else [])
    return [key for key in ids if key]


def _ends_among(chat: Conversation, messages: Sequence[Message], keys: Sequence[str | None]) -> bool:
    """Whether the tape ends with the first of these, or with a later one, such as a reply, that nobody has edited."""
    place = next((index for index, key in enumerate(keys) if chats.ends_with(chat, key)), None)
    if not place:
        return place == 0
    return [chats.digest(Message.parse(stored)) for stored in chat.recent(1)] == [chats.digest(messages[place])]


def _keyed(state: Sequence[BaseMessage]) -> tuple[list[Message], list[str | None]]:
    """The state less another middleware's summary, and less a question that was sent again after a failure."""
    messages: list[Message] = []
    keys: list[str | None] = []
    for original in state:
        message = MESSAGES.to_core(original)
        again = message.role == "user" and messages and messages[-1].to_dict() == message.to_dict()
        if not again and not is_summary(original):
            messages.append(message)
            keys.append(original.id)
    return messages, keys
