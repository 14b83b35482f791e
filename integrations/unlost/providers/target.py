"""What an adapter knows of the model that will get a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from unlost.messages.message import Message

STAMP = "unlost_prefix"
"""The key of a reply's stamp, which is a digest of the request that the reply answered.

Claude's thinking, and a reply that OpenAI has stored, are valid only after the same messages that they first followed.
By the stamp, a later request can tell whether that still holds.
"""


class Breakpoints(Protocol):
    """One API's way to mark the end of a prefix for its cache. A lifetime is "5m", "1h", or "" for the default."""

    looks_back: bool
    """Whether the provider finds a cache entry at a place that the request no longer marks."""

    def lifetimes(self, message: Message) -> Sequence[str]:
        """Returns the lifetime of each breakpoint that the message has."""

    def marked(self, message: Message, lifetime: str) -> Message | None:
        """Returns the message with a breakpoint at its end, or None if it cannot have one."""

    def unmarked(self, message: Message) -> Message:
        """Returns the message without its breakpoints."""


@dataclass(frozen=True, slots=True)
class Target:
    """The model that will get a request. Each adapter's `target_of` makes one from a framework's model."""

    model: str = ""
    """The model's name, or "" if it is not known."""
    window: int | None = None
    """The most tokens that a prompt may hold, if the model declares its size."""
    alternates: bool = False
    """Whether the model refuses messages whose roles do not alternate, as Mistral does."""
    breakpoints: Breakpoints | None = None
    """How to mark a cache breakpoint, or None if the model takes none."""
    taken: int = 0
    """How many breakpoints the app has set outside the messages, such as on tools."""
    automatic: str | None = None
    """The lifetime of the breakpoint that the app asks the provider to put on the last block, if it asks for one."""
    movable: bool = False
    """Whether the adapter can take that automatic breakpoint off the request."""
    lifetime: str = ""
    """The lifetime of unlost's breakpoints, where the app's own do not decide it."""
    keeps_history: bool = False
    """Whether the client sends only what follows the last reply that the server has stored."""
    undercounts: bool = False
    """Whether the reported usage may leave out what the server had cached or silently cut, as Ollama's does."""
    stamp_of: Callable[[Message], object] = lambda message: None
    """Returns a reply's stamp from wherever the framework keeps it, or None."""
    detached: Callable[[Message], Message] = lambda message: message
    """Returns a reply without the framework's own references to the server's copy of it."""


UNKNOWN = Target()
