"""The one value that a prompt is, from assembly to the wire."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from unlost.copying import altered, light_dataclass
from unlost.messages import Message
from unlost.prompt.parts import Item, Section, Turn, Turns, size
from unlost.prompt.roles import ACKNOWLEDGED, NO_QUESTION, NO_REPLY
from unlost.tokens import TokenCounter
from unlost.tokens.budget import Budget


@dataclass(frozen=True, slots=True)
class Change:
    """One thing that was done to a prompt. It holds no message text."""

    action: Literal["restated", "rewritten", "pinned", "dropped", "cut"]
    part: str
    tokens: int
    """How many tokens were added or, if dropped or cut, removed."""

    def __str__(self) -> str:
        return f"{self.action} {self.part} ({self.tokens} tokens)"


@dataclass(eq=False, slots=True)
class Origin:
    """The memory behind a prompt. Each assembly has its own, and the last stage reports to it."""

    conversation: str
    user: str | None
    budget: Budget | None
    limit: int
    whole: bool
    """Whether the limit is for the whole request. Otherwise what the app adds comes on top."""
    turn: int
    """How many user turns there have been since the last anchor, counting the current one."""
    hint: str
    """What the marker of a cut says of the whole message, with `{handle}`."""
    instructions: tuple[Message, ...] = ()
    """Memory's own part of the system text."""
    sent: "Prompt | None" = None
    """The request that was last made of it."""
    claimed: int = 0
    """The room that the app's text and consolidation wanted. Memory leaves it free in the next turns."""
    host: Any = None
    """For the adapter that handed the prompt out."""
    learned: Any = None
    """What the conversation has taught of its model."""
    caches: bool = True
    """Whether to add cache breakpoints."""
    opening: Message | None = None
    """The running turn's first reply, if it has been evicted."""


@light_dataclass(frozen=True)
class Prompt:
    """From head to tail. The last turn is the current one, and `recalled` and `tail` stand just before its words."""

    counter: TokenCounter
    system: Item | None = None
    examples: tuple[Turn, ...] = ()
    head: tuple[Section, ...] = ()
    """These never give way."""
    summary: Section | None = None
    turns: tuple[Turn, ...] = ()
    recalled: Section | None = None
    tail: tuple[Section, ...] = ()
    incoming: bool = False
    """The last turn is a question that the caller has yet to add, so it has room but is not rendered."""
    outside: Mapping[str, int] = field(default_factory=dict)
    """The tokens that are in no message: tools, reserved and framing."""
    limit: int | None = None
    origin: Origin | None = None
    left_out: Mapping[int, str] = field(default_factory=dict)
    """Why each stored message that might have been here is not."""
    added: int = 0
    """The tokens that the app has put around memory's prompt."""
    considered: bool = False
    """Whether a consolidation has seen the current turn."""
    consolidated: bool = False
    """Whether one has fired on it, so that no other will."""
    wanted: int = 0
    """The room that it would like in the next one."""
    receipt: Any = field(default=None, compare=False, repr=False)
    """Of the request that the last stage made of it."""
    totals: Turns = field(init=False, compare=False, repr=False)
    _tokens: int | None = field(default=None, init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        turns = self.turns if isinstance(self.turns, Turns) else Turns(self.turns)
        vars(self).update(turns=turns, totals=turns, _tokens=None)

    @property
    def leading(self) -> tuple[Section, ...]:
        return (*self.head, self.summary) if self.summary else self.head

    @property
    def trailing(self) -> tuple[Section, ...]:
        return (self.recalled, *self.tail) if self.recalled else self.tail

    @property
    def shown(self) -> tuple[Turn, ...]:
        return self.turns[:-1] if self.incoming else self.turns

    @property
    def opening(self) -> Item | None:
        """A filler, where the assistant would speak first."""
        first = self.examples[:1] or self.turns[: min(1, len(self.turns) - self.incoming)]
        if not first or first[0].user or (self.leading and not self.examples):
            return None
        return Item.of(Message.of("user", NO_QUESTION), self.counter)

    @property
    def closing(self) -> Item | None:
        """A filler, where the incoming question would not follow an answer."""
        if not self.incoming:
            return None
        if len(self.turns) > 1:
            answered = self.turns[-2].items[-1].message.role == "assistant"
            return None if answered else self.bridge
        return Item.of(Message.of("assistant", ACKNOWLEDGED), self.counter) if self.leading or self.trailing else None

    @property
    def interrupted(self) -> list[int]:
        """The earlier turns that end with a tool's result. Each gets `bridge`, since Mistral refuses a user there."""
        return [index for index in self.totals.ending_in_results if index < len(self.turns) - self.incoming - 1]

    @property
    def bridge(self) -> Item:
        return Item.of(Message.of("assistant", NO_REPLY), self.counter)

    @property
    def tokens(self) -> int:
        """An upper bound on the request's size."""
        if (tokens := self._tokens) is None:
            single = (self.system, self.opening, self.summary, self.recalled, self.closing)
            parts = size((*filter(None, single), *self.head, *self.tail, *self.examples)) + self.totals.tokens
            bridges = len(self.interrupted) if self.totals.ending_in_results else 0
            tokens = sum(self.outside.values()) + parts + (bridges and bridges * self.bridge.tokens)
            vars(self)["_tokens"] = tokens
        return tokens

    @property
    def excess(self) -> int:
        return 0 if self.limit is None else self.tokens - self.limit

    def with_current(self, turn: Turn) -> "Prompt":
        return altered(self, turns=(*self.turns[:-1], turn))

    def noting(self, gone: Iterable[Item], reason: str) -> "Prompt":
        """With the reason why these are no longer in it."""
        return altered(self, left_out={**self.left_out, **{item.seq: reason for item in gone if item.seq}})
