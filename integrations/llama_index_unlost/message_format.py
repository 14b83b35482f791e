"""The core's `Format` for LlamaIndex."""

from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import cached_to_core, from_core
from llama_index_unlost.react_steps import as_sent
from unlost.api.adapters import PendingRequest, TaggedDict
from unlost.messages.message import Message


class _LlamaIndexFormat:
    """It also accepts the core's own messages, which is how `react_steps` shows the core an agent's calls."""

    def to_core(self, message: Any) -> Message:
        return message if isinstance(message, Message) else cached_to_core(message)

    def from_core(self, message: Message) -> Any:
        """A plain text's object goes in every prompt until an app changes it, as with LlamaIndex's own memories."""
        made: ChatMessage | None = message.derived.get(_LlamaIndexFormat)
        if made is None or not _is_only_text(made, message):
            made = message.derived[_LlamaIndexFormat] = from_core(as_sent(message))
        return made

    def is_unchanged(self, given: Any, made_from: Message) -> bool:
        if isinstance(given, ChatMessage):
            return given.role == made_from.data["role"] and (given.content or "") == made_from.text
        return isinstance(given, Message) and given.text == made_from.text

    def fields(self, message: Any) -> object:
        return getattr(message, "additional_kwargs", None)

    def tagged(self, message: Any, tag: PendingRequest) -> Any:
        made = self.sendable(message)
        blocks = [block.model_copy() for block in made.blocks]  # An agent writes its state into the last message.
        return made.model_copy(update={"blocks": blocks, "additional_kwargs": TaggedDict(made.additional_kwargs, tag)})

    def is_summary(self, message: Any) -> bool:
        return False

    def sendable(self, message: Any) -> Any:
        """Returns a ChatMessage for either kind of message."""
        return self.from_core(message) if isinstance(message, Message) else message


def _is_only_text(made: ChatMessage, message: Message) -> bool:
    """Whether both messages hold the same role and text, and nothing else."""
    blocks = made.blocks
    if made.additional_kwargs or len(blocks) != 1 or made.role != message.role:
        return False
    return len(message.data) == 2 and getattr(blocks[0], "text", None) == message.text


MESSAGES = _LlamaIndexFormat()
