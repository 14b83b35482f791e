"""What the readers are told, and what they give."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import NamedTuple

from unlost.errors import ConfigurationError
from unlost.messages.message import Message

NO_FIELD = "none"


@dataclass(frozen=True)
class Hints:
    """What the caller says of a source, where the source does not say or could be read in two ways."""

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
            if (value := getattr(self, field.name)) is not None and not (isinstance(value, str) and value.strip()):
                raise ConfigurationError(f"{field.name} is {value!r:.40}. Give a text, or leave it out.")


class Row(NamedTuple):
    """A message, with what its source says of it."""

    message: Message
    place: str
    """Where it stands in the source, for errors."""
    at: int | None = None
    id: str | None = None
    position: int | None = None
    """A row number or the like."""
    batch: int = 0
    """Numbers the list that it came in. Messages that are records in themselves have 0."""
    others: Mapping[str, str] = {}
    """The record's short fields that were not understood."""
    started: int | None = None
    """The time of its list, for messages that have none."""
    offset: int | None = None
    """The seconds east of UTC where it was said, if the source tells."""


class History(NamedTuple):
    """One conversation, oldest message first."""

    name: str
    user: str | None
    rows: list[Row]
