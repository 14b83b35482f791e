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


@dataclass
class PromptCacheBreakpoints:
    """Left alone, these models write one entry, at the request's end."""

    looks_back = False

    def lifetimes(self, message: Message) -> list[str]:
        return ["" for _ in values_of(message, _MARK)]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        return None if message.role == "assistant" else with_field(message, _MARK, {"mode": "explicit"})

    def unmarked(self, message: Message) -> Message:
        return message  # Any number is accepted, and the latest are written.


def cache_breakpoints(model: str) -> PromptCacheBreakpoints | None:
    """None for a model that caches any prefix by itself."""
    found = _VERSION.match(model)
    recent = found and (int(found[1]), int(found[2] or 0)) >= _FIRST_WITH_BREAKPOINTS
    return PromptCacheBreakpoints() if recent else None


def strict_ready(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """A flat tool schema that strict mode accepts: every property is required, and an optional one may be null."""
    properties = {
        name: field if name in parameters["required"] else {**field, "type": [field["type"], "null"]}
        for name, field in parameters["properties"].items()
    }
    return {**parameters, "properties": properties, "required": list(properties)}


def unlinked(message: Message, target: Target) -> Message:
    """For a reply that was cut: without the reasoning items and ids by which the server would use its own copy."""
    if _kind(message.data.get("reasoning")) == "rs":
        message = message.without_reasoning()
    if isinstance(message.data.get("content"), list):
        blocks = [_anonymous(block) for block in blocks_of(message) if _kind(block) != "rs"]
        message = message if blocks == message.data["content"] else message.replace(content=blocks or "")
    return target.detached(message)


def continued(
    messages: Sequence[Message], cut: Container[int], prefixes: Prefixes, target: Target, untouched: int
) -> list[Message]:
    """The client sends what follows the last reply that has an id. The server's copy up to there must equal ours.

    Args:
        cut: the positions of the replies that were cut.
        untouched: how many leading messages are as the app alone would send them. It decides for a reply with no stamp.
    """
    sent = list(messages)
    for position, message in reversed(list(enumerate(messages))):
        if message.role != "assistant":
            continue
        stamp = target.stamp_of(message)
        is_same = str(stamp).partition(":")[0] == prefixes.before(position) if stamp else position < untouched
        if is_same and position not in cut:
            break
        sent[position] = target.detached(message)
    return sent


def _anonymous(block: Mapping[str, Any]) -> Mapping[str, Any]:
    """A block in LangChain's standard form has the call's id as its `id`, and the item's apart."""
    if _kind(block) not in ("msg", "fc", "ctc"):
        return block
    return without(block, "item_id" if "item_id" in (block.get("extras") or {}) else "id")


def _kind(block: Any) -> str:
    """What the id of a stored item begins with."""
    if not isinstance(block, Mapping):
        return ""
    name = (block.get("extras") or {}).get("item_id") or block.get("id")
    return str(name).partition("_")[0] if name else ""
