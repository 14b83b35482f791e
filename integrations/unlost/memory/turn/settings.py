"""What the caller of a turn tells memory about it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from unlost.messages.message import Message
from unlost.prompt.prompt import RoleOrder


@dataclass(frozen=True)
class TurnSettings:
    """What the host of a turn knows of it."""

    question: str | None = None
    """One that is not stored yet, and that the host will put after the history."""
    role_order: RoleOrder = RoleOrder.AS_GIVEN
    run: Collection[str] = ()
    """The keys of the running turn's messages. Those that other runs added after its question are not shown."""
    has_own_system: bool = False
    """Whether the host adds a system message, so that memory's instructions are quoted in the first user turn."""
    is_whole_request: bool = False
    """Whether memory's limit covers all that the app adds, as it always does with a Budget."""
    reserve: int = 0
    """Tokens to leave free in the history that is handed out, for text that the host will add."""
    precedes_passages: bool = False
    """Whether the host sizes its passages by what the history leaves of the window."""
    max_tokens: int | None = None
    """A limit for this turn alone."""
    is_final: bool = False
    """Whether the history that is handed out is taken to be sent as it is."""
    never_blocks_loop: bool = False
    """Whether a build on an event loop leaves the summarizer for `settle`."""
    stores: bool = True
    records: bool = True
    """False if no model is sent the prompt, so that the next reply is stored with the prompt before it."""
    store_steps: Callable[[Sequence[Message]], Sequence[str] | None] | None = None
    """For an agent that stores its steps only when it has finished. It stores them now, so that they can be cut and
    evicted, and returns the keys of the run's messages, or None if it will not."""
