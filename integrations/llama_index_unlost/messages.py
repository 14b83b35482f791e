"""The core's `Format` for LlamaIndex."""

from collections.abc import Sequence
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import from_core, recurring_to_core, with_fields
from llama_index_unlost.steps import as_sent
from unlost.messages import Message
from unlost.prompt.transit import Carrier, Reference


class _Messages:
    """It also takes the core's own messages, which is how `steps` shows a text agent's calls."""

    def to_core(self, message: Any) -> Message:
        return message if isinstance(message, Message) else recurring_to_core(message)

    def from_core(self, messages: Sequence[Message]) -> list[Any]:
        return [from_core(message if len(message.data) == 2 else as_sent(message)) for message in messages]

    def unchanged(self, given: Sequence[Any], rendered: Sequence[Message]) -> bool:
        return all(
            isinstance(one, ChatMessage) and one.role == was.data["role"] and (one.content or "") == was.text
            for one, was in zip(given, rendered, strict=True)
        )

    def fields(self, message: Any) -> object:
        return getattr(message, "additional_kwargs", None)

    def carrying(self, message: Any, reference: Reference) -> Any:
        made = self.sendable(message)
        return with_fields(made, Carrier(made.additional_kwargs, reference))

    def is_summary(self, message: Any) -> bool:
        return False

    def sendable(self, message: Any) -> Any:
        return from_core(as_sent(message)) if isinstance(message, Message) else message


MESSAGES = _Messages()
