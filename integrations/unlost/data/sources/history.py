"""The options that a source is read with, and the rows and conversations that come out of it."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

from unlost.errors import ConfigurationError
from unlost.messages.message import Message

NO_FIELD = "none"
"""The value of a `*_field` hint which says that the source has no such field."""


@dataclass(frozen=True)
class Hints:
    """The arguments of `Memory.import_` that say how to read a source."""

    conversation: str | None = None
    user: str | None = None
    table: str | None = None
    conversation_field: str | None = None
    user_field: str | None = None
    time_field: str | None = None
    time_format: str | None = None
    time_zone: str | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            is_text = isinstance(value, str) and value.strip()
            if value is not None and not is_text:
                raise ConfigurationError(f"{field.name} is {value!r:.40}. Give a text, or leave it out.")


class Row(NamedTuple):
    """A message, with what its source says of it."""

    message: Message
    place: str
    """Where the message stands in the source, such as "chats.json, line 3". Errors quote it."""
    at: int | None = None
    id: str | None = None
    position: int | None = None
    """The value of a field that numbers the rows, such as `id` or `seq`."""
    list_number: int = 0
    """The number of the list that the message came in, from 1. A message that is a record by itself has 0."""
    unknown_fields: Mapping[str, str] = {}
    """The record's short fields that were not understood."""
    list_at: int | None = None
    """The time of the message's list. It stands in when no message of the list has a time."""
    offset: int | None = None
    """The seconds east of UTC where it was said, if the source tells."""


class History(NamedTuple):
    """One conversation, oldest message first."""

    name: str
    user: str | None
    rows: list[Row]
