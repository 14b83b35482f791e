"""System messages that hold a provider's own mid-conversation blocks, such as Anthropic's `tool_addition`.

They take effect where they stand, so they are lifted out of a request before it is changed, and put back after.
"""

from collections.abc import Mapping, Sequence
from typing import Generic, TypeVar

from unlost.content import Opaque
from unlost.messages import Message
from unlost.prompt.transit import Format
from unlost.providers.target import Target

T = TypeVar("T")

_BLOCKS = {"tool_addition", "tool_removal", "additional_tools", "configuration_update"}


class InPlace(Generic[T]):
    def __init__(self, messages: Sequence[T], format: Format[T], target: Target) -> None:
        self._format = format
        self._held = [
            (index, messages[index], message)
            for index in target.later_systems(messages)
            if stays_in_place(message := format.to_core(messages[index]))
        ]
        lifted = {index for index, _, _ in self._held}
        self.rest = [one for index, one in enumerate(messages) if index not in lifted] if lifted else messages
        self._given = messages

    @property
    def messages(self) -> list[Message]:
        return [message for _, _, message in self._held]

    def restored(self, sent: list[T]) -> list[T]:
        """Each stands before the reply that it stood before. If that is gone, before the next one, or last."""
        if not self._held:
            return sent
        given, now = ([self._format.to_core(one) for one in listed] for listed in (self._given, sent))
        places, place = {}, len(sent)  # Matched from the end, which is what a prompt keeps.
        replies = [index for index, message in enumerate(now) if message.role == "assistant"]
        for index in reversed(range(len(given))):
            if given[index].role == "assistant" and replies and _same(given[index], now[replies[-1]]):
                place = replies.pop()
            places[index] = place
        restored = list(sent)
        for index, one, _ in reversed(self._held):
            restored.insert(places[index], one)
        return restored


def stays_in_place(message: Message) -> bool:
    blocks = (part.block for part in message.parts if isinstance(part, Opaque) and isinstance(part.block, Mapping))
    return any((block.get("value") or block).get("type") in _BLOCKS for block in blocks)


def _same(was: Message, now: Message) -> bool:
    """A cut leaves a reply's first words."""
    return [call.id for call in was.calls] == [call.id for call in now.calls] and was.text[:12] == now.text[:12]
