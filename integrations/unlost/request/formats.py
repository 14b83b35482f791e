"""`MessageFormat`: how the core converts a framework's messages, and where it keeps its tag on one."""

import copy
import importlib
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from unlost.messages.message import Message, copied, parse_all
from unlost.request.pending import PendingRequest

T = TypeVar("T")


class TaggedDict(dict[str, Any]):
    """A dict in a message, which also points to the request that this message ends.

    The tag is an attribute rather than an item, so no provider or store ever gets it. A copy keeps the tag, and
    serializing drops it.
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


# PyYAML picks a representer by a value's exact class, so it has to be told that this one is a dict.
with suppress(ImportError):
    _yaml = importlib.import_module("yaml.representer")
    for _representer in (_yaml.SafeRepresenter, _yaml.Representer):
        _representer.add_representer(TaggedDict, _representer.represent_dict)


class MessageFormat(Protocol[T]):
    """All that the core knows of a framework's message class. Each adapter has one."""

    def to_core(self, message: T) -> Message:
        """Converts a framework's message to the core's."""

    def from_core(self, message: Message) -> T:
        """Converts a message of the core to the framework's."""

    def is_unchanged(self, given: T, made_from: Message) -> bool:
        """Says whether `given` still says what `from_core(made_from)` said."""

    def fields(self, message: T) -> object:
        """Returns the dict in the message that may be a TaggedDict."""

    def tagged(self, message: T, tag: PendingRequest) -> T:
        """Returns a copy of the message whose `fields` are a TaggedDict with this tag."""

    def is_summary(self, message: T) -> bool:
        """Says whether the message is a user turn that the framework's own summarizer wrote."""


class Dicts:
    """The MessageFormat of OpenAI-style dicts, for an app with no framework."""

    def to_core(self, message: dict[str, Any]) -> Message:
        if isinstance(message, TaggedDict):
            # An app may send back what it was given. With the tag, each request would keep the one before it alive.
            message = dict(message)
        return Message.parse(message)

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
        """Returns a copy that a provider accepts, and that the caller may change."""
        fields = Message.parse(message).to_dict()
        return TaggedDict(fields, message.tag) if isinstance(message, TaggedDict) else fields

    def checked(self, messages: Any) -> list[Any]:
        """Returns the caller's own dicts as a list, or raises MessageError if one of them is not a message."""
        return [message.data for message in parse_all(messages)]


DICTS = Dicts()


class _Conversion(NamedTuple):
    watcher: object
    """A weak reference to the framework's object, whose callback removes this entry."""
    fields: Any
    message: Message


class ConversionCache(Generic[T]):
    """Converts a message once, however many steps of an agent send it. It is then also counted and cut only once.

    An entry is found by the identity of the framework's object. It lasts while that object lives and its `fields` stay
    equal. Neither the converted message nor the fields may refer to the object, which would then never be freed.
    """

    def __init__(self, convert: Callable[[T], Message], fields: Callable[[T], Any]) -> None:
        self._convert = convert
        self._fields = fields
        self._entries: dict[int, _Conversion] = {}

    def __call__(self, original: T) -> Message:
        key = id(original)
        fields = self._fields(original)
        entries = self._entries
        try:
            known = entries.get(key)
            if known and known.fields == fields:
                return known.message
        except ValueError:  # A field now holds another NumPy array, and arrays refuse this comparison.
            pass
        message = self._convert(original)
        watcher = weakref.ref(original, lambda _: entries.pop(key, None))
        entries[key] = _Conversion(watcher, copied(fields), message)
        return message
