"""Small edits to a message's content blocks."""

from collections.abc import Mapping
from typing import Any

from unlost.messages.content import as_blocks
from unlost.messages.message import Message


def blocks_of(message: Message) -> list[Any]:
    listed = as_blocks(message.data.get("content"))
    return [{"type": "text", "text": block} if isinstance(block, str) else block for block in listed]


def values_of(message: Message, field: str) -> list[Mapping[str, Any]]:
    """What the blocks that have a field hold in it. LangChain's standard blocks keep a provider's under `extras`."""
    if isinstance(message.data.get("content"), str):
        return []
    found = (block.get(field) or (block.get("extras") or {}).get(field) for block in blocks_of(message))
    return [value for value in found if isinstance(value, Mapping)]


def with_field(message: Message, field: str, value: Mapping[str, Any]) -> Message | None:
    """With the field on its last block, if that is text. Providers refuse one on reasoning or on empty text."""
    *rest, last = blocks_of(message) or [{}]
    if message.calls or last.get("type") != "text" or not str(last.get("text", "")).strip():
        return None
    return message.replace(content=[*rest, {**last, field: dict(value)}])


def without(block: Mapping[str, Any], *fields: str) -> dict[str, Any]:
    kept = {key: value for key, value in block.items() if key not in fields}
    if isinstance(kept.get("extras"), Mapping):
        kept["extras"] = without(kept["extras"], *fields)
    return kept
