"""What assembly is told about the request that it builds a prompt for."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from unlost.messages.message import Message
from unlost.prompt.prompt import RoleOrder
from unlost.tokens import TokenCounter


class Inputs(NamedTuple):
    """What is known of the request that the prompt is for."""

    counter: TokenCounter
    max_tokens: int
    query: str | None = None
    """The user's words, if they are not stored yet."""
    speaker: str = ""
    """The `name` of the message that they are in."""
    system: Message | None = None
    """The app's system message, which memory's instructions join."""
    tools: Sequence[Mapping[str, Any]] = ()
    reserve: int = 0
    """Tokens that the host adds outside these messages and tools."""
    app_text: int = 0
    """The size of the app's other text. The history gives way to it, down to a fifth of the limit."""
    passages: tuple[str, ...] = ()
    """What the app's retriever found, best first, for memory to place."""
    inline_system: bool = False
    """Whether to quote the system text in the first user turn, because the host adds a system message of its own."""
    given_instructions: Sequence[str] = ()
    """The texts of the app's system messages. Instructions that they hold are not added again."""
    run: Collection[str] = ()
    """The keys of the running turn's messages. Those that other runs added after its question are not shown."""
    role_order: RoleOrder = RoleOrder.ALTERNATING
    has_temporary_limit: bool = False
    """Whether `max_tokens` is low for this prompt alone. What does not fit is then left out, but not evicted."""
    read_only: bool = False
    """Whether assembly must write nothing to the tape, and call no summarizer."""
