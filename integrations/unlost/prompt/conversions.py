"""An agent sends the same message objects at every step. Each is converted, and so counted and cut, only once."""

import weakref
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from unlost.messages import Message, copied

T = TypeVar("T")


class Conversions(Generic[T]):
    """Remembers by identity, for as long as the object lives and its `fields` stay equal.

    Neither a conversion nor the fields may refer to the object, which would then live for ever.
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
