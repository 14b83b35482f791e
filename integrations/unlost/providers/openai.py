"""The rules of OpenAI's Chat Completions and Responses APIs."""

import re
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unlost.messages.message import Message
from unlost.providers.blocks import blocks_of, values_of, with_field, without
from unlost.providers.prefixes import Prefixes
from unlost.providers.target import Target

_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?(?!\d)")
_FIRST_WITH_BREAKPOINTS = (5, 6)
_MARK = "prompt_cache_breakpoint"

# The id of an item that the Responses API has stored begins with its kind.
_REASONING_ITEM = "rs"
_MESSAGE_AND_CALL_ITEMS = ("msg", "fc", "ctc")


@dataclass
class PromptCacheBreakpoints:
    """The breakpoints of GPT-5.6 and later. Without any, these models write one cache entry, at the request's end."""

    looks_back = False

    def lifetimes(self, message: Message) -> list[str]:
        return ["" for _ in values_of(message, _MARK)]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        if message.role == "assistant":
            return None
        return with_field(message, _MARK, {"mode": "explicit"})

    def unmarked(self, message: Message) -> Message:
        return message  # Any number is accepted, and the latest are written.


def cache_breakpoints(model: str) -> PromptCacheBreakpoints | None:
    """Returns the model's kind of breakpoint, or None for a model that caches any prefix by itself."""
    found = _VERSION.match(model)
    if found is None:
        return None
    version = (int(found[1]), int(found[2] or 0))
    return PromptCacheBreakpoints() if version >= _FIRST_WITH_BREAKPOINTS else None


def strict_ready(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a flat tool schema for strict mode: every property is required, and an optional one may be null."""
    properties = {
        name: field if name in parameters["required"] else {**field, "type": [field["type"], "null"]}
        for name, field in parameters["properties"].items()
    }
    return {**parameters, "properties": properties, "required": list(properties)}


def unlinked(message: Message, target: Target) -> Message:
    """Returns a reply that was cut without its reasoning items and ids, by which the server would use its own copy."""
    if _item_kind(message.data.get("reasoning")) == _REASONING_ITEM:
        message = message.without_reasoning()
    if isinstance(message.data.get("content"), list):
        blocks = [_without_item_id(block) for block in blocks_of(message) if _item_kind(block) != _REASONING_ITEM]
        if blocks != message.data["content"]:
            message = message.replace(content=blocks or "")
    return target.detached(message)


def with_valid_continuation(
    messages: Sequence[Message], altered: Container[int], prefixes: Prefixes, target: Target, untouched: int
) -> list[Message]:
    """Takes the id off each of the last replies that the server's history cannot be continued from.

    The client sends only what follows the last reply that has an id. So the server's history up to that reply has to
    equal these messages.

    Args:
        altered: The positions of the replies that were cut or merged.
        untouched: How many leading messages are as the app alone would send them. It decides for a reply with no stamp.
    """
    sent = list(messages)
    for position in reversed(range(len(messages))):
        message = messages[position]
        if message.role != "assistant":
            continue
        if position not in altered and prefixes.is_unchanged(position, target.stamp_of(message), untouched):
            break
        sent[position] = target.detached(message)
    return sent


def _without_item_id(block: Mapping[str, Any]) -> Mapping[str, Any]:
    if _item_kind(block) not in _MESSAGE_AND_CALL_ITEMS:
        return block
    # In LangChain's standard form, `id` is the call's id, and the item's id stands under `extras`.
    is_standard_form = "item_id" in (block.get("extras") or {})
    return without(block, "item_id" if is_standard_form else "id")


def _item_kind(block: Any) -> str:
    """Returns the start of a stored item's id, such as "rs" of "rs_123", or "" for any other block."""
    if not isinstance(block, Mapping):
        return ""
    item_id = (block.get("extras") or {}).get("item_id") or block.get("id")
    return str(item_id).partition("_")[0] if item_id else ""
