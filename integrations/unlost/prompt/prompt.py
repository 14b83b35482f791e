"""The one value that a prompt is, from assembly to the wire."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal, NamedTuple

from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section, Turn, total_tokens
from unlost.prompt.passages import NO_PASSAGES, Passages
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, is_stand_in
from unlost.tasks.tracking import Related
from unlost.tokens import TokenCounter


@dataclass(frozen=True, slots=True)
class Change:
    """One thing that was done to a prompt. It holds no message text."""

    action: Literal["restated", "rewritten", "pinned", "dropped", "cut"]
    part: str
    tokens: int
    """How many tokens were added or, if dropped or cut, removed."""

    def __str__(self) -> str:
        return f"{self.action} {self.part} ({self.tokens} tokens)"


class RoleOrder(Enum):
    """What is done where the roles of a history do not alternate. The values are part of the storage format."""

    AS_GIVEN = "as given"
    """Nothing, since the app would have sent it so."""
    AS_WRITTEN = "as written"
    """Questions that separate calls stored are merged, since only memory has put them side by side."""
    ALTERNATING = "alternating"
    """Neighbours of one role are merged, and filler turns stand in the gaps."""


class PlacedMessage(NamedTuple):
    """A message of the app's that belongs to no turn and is never dropped, such as a second system message."""

    item: CountedMessage
    turns_back: int | None
    """The turn that it stands in, where 0 is the last. None is just after the first system message."""
    offset: int = 0
    """How many of that turn's messages come before it."""


@dataclass(frozen=True, slots=True)
class MemoryInfo:
    """What the later steps of a build need to know of the conversation that a prompt was assembled from."""

    conversation: str
    user: str | None
    turn: int
    """How many user turns there have been since the last anchor, counting the current one."""
    hint: str
    """What the marker of a cut says of the whole message, with `{handle}`."""
    instructions: tuple[Message, ...] = ()
    """Memory's own part of the system text."""
    adds_system_text: bool = False
    """Whether any of that is text which the app has not sent as a system message."""
    caches: bool = True
    """Whether to add cache breakpoints."""
    first_reply: Message | None = None
    """The running turn's first reply, if it has been evicted."""
    related: Related | None = None
    """Memory's embedder, as a judge of whether a turn has changed the subject."""


@dataclass(frozen=True)
class Prompt:
    """From head to tail. The last turn is the current one, and `recalled` and `tail` stand just before its words."""

    counter: TokenCounter
    system: CountedMessage | None = None
    examples: tuple[Turn, ...] = ()
    head: tuple[Section, ...] = ()
    """These never give way."""
    summary: Section | None = None
    earlier: Section | None = None
    """The user's earlier words, and an agent's earlier steps."""
    turns: tuple[Turn, ...] = ()
    recalled: Section | None = None
    tail: tuple[Section, ...] = ()
    passages: Passages = NO_PASSAGES
    """Those that memory places itself. They stand among the leading and the trailing sections, or in the history."""
    placed: tuple[PlacedMessage, ...] = ()
    incoming: bool = False
    """The last turn is a question that the caller has yet to add, so it has room but is not rendered."""
    outside: Mapping[str, int] = field(default_factory=dict)
    """The tokens that are in no message: tools, reserved and framing."""
    limit: int | None = None
    role_order: RoleOrder = RoleOrder.ALTERNATING
    memory: MemoryInfo | None = None
    left_out: Mapping[int, str] = field(default_factory=dict)
    """Why each stored message that might have been here is not."""

    @property
    def leading(self) -> tuple[Section, ...]:
        return (*self.passages.at("head"), *self.head, *filter(None, (self.summary, self.earlier)))

    @property
    def trailing(self) -> tuple[Section, ...]:
        return (*filter(None, [self.recalled]), *self.passages.at("tail"), *self.tail)

    @property
    def sections(self) -> tuple[Section, ...]:
        return (*self.leading, *self.passages.at("middle"), *self.trailing)

    @property
    def shown(self) -> tuple[Turn, ...]:
        return self.turns[:-1] if self.incoming else self.turns

    @property
    def opening(self) -> CountedMessage | None:
        """A filler, where the assistant would speak first."""
        if self.role_order is not RoleOrder.ALTERNATING:
            return None
        first = self.examples[:1] or self.shown[:1]
        if not first or first[0].user or (self.leading and not self.examples):
            return None
        return CountedMessage.of(Message.of("user", NO_QUESTION), self.counter)

    @property
    def closing(self) -> CountedMessage | None:
        """A filler, where the incoming question would not follow an answer."""
        if not self.incoming:
            return None
        if len(self.turns) == 1:
            return CountedMessage.of(Message.of("assistant", ACKNOWLEDGED), self.counter) if self.sections else None
        last = self.turns[-2].items[-1]
        if last.message.role == "user" and self.role_order is not RoleOrder.AS_GIVEN:
            return self.bridge
        return self.bridge if self._needs_bridge(last) else None

    @property
    def interrupted(self) -> list[int]:
        """The indexes of the earlier turns that `bridge` follows."""
        earlier = enumerate(self.shown[:-1])
        return [index for index, turn in earlier if turn.ends_in_result and self._needs_bridge(turn.items[-1])]

    @property
    def bridge(self) -> CountedMessage:
        return CountedMessage.of(Message.of("assistant", NO_REPLY), self.counter)

    @property
    def fillers(self) -> list[CountedMessage]:
        bridges = [self.bridge for _ in self.interrupted]
        return [filler for filler in (self.opening, *bridges, self.closing) if filler]

    @property
    def tokens(self) -> int:
        """An upper bound on the request's size."""
        known: dict[str, int] = vars(self)  # Before Python 3.12 a cached_property holds a lock for all instances.
        if "_tokens" not in known:
            known["_tokens"] = self._count()
        return known["_tokens"]

    def _count(self) -> int:
        system = self.system.tokens if self.system else 0
        sections = total_tokens(self.sections)
        turns = total_tokens(self.examples) + total_tokens(self.turns)
        placed = total_tokens(one.item for one in self.placed)
        return sum(self.outside.values()) + system + sections + turns + placed + total_tokens(self.fillers)

    @property
    def excess(self) -> int:
        return 0 if self.limit is None else self.tokens - self.limit

    def with_current(self, turn: Turn) -> "Prompt":
        return replace(self, turns=(*self.turns[:-1], turn))

    def with_left_out(self, gone: Iterable[CountedMessage], reason: str) -> "Prompt":
        """With the reason why these are no longer in it."""
        return replace(self, left_out={**self.left_out, **{item.seq: reason for item in gone if item.seq}})

    def _needs_bridge(self, last: CountedMessage) -> bool:
        """Mistral refuses a user turn right after a tool's result."""
        if self.role_order is RoleOrder.ALTERNATING:
            return last.message.role == "tool"
        return is_stand_in(last)
