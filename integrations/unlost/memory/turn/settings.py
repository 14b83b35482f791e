"""What the caller of a turn tells memory about it."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from unlost.messages.message import Message
from unlost.prompt.prompt import RoleOrder


class TurnSettings(NamedTuple):
    """What the host of a turn knows about it. The host is the adapter, or the call, that runs the turn."""

    question: str | None = None
    """A question that is not stored yet, and that the host will put after the history."""
    role_order: RoleOrder = RoleOrder.AS_GIVEN
    run: Collection[str] = ()
    """The keys of the running turn's messages. Messages that other runs added after its question are not shown."""
    has_own_system: bool = False
    """Whether the host adds a system message. Memory's instructions are then quoted in the first user turn."""
    is_whole_request: bool = False
    """Whether memory's limit also covers the text that the app adds. With a Budget it always does."""
    reserve: int = 0
    """Tokens to leave free in the history that is handed out, for text that the host will add."""
    precedes_passages: bool = False
    """Whether the host reads the history first, and gives its passages the room that the history leaves."""
    max_tokens: int | None = None
    """A limit for this turn alone."""
    is_final: bool = False
    """Whether the history that is handed out will be sent as it is, with no later plugin to fit it."""
    never_blocks_loop: bool = False
    """Whether a build that runs on an event loop must not call the summarizer. `MemoryTurn.settle` then does."""
    stores: bool = True
    """False for a turn that only reads the conversation."""
    records: bool = True
    """False if no model is sent the prompt. The next reply is then stored with the record of the prompt before it."""
    store_steps: Callable[[Sequence[Message]], Sequence[str] | None] | None = None
    """For an agent that stores its steps only when it has finished. This function stores them now, so that they can be
    cut and evicted. It returns the keys of the run's messages, or None if it will not store them."""
