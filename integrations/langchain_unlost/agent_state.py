"""Stores what is new in an agent's state."""

from collections.abc import Sequence
from functools import lru_cache

from langchain_core.messages import BaseMessage

from langchain_unlost.convert import is_summary, to_core
from unlost import Conversation
from unlost.memory import hosting
from unlost.messages import Message

_REMEMBERED = 4096


class Recorder:
    """What it remembers of earlier calls only saves work, or tells runs apart. The tape decides what is new."""

    def __init__(self) -> None:
        self._notes = lru_cache(_REMEMBERED)(lambda *key: {})

    def store_history(self, chat: Conversation, state: Sequence[BaseMessage]) -> None:
        """For a checkpointed state, which is the history wherever it has travelled."""
        notes = self._notes(chat.id)
        marks = [(m.id, m.content if isinstance(m.content, str) else repr(m.content)) for m in state]
        count, digest = notes.get("stored", (0, None))
        if count and hash(tuple(marks[:count])) == digest and hosting.ends_with(chat, state[count - 1].id):
            hosting.sync(chat, *_offered(state[count - 1 :]), branch=False)  # It only grew.
        else:
            hosting.sync(chat, *_offered(state))
        notes["stored"] = (len(marks), hash(tuple(marks)))

    def store_run(self, chat: Conversation, state: Sequence[BaseMessage]) -> list[str]:
        """For a state that lasts one run. Returns the ids that tell this run's messages from other runs'."""
        messages, keys = _offered(state)
        asked = next((i for i in reversed(range(len(messages))) if messages[i].role == "user"), None)
        notes = {} if asked is None else self._notes(chat.id, keys[asked])
        if asked is not None and asked + 1 < len(messages) and notes.get("begun"):
            # Runs may share a conversation, so after its first call a run only adds.
            hosting.sync(chat, messages[asked + 1 :], keys[asked + 1 :], branch=False)
        else:
            hosting.sync(chat, messages, keys)
            notes["begun"] = True
        return [key for key in keys[asked:] if key]


def _offered(state: Sequence[BaseMessage]) -> tuple[list[Message], list[str | None]]:
    """The state less another middleware's summary, and less a question that was sent again after a failure."""
    messages: list[Message] = []
    keys: list[str | None] = []
    for original in state:
        message = to_core(original)
        again = message.role == "user" and messages and messages[-1].to_dict() == message.to_dict()
        if not again and not is_summary(original):
            messages.append(message)
            keys.append(original.id)
    return messages, keys
