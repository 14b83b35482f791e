"""How the core sees a framework's messages, and how a request is known again after the framework has passed it on."""

import copy
import importlib
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Generic, Protocol, TypeVar

from unlost.messages.message import Message, copied, parse_all
from unlost.prompt.parts import CountedMessage
from unlost.prompt.rendering import Layout, Piece
from unlost.prompt.turns import is_stand_in
from unlost.request.pending import PendingRequest, RetryState

T = TypeVar("T")


class TaggedDict(dict[str, Any]):
    """A dict of one message, which also names the request that the message ends.

    The tag is no item of it, so no provider or store ever gets it. Copies keep it, and serializing drops it.
    """

    __slots__ = ("tag",)

    def __init__(self, fields: Any = (), tag: PendingRequest | None = None) -> None:
        super().__init__(fields)
        self.tag = tag

    def __copy__(self) -> "TaggedDict":
        return TaggedDict(self, self.tag)

    def __deepcopy__(self, memo: dict[int, Any]) -> "TaggedDict":
        return TaggedDict(copy.deepcopy(dict(self), memo), self.tag)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


with suppress(ImportError):  # PyYAML goes by a value's exact class.
    _yaml = importlib.import_module("yaml.representer")
    for _representer in (_yaml.SafeRepresenter, _yaml.Representer):
        _representer.add_representer(TaggedDict, _representer.represent_dict)


class MessageFormat(Protocol[T]):
    """A framework's messages. It is all that the core knows of them."""

    def to_core(self, message: T) -> Message: ...

    def from_core(self, message: Message) -> T: ...

    def is_unchanged(self, given: T, made_from: Message) -> bool:
        """Whether it still says what `from_core` made it say."""

    def fields(self, message: T) -> object:
        """The dict of a message that may be a TaggedDict."""

    def tagged(self, message: T, tag: PendingRequest) -> T:
        """A copy whose `fields` are a TaggedDict."""

    def is_summary(self, message: T) -> bool:
        """Whether it is a user turn that the framework's own summarizer wrote."""


def find_tag(messages: Sequence[T], format: MessageFormat[T]) -> PendingRequest | None:
    """The latest request that an earlier plugin built of some of these messages."""
    for message in reversed(messages):
        if isinstance(fields := format.fields(message), TaggedDict) and fields.tag:
            return fields.tag
    return None


def find_retry_state(messages: Sequence[T], format: MessageFormat[T]) -> RetryState:
    """The tries of the call that these messages belong to, which an earlier plugin may have begun."""
    earlier = find_tag(messages, format)
    return earlier.request.attempts if earlier else RetryState()


def written_history(messages: Sequence[T], format: MessageFormat[T]) -> list[Message]:
    """All of `written_newest_first`, oldest first."""
    return list(written_newest_first(messages, format))[::-1]


def written_newest_first(messages: Sequence[T], format: MessageFormat[T]) -> Iterator[Message]:
    """A history without what unlost added to those of its messages that are still as a request had them."""
    built: Sequence[Message] = ()
    layout: Layout = []
    position = 0
    for message in reversed(messages):
        if (tag := find_tag([message], format)) and tag.layout:
            built, layout, position = tag.messages, tag.layout, len(tag.layout)
        position -= 1
        if position >= 0 and built[position].role != "system" and format.is_unchanged(message, built[position]):
            yield from reversed(_as_written(layout[position]))
        else:
            yield format.to_core(message)


def _as_written(pieces: Sequence[Piece]) -> list[Message]:
    written = []
    for region, part, turn in pieces:
        if isinstance(part, CountedMessage) and region != "filler" and not is_stand_in(part):
            unedited = turn.user if turn and turn.user and part is turn.edited else part
            written.append(unedited.whole.message)
    return written


class Dicts:
    """OpenAI-style dicts."""

    def to_core(self, message: dict[str, Any]) -> Message:
        # An app may keep what it is given, and no request should keep the one before it alive.
        return Message.parse(dict(message) if isinstance(message, TaggedDict) else message)

    def from_core(self, message: Message) -> dict[str, Any]:
        return message.to_dict()

    def is_unchanged(self, given: dict[str, Any], made_from: Message) -> bool:
        return given == made_from.data or given == made_from.to_dict()

    def fields(self, message: dict[str, Any]) -> object:
        return message

    def tagged(self, message: dict[str, Any], tag: PendingRequest) -> dict[str, Any]:
        return TaggedDict(message, tag)

    def is_summary(self, message: dict[str, Any]) -> bool:
        return False

    def copy(self, message: dict[str, Any]) -> dict[str, Any]:
        """One that a provider accepts and that the caller may change."""
        made = Message.parse(message).to_dict()
        return TaggedDict(made, message.tag) if isinstance(message, TaggedDict) else made

    def checked(self, messages: Any) -> list[Any]:
        """A user's messages, each as the dict that it was given as."""
        return [message.data for message in parse_all(messages)]


DICTS = Dicts()


class ConversionCache(Generic[T]):
    """Converts a message once, however many steps of an agent send it. So it is also counted and cut only once.

    It remembers by identity, for as long as the object lives and its `fields` stay equal. Neither a conversion nor the
    fields may refer to the object, which would then live for ever.
    """

    def __init__(self, convert: Callable[[T], Message], fields: Callable[[T], Any]) -> None:
        self._convert, self._fields = convert, fields
        self._known: dict[int, tuple[object, Any, Message]] = {}

    def __call__(self, original: T) -> Message:
        key, fields, table = id(original), self._fields(original), self._known
        try:
            if (known := table.get(key)) and known[1] == fields:
                return known[2]
        except ValueError:  # An array has taken another's place.
            pass
        message = self._convert(original)
        table[key] = weakref.ref(original, lambda _: table.pop(key, None)), copied(fields), message
        return message
