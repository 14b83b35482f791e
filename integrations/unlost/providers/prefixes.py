"""Digests of a request's beginnings, by which a later request can tell that it starts the same way."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from unlost.messages.content import Media, Opaque, Text
from unlost.messages.message import Message
from unlost.providers.blocks import without

_MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


class Prefixes:
    """Reasoning and cache breakpoints are no part of a prefix. The digests are the same in any process."""

    def __init__(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> None:
        self._messages, self._tools = messages, tools

    def before(self, position: int) -> str:
        return self._all[position].hex()

    @cached_property
    def head(self) -> bytes:
        """Of the tools and the system message."""
        system = [_of_message(message) for message in self._messages[:1] if message.role == "system"]
        return _digest([[without(tool, *_MARKS) for tool in self._tools], system])

    @cached_property
    def _all(self) -> list[bytes]:
        digests = [self.head]
        for message in self._messages:
            digests.append(blake2b(digests[-1] + _of_message(message), digest_size=8).digest())
        return digests


def _of_message(message: Message) -> bytes:
    if (known := message.derived.get(Prefixes)) is None:
        texts = [part.text for part in message.parts if isinstance(part, Text)]
        blocks = [part.block for part in message.parts if isinstance(part, Media | Opaque)]
        others = [without(block, *_MARKS) if isinstance(block, Mapping) else block for block in blocks]
        # Stamps are stored, so each call is spelled as it always was.
        calls = [f"ToolCall(id={one.id!r}, name={one.name!r}, arguments={one.arguments!r})" for one in message.calls]
        said = [message.role, texts, list(filter(None, others)), calls, message.call_id]
        known = message.derived[Prefixes] = _digest(said)
    return bytes(known)


def _digest(value: Any) -> bytes:
    return blake2b(json.dumps(value, default=repr, skipkeys=True).encode(), digest_size=8).digest()
