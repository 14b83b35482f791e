"""What an adapter knows of the model that will get a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

from unlost.messages.message import Message

STAMP = "unlost_prefix"
"""The key under which a reply notes what came before it, where its provider will hold a later request to that."""


class Breakpoints(Protocol):
    """One API's way to mark the end of a prefix for its cache. A lifetime is "5m", "1h", or "" for the default."""

    looks_back: bool
    """Whether an entry is found at a place that is no longer marked."""

    def lifetimes(self, message: Message) -> Sequence[str]:
        """Of the message's breakpoints."""

    def marked(self, message: Message, lifetime: str) -> Message | None:
        """With a breakpoint at its end. None if it cannot have one."""

    def unmarked(self, message: Message) -> Message: ...


@dataclass(frozen=True, slots=True)
class Target:
    model: str = ""
    """Empty if it is not known."""
    window: int | None = None
    """The most that a prompt may hold, if the model declares its size."""
    alternates: bool = False
    """Whether it refuses turns whose roles do not alternate, as Mistral does."""
    breakpoints: Breakpoints | None = None
    taken: int = 0
    """The app's breakpoints on tools."""
    automatic: str | None = None
    """The lifetime of the breakpoint that the provider is asked to put on the last block."""
    movable: bool = False
    """Whether the adapter can take that one off."""
    lifetime: str = ""
    """For our breakpoints, where the app's do not decide it."""
    keeps_history: bool = False
    """Whether the client sends only what follows the last reply that the server has stored."""
    undercounts: bool = False
    """Whether its usage may leave out what the server cut without a word, or had cached, as Ollama's does."""
    stamp_of: Callable[[Message], object] = lambda message: None
    detached: Callable[[Message], Message] = lambda message: message
    """A reply without the framework's own references to what the server has stored of it."""


UNKNOWN = Target()
