"""Claude's rules, on Anthropic's API and on the clouds that serve it."""

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unlost.messages.content import Reasoning
from unlost.messages.message import Message
from unlost.prompt.prompt import Prompt
from unlost.prompt.turns import NO_REPLY
from unlost.providers.blocks import blocks_of, values_of, with_field, without
from unlost.providers.overflow import described
from unlost.providers.prefixes import Prefixes
from unlost.providers.target import Target

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?", re.IGNORECASE)
_FIRST_TO_BIND = (5, 1)
_SIGNATURES = ("signature", "data", "redacted_content", "redactedContent")


class CacheControl:
    looks_back = True

    def lifetimes(self, message: Message) -> list[str]:
        return [mark.get("ttl", "") for mark in values_of(message, "cache_control")]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        return with_field(message, "cache_control", {"type": "ephemeral", **({"ttl": lifetime} if lifetime else {})})

    def unmarked(self, message: Message) -> Message:
        return message.replace(content=[without(block, "cache_control") for block in blocks_of(message)])


CACHE_CONTROL = CacheControl()


def version(model: str) -> tuple[int, int] | None:
    """Of a Claude model."""
    found = _VERSION.search(model)
    return (int(found[1]), int(found[2] or 0)) if found else None


def binds_thinking(model: str) -> bool | None:
    """Whether the model refuses a thinking block once anything before it has changed. None if the name cannot tell."""
    if number := version(model):
        return number >= _FIRST_TO_BIND
    return None if not model or model.startswith("arn:") else False


def refuses_thinking(error: BaseException) -> bool:
    return "bound to a different conversation" in described(error)


def signature(message: Message) -> str:
    """A short name for the message's signed thinking. Empty if it has none."""
    signed = [one for part in message.parts if isinstance(part, Reasoning) for one in _signatures(part.value)]
    return f"{zlib.crc32(repr(signed).encode()):x}" if signed else ""


def with_valid_thinking(
    messages: Sequence[Message], prefixes: Prefixes, target: Target, untouched: int, needed: int
) -> tuple[list[Message], str]:
    """Leave out each block whose prefix has changed. Returns the messages and the last signature among them.

    A block also records the one before it, so what was left out when it was made must stay out.

    Args:
        untouched: how many leading messages are as the app alone would send them. It decides for a reply with no stamp.
        needed: blocks from this position on stay in any case.
    """
    valid, last = list(messages), ""
    wanted: str | None = None  # The signature that the block after this one records, if that is known.
    for position in reversed(range(len(messages))):
        message = messages[position]
        if message.role != "assistant" or not (signed := signature(message)):
            continue
        prefix, _, earlier = str(stamp := target.stamp_of(message)).partition(":")
        same = prefix == prefixes.before(position) if stamp else position < untouched
        if position >= needed or (same and wanted in (None, signed)):
            last, wanted = last or signed, earlier if stamp else None
        else:
            valid[position] = without_thinking(message)
            wanted = "" if last and wanted in (None, signed) else wanted
    return valid, last


def with_opening_thinking(prompt: Prompt, model: str) -> Prompt:
    """An older model thinks once, as its turn opens, and needs that block at the head of what is left of the turn."""
    opening = prompt.memory and prompt.memory.first_reply
    if not (opening and signature(opening) and prompt.turns and (turn := prompt.turns[-1]).rest):
        return prompt
    first = turn.rest[0]
    older = binds_thinking(model) is None or (version(model) and not binds_thinking(model))
    if not older or first.message.role != "assistant" or signature(first.message):
        return prompt
    thinking = [part.value for part in opening.parts if isinstance(part, Reasoning)]
    content = [block for block in blocks_of(opening) if block in thinking]
    message = opening.replace(content=content).merged(first.message)
    opened = first._replace(message=message, tokens=prompt.counter.message(message))
    return prompt.with_current(replace(turn, rest=(opened, *turn.rest[1:])))


def without_thinking(message: Message) -> Message:
    if (bare := message.derived.get(Reasoning)) is None:
        bare = message.without_reasoning()
        bare = message.derived[Reasoning] = bare if bare.text or bare.calls else bare.suffixed(NO_REPLY)
    return Message.parse(bare)


def _signatures(value: Any) -> Iterator[object]:
    if isinstance(value, list):
        for item in value:
            yield from _signatures(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from [item] if key in _SIGNATURES and item else _signatures(item)
