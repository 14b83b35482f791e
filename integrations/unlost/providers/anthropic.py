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
from unlost.providers.overflow import error_text
from unlost.providers.prefixes import Prefixes
from unlost.providers.target import Target

_VERSION = re.compile(r"claude-(?:[a-z]+-)?(\d+)(?:[-.](\d{1,2})(?!\d))?", re.IGNORECASE)
_FIRST_TO_BIND = (5, 1)  # From this version on, a thinking block is bound to all that came before it.
_SIGNATURE_FIELDS = ("signature", "data", "redacted_content", "redactedContent")


class CacheControl:
    """Anthropic's breakpoints: a `cache_control` field on a content block."""

    looks_back = True

    def lifetimes(self, message: Message) -> list[str]:
        return [mark.get("ttl", "") for mark in values_of(message, "cache_control")]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        mark = {"type": "ephemeral"}
        if lifetime:
            mark["ttl"] = lifetime
        return with_field(message, "cache_control", mark)

    def unmarked(self, message: Message) -> Message:
        return message.replace(content=[without(block, "cache_control") for block in blocks_of(message)])


CACHE_CONTROL = CacheControl()


def version(model: str) -> tuple[int, int] | None:
    """Returns the major and minor version in a Claude model's name, or None for any other name."""
    found = _VERSION.search(model)
    if found is None:
        return None
    return int(found[1]), int(found[2] or 0)


def binds_thinking(model: str) -> bool | None:
    """Says whether the model refuses a thinking block once anything before it has changed.

    Returns None if the name cannot tell: it is unknown, or it is the ARN of a Bedrock profile.
    """
    if number := version(model):
        return number >= _FIRST_TO_BIND
    if not model or model.startswith("arn:"):
        return None
    return False


def refuses_thinking(error: BaseException) -> bool:
    """Says whether the error is Claude's refusal of a thinking block whose prefix has changed."""
    return "bound to a different conversation" in error_text(error)


def signature(message: Message) -> str:
    """Returns a short digest of the message's signed thinking, or "" if it has none."""
    signatures: list[object] = []
    for part in message.parts:
        if isinstance(part, Reasoning):
            signatures += _signatures(part.value)
    if not signatures:
        return ""
    return f"{zlib.crc32(repr(signatures).encode()):x}"


def with_valid_thinking(
    messages: Sequence[Message], prefixes: Prefixes, target: Target, untouched: int, needed_from: int
) -> tuple[list[Message], str]:
    """Leaves out each thinking block whose prefix has changed.

    A block is also bound to the thinking block before it. So a block that was left out when a later one was made has to
    stay out. A stamp records both things, as "prefix:signature of the block before".

    Args:
        untouched: How many leading messages are as the app alone would send them. It decides for a reply with no stamp.
        needed_from: The blocks from this position on stay in any case.

    Returns:
        The messages, and the signature of the last block that stays.
    """
    valid = list(messages)
    last_signature = ""
    expected: str | None = None  # The signature that the next block that stays was bound to, if that is known.
    for position in reversed(range(len(messages))):
        message = messages[position]
        signed = signature(message) if message.role == "assistant" else ""
        if not signed:
            continue
        stamp = target.stamp_of(message)
        is_expected = expected in (None, signed)
        has_same_prefix = prefixes.is_unchanged(position, stamp, untouched)
        if position >= needed_from or (has_same_prefix and is_expected):
            last_signature = last_signature or signed
            expected = str(stamp).partition(":")[2] if stamp else None
        else:
            valid[position] = without_thinking(message)
            if last_signature and is_expected:  # A later block followed this one, so no older block may take its place.
                expected = ""
    return valid, last_signature


def with_opening_thinking(prompt: Prompt, model: str) -> Prompt:
    """Moves the thinking that opened the running turn to its first remaining reply, if memory has evicted that step.

    An older Claude model thinks only once, as its turn opens, and refuses a tool loop that lacks this block.
    """
    opening = prompt.memory.first_reply if prompt.memory else None
    if opening is None or not signature(opening) or not prompt.turns or not prompt.turns[-1].rest:
        return prompt
    turn = prompt.turns[-1]
    first = turn.rest[0]
    if not _may_be_older_claude(model) or first.message.role != "assistant" or signature(first.message):
        return prompt
    thinking = [part.value for part in opening.parts if isinstance(part, Reasoning)]
    thinking_blocks = [block for block in blocks_of(opening) if block in thinking]
    message = opening.replace(content=thinking_blocks).merged(first.message)
    first = first._replace(message=message, tokens=prompt.counter.message(message))
    return prompt.with_current(replace(turn, rest=(first, *turn.rest[1:])))


def without_thinking(message: Message) -> Message:
    """Returns a reply without its reasoning. The result is kept with the message, as it is sent in many requests."""
    bare: Message | None = message.derived.get(Reasoning)
    if bare is None:
        bare = message.without_reasoning()
        if not bare.text and not bare.calls:  # An empty message would be refused.
            bare = bare.suffixed(NO_REPLY)
        message.derived[Reasoning] = bare
    return bare


def _may_be_older_claude(model: str) -> bool:
    if number := version(model):
        return number < _FIRST_TO_BIND
    return binds_thinking(model) is None


def _signatures(value: Any) -> Iterator[object]:
    """Yields the signatures in a reasoning block, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _signatures(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key in _SIGNATURE_FIELDS and item:
                yield item
            else:
                yield from _signatures(item)
