"""The memory tools' names and arguments. The names follow MemGPT's, which many models have seen.

No tool takes a user or a conversation: each is bound to one conversation when it is made.
"""

from datetime import date
from typing import ClassVar

from pydantic import BaseModel, ConfigDict, Field


class Arguments(BaseModel):
    """A subclass's docstring is the tool's description."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
    tool: ClassVar[str]


class Append(Arguments):
    """Add a line to a block of your working context, creating the block if it is new."""

    tool = "core_memory_append"
    label: str
    content: str


class Replace(Arguments):
    """Replace exact text in a block of your working context. Empty new_content deletes it."""

    tool = "core_memory_replace"
    label: str
    old_content: str
    new_content: str


class SearchConversation(Arguments):
    """Search earlier messages by words, by dates (YYYY-MM-DD, inclusive), or both."""

    tool = "conversation_search"
    query: str = ""
    start_date: date | None = None
    end_date: date | None = None
    page: int = Field(1, ge=1)


class Insert(Arguments):
    """Save a fact in the archive for good."""

    tool = "archival_memory_insert"
    content: str
    tags: list[str] = Field(default_factory=list)


class SearchArchive(Arguments):
    """Search the archive's facts and documents."""

    tool = "archival_memory_search"
    query: str
    tags: list[str] = Field(default_factory=list)
    page: int = Field(1, ge=1)


class Read(Arguments):
    """Read a page of a message, summary or phase (by handle; "phases" lists those) or archived document (by name)."""

    tool = "read_result"
    handle: str
    page: int = Field(1, ge=1)


class Handoff(Arguments):
    """When the topic changes, start afresh from the current message, carrying over a short state."""

    tool = "memory_handoff"
    name: str
    state: str = ""


SPECS: tuple[type[Arguments], ...] = (Append, Replace, SearchConversation, Insert, SearchArchive, Read, Handoff)
NAMES = frozenset(spec.tool for spec in SPECS)
