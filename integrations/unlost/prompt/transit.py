"""How a typed prompt gets through a framework, which takes only its own messages.

A few of the messages carry a reference to their prompt, in a dict that is otherwise like any other. The next stage
follows it, and checks the messages against what was rendered. Nothing is looked up by text, or parsed.
"""

import copy
import importlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import compress, count, repeat
from operator import is_
from typing import Any, NamedTuple, Protocol, TypeVar

from unlost.messages import Message, parse_all
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import render

T = TypeVar("T")


class Reference(NamedTuple):
    """A message's place in a prompt."""

    prompt: Prompt
    rendered: Sequence[Message]
    position: int


class Carrier(dict[str, Any]):
    """Copies keep the reference, and whatever is serialized drops it."""

    __slots__ = ("reference",)

    def __init__(self, fields: Any = (), reference: Reference | None = None) -> None:
        super().__init__(fields)
        self.reference = reference

    def __copy__(self) -> "Carrier":
        return Carrier(self, self.reference)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Carrier":
        return Carrier(copy.deepcopy(dict(self), memo), self.reference)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


with suppress(ImportError):  # PyYAML goes by a value's exact class.
    _yaml = importlib.import_module("yaml.representer")
    for _representer in (_yaml.SafeRepresenter, _yaml.Representer):
        _representer.add_representer(Carrier, _representer.represent_dict)


class Format(Protocol[T]):
    """A framework's messages. It is all that the core knows of them."""

    def to_core(self, message: T) -> Message: ...

    def from_core(self, messages: Sequence[Message]) -> list[T]: ...

    def unchanged(self, given: Sequence[T], rendered: Sequence[Message]) -> bool:
        """Whether they still say what `from_core` made them say. It must be cheap, and may err toward no."""

    def fields(self, message: T) -> object:
        """The dict of a message that may be a Carrier."""

    def carrying(self, message: T, reference: Reference) -> T:
        """A copy whose `fields` are a Carrier."""

    def is_summary(self, message: T) -> bool:
        """Whether it is a user turn that the framework's own summarizer wrote."""


class Dicts:
    """OpenAI-style dicts."""

    def to_core(self, message: dict[str, Any]) -> Message:
        # An app may keep what it is given, and no prompt should keep the one before it alive.
        return Message.parse(dict(message) if isinstance(message, Carrier) else message)

    def from_core(self, messages: Sequence[Message]) -> list[dict[str, Any]]:
        return [message.to_dict() for message in messages]

    def unchanged(self, given: Sequence[dict[str, Any]], rendered: Sequence[Message]) -> bool:
        return all(one == was.data or one == was.to_dict() for one, was in zip(given, rendered, strict=True))

    def fields(self, message: dict[str, Any]) -> object:
        return message

    def carrying(self, message: dict[str, Any], reference: Reference) -> dict[str, Any]:
        return Carrier(message, reference)

    def is_summary(self, message: dict[str, Any]) -> bool:
        return False

    def copy(self, message: dict[str, Any]) -> dict[str, Any]:
        """One that a provider accepts and that the caller may change."""
        made = Message.parse(message).to_dict()
        return Carrier(made, message.reference) if isinstance(message, Carrier) else made

    def checked(self, messages: Any) -> list[Any]:
        """A user's messages, each as the dict that it was given as."""
        return [message.data for message in parse_all(messages)]


DICTS = Dicts()


def hand_over(
    prompt: Prompt, format: Format[T], rendered: Sequence[Message] | None = None, given: Sequence[T | None] = ()
) -> list[T]:
    """The prompt as a framework's messages. `given` has the app's own object for each, if there is one."""
    rendered = render(prompt) if rendered is None else rendered
    if given:
        messages: list[Any] = list(given)
        new = lacking(given)
        for index, message in zip(new, format.from_core([rendered[index] for index in new]), strict=True):
            messages[index] = message
    else:
        messages = format.from_core(rendered)
    # An app may trim either end, and these are the messages that hold sections.
    asked = next((i for i in reversed(range(len(rendered))) if rendered[i].role == "user"), -1)
    for position in {int(bool(prompt.system)), asked, len(rendered) - 1}:
        if 0 <= position < len(rendered):
            messages[position] = format.carrying(messages[position], Reference(prompt, rendered, position))
    return messages


def lacking(given: Sequence[object]) -> list[int]:
    """The indexes of those that are None."""
    return list(compress(count(), map(is_, given, repeat(None))))


def last_reference(messages: Sequence[T], format: Format[T]) -> tuple[int, Reference] | None:
    """The last message that came from a prompt: its index here, and its place there."""
    for index in reversed(range(len(messages))):
        if type(fields := format.fields(messages[index])) is Carrier and fields.reference:
            return index, fields.reference
    return None
