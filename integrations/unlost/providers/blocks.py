"""Small edits to a message's content blocks."""

from collections.abc import Mapping
from typing import Any

from unlost.messages.content import as_blocks
from unlost.messages.message import Message


def blocks_of(message: Message) -> list[Any]:
    """Returns the message's content as a list of dicts, with plain text made into text blocks."""
    listed = as_blocks(message.data.get("content"))
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in listed]


def values_of(message: Message, field: str) -> list[Mapping[str, Any]]:
    """Returns a field's value in each block that has it. LangChain's standard blocks keep such fields in `extras`."""
    if isinstance(message.data.get("content"), str):
        return []
    found = (block.get(field) or (block.get("extras") or {}).get(field) for block in blocks_of(message))
    return [value for value in found if isinstance(value, Mapping)]


def with_field(message: Message, field: str, value: Mapping[str, Any]) -> Message | None:
    """Returns the message with a field set on its last block, or None if the message does not end in text.

    Providers refuse a cache mark on reasoning or on empty text.
    """
    *rest, last = blocks_of(message) or [{}]
    if message.calls or last.get("type") != "text" or not str(last.get("text", "")).strip():
        return None
    return message.replace(content=[*rest, {**last, field: dict(value)}])


def without(block: Mapping[str, Any], *fields: str) -> dict[str, Any]:
    """Returns a copy of the block without these fields, also in its `extras`."""
    kept = {key: value for key, value in block.items() if key not in fields}
    if isinstance(kept.get("extras"), Mapping):
        kept["extras"] = without(kept["extras"], *fields)
    return kept
