"""Digests of a request's beginnings, by which a later request can tell that it starts the same way."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from hashlib import blake2b
from typing import Any

from unlost.messages.content import Media, Opaque, Text
from unlost.messages.message import Message
from unlost.providers.blocks import without

_CACHE_MARKS = ("cache_control", "cachePoint", "prompt_cache_breakpoint")


class Prefixes:
    """The digests of each beginning of one request. They are the same in any process.

    Reasoning and cache breakpoints are not part of a prefix.
    """

    def __init__(self, messages: Sequence[Message], tools: Sequence[Mapping[str, Any]]) -> None:
        self._messages = messages
        self._tools = tools

    def before(self, position: int) -> str:
        """Returns the digest of the tools and of all the messages before `position`."""
        return self._digests[position].hex()

    def is_unchanged(self, position: int, stamp: object, untouched: int) -> bool:
        """Says whether the reply at `position` follows the same messages as when the model wrote it.

        Args:
            stamp: The reply's stamp, if it has one.
            untouched: How many leading messages unlost has not changed. It decides for a reply with no stamp.
        """
        if not stamp:
            return position < untouched
        stamped_prefix, _, _ = str(stamp).partition(":")
        return stamped_prefix == self.before(position)

    @cached_property
    def head(self) -> bytes:
        """The digest of the tools and the system message."""
        tools = [without(tool, *_CACHE_MARKS) for tool in self._tools]
        system = [_message_digest(message) for message in self._messages[:1] if message.role == "system"]
        return _digest([tools, system])

    @cached_property
    def _digests(self) -> list[bytes]:
        digests = [self.head]
        for message in self._messages:
            digests.append(blake2b(digests[-1] + _message_digest(message), digest_size=8).digest())
        return digests


def _message_digest(message: Message) -> bytes:
    """Returns the digest of what a message says. Stamps are stored, so the form of what is hashed must never change."""
    digest: bytes | None = message.derived.get(Prefixes)
    if digest is None:
        texts = [part.text for part in message.parts if isinstance(part, Text)]
        blocks = [part.block for part in message.parts if isinstance(part, Media | Opaque)]
        unmarked = [without(block, *_CACHE_MARKS) if isinstance(block, Mapping) else block for block in blocks]
        calls = [f"ToolCall(id={one.id!r}, name={one.name!r}, arguments={one.arguments!r})" for one in message.calls]
        digest = _digest([message.role, texts, list(filter(None, unmarked)), calls, message.call_id])
        message.derived[Prefixes] = digest
    return digest


def _digest(value: Any) -> bytes:
    return blake2b(json.dumps(value, default=repr, skipkeys=True).encode(), digest_size=8).digest()
