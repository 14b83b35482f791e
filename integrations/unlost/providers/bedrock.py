"""The rules of Bedrock's Converse API."""

from dataclasses import dataclass

from unlost.messages.message import Message
from unlost.providers import anthropic
from unlost.providers.blocks import blocks_of, values_of

_FIRST_CLAUDE_TO_CACHE = (3, 7)
_CACHING_NOVA_MODELS = ("nova-micro", "nova-lite", "nova-pro", "nova-premier", "nova-2-lite")


@dataclass
class CachePoints:
    """Bedrock's breakpoints. A `cachePoint` is a content block of its own, and must follow content."""

    nova: bool
    """Whether the model is a Nova, which takes no breakpoint after a tool's result, and has only one lifetime."""
    looks_back: bool = True

    def lifetimes(self, message: Message) -> list[str]:
        return [point.get("ttl", "") for point in values_of(message, "cachePoint")]

    def marked(self, message: Message, lifetime: str) -> Message | None:
        blocks = blocks_of(message)
        ends_in_text = not message.calls and blocks and blocks[-1].get("text")
        if not ends_in_text or (self.nova and message.role == "tool"):
            return None
        point = {"type": "default"}
        if lifetime == "1h" and not self.nova:
            point["ttl"] = lifetime
        return message.replace(content=[*blocks, {"cachePoint": point}])

    def unmarked(self, message: Message) -> Message:
        return message.replace(content=[block for block in blocks_of(message) if "cachePoint" not in block])


def cache_points(model: str) -> CachePoints | None:
    """Returns the model's kind of breakpoint, or None for a model that may refuse any."""
    if any(name in model for name in _CACHING_NOVA_MODELS):
        return CachePoints(nova=True)
    version = anthropic.version(model)
    if version and version >= _FIRST_CLAUDE_TO_CACHE:
        return CachePoints(nova=False)
    return None
