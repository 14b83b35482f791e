"""The rules of Bedrock's Converse API."""

from dataclasses import dataclass

from unlost.messages.message import Message
from unlost.providers import anthropic
from unlost.providers.blocks import blocks_of, values_of

_FIRST_TO_CACHE = (3, 7)


@dataclass
class CachePoints:
    """A cachePoint is a block of its own, and must follow content."""

    nova: bool
    """Nova takes none after a tool's result, and has one lifetime."""
    looks_back: bool = True

    def lifetimes(self, message: Message) -> list[str]:
        return [point.get("ttl", "") for point in values_of(message, "cachePoint")]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        blocks = blocks_of(message)
        if message.calls or not blocks or not blocks[-1].get("text") or (self.nova and message.role == "tool"):
            return None
        point = {"type": "default", **({"ttl": lifetime} if lifetime == "1h" and not self.nova else {})}
        return message.replace(content=[*blocks, {"cachePoint": point}])

    def unmarked(self, message: Message) -> Message:
        return message.replace(content=[block for block in blocks_of(message) if "cachePoint" not in block])


def cache_points(model: str) -> CachePoints | None:
    """None for a model that may refuse them."""
    nova = any(f"nova-{size}" in model for size in ("micro", "lite", "pro", "premier", "2-lite"))
    return CachePoints(nova) if nova or (anthropic.version(model) or (0, 0)) >= _FIRST_TO_CACHE else None
