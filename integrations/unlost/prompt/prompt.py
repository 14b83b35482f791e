"""`Prompt`: a request as typed parts. It is assembled, consolidated and fitted in this form, and then rendered."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Literal, NamedTuple

from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section, Turn, total_tokens
from unlost.prompt.passages import NO_PASSAGES, Passages
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, is_stand_in
from unlost.support.values import value_class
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
    """What to do where the roles of a history do not alternate. The values are part of the storage format."""

    AS_GIVEN = "as given"
    """Change nothing, since the app would have sent the same messages."""
    AS_WRITTEN = "as written"
    """Merge questions that separate calls stored, since only memory has put them side by side."""
    ALTERNATING = "alternating"
    """Merge all neighbours of one role, and put filler messages in the gaps."""


class PlacedMessage(NamedTuple):
    """A message of the app's that belongs to no turn and is never dropped, such as a second system message."""

    item: CountedMessage
    turns_back: int | None
    """The turn that it stands in, where 0 is the last turn. None means just after the first system message."""
    offset: int = 0
    """How many of that turn's messages come before it."""


@value_class(slots=True)
class MemoryInfo:
    """What the later steps of a build need to know of the conversation that a prompt was assembled from."""

    conversation: str
    user: str | None
    turn: int
    """How many user turns there have been since the last anchor, counting the current one."""
    hint: str
    """The words in a cut's marker that tell the model how to read the whole message. They hold `{handle}`."""
    instructions: tuple[Message, ...] = ()
    """Memory's own part of the system text."""
    adds_system_text: bool = False
    """Whether the instructions hold text that the app has not sent as a system message."""
    caches: bool = True
    """Whether to add cache breakpoints."""
    first_reply: Message | None = None
    """The running turn's first reply, if it has been evicted."""
    related: Related | None = None
    """Memory's embedder, as a judge of whether a turn has changed the subject."""


@value_class()
class Prompt:
    """The parts of a request. They are sent in this order:

    system | examples | head | summary | earlier | finished turns | recalled | tail | current turn
    """

    counter: TokenCounter
    system: CountedMessage | None = None
    examples: tuple[Turn, ...] = ()
    """A template's few-shot examples."""
    head: tuple[Section, ...] = ()
    """Memory's blocks, and its other sections that never give way."""
    summary: Section | None = None
    earlier: Section | None = None
    """Quotes of the user's earlier words, and of an agent's earlier steps, from turns that have left the prompt."""
    turns: tuple[Turn, ...] = ()
    """The history, oldest first. The last turn is the current one."""
    recalled: Section | None = None
    """Older messages that a search found for the question."""
    tail: tuple[Section, ...] = ()
    """Memory's notices to the model."""
    passages: Passages = NO_PASSAGES
    """The retrieved passages that memory places itself: before `head`, in the history, or before `tail`."""
    placed: tuple[PlacedMessage, ...] = ()
    incoming: bool = False
    """Whether the last turn is a question that the caller has yet to add. It then has room, but is not rendered."""
    outside: Mapping[str, int] = field(default_factory=dict)
    """The tokens that are in no message, under the names "tools", "reserved" and "framing"."""
    limit: int | None = None
    """The most tokens that the request may have, or None if there is no limit."""
    role_order: RoleOrder = RoleOrder.ALTERNATING
    memory: MemoryInfo | None = None
    left_out: Mapping[int, str] = field(default_factory=dict)
    """The reason why each stored message that might have been in the prompt is not, by its `seq`."""

    @property
    def leading(self) -> tuple[Section, ...]:
        """The sections that stand before the first turn."""
        return (*self.passages.at("head"), *self.head, *filter(None, (self.summary, self.earlier)))

    @property
    def trailing(self) -> tuple[Section, ...]:
        """The sections that stand just before the question."""
        return (*filter(None, [self.recalled]), *self.passages.at("tail"), *self.tail)

    @property
    def sections(self) -> tuple[Section, ...]:
        return (*self.leading, *self.passages.at("middle"), *self.trailing)

    @property
    def shown(self) -> tuple[Turn, ...]:
        """The turns that are rendered, which are all but an incoming question."""
        return self.turns[:-1] if self.incoming else self.turns

    @property
    def tokens(self) -> int:
        """An upper bound on the request's size. It is counted once."""
        known: dict[str, int] = vars(self)  # Before Python 3.12, a cached_property holds one lock for all instances.
        if "_tokens" not in known:
            known["_tokens"] = self._count()
        return known["_tokens"]

    @property
    def excess(self) -> int:
        """How many tokens the prompt is over its limit. It is 0 or less if the prompt fits."""
        return 0 if self.limit is None else self.tokens - self.limit

    @property
    def fillers(self) -> list[CountedMessage]:
        """The short messages that rendering adds so that the roles alternate."""
        after_results = [self.no_reply_filler for _ in self.interrupted]
        return [filler for filler in (self.opening_filler, *after_results, self.closing_filler) if filler]

    @property
    def opening_filler(self) -> CountedMessage | None:
        """The user message to put first, if the roles must alternate and the assistant would speak first."""
        turns = self.examples or self.shown
        if self.role_order is not RoleOrder.ALTERNATING or not turns or turns[0].user:
            return None
        if self.leading and not self.examples:  # The leading sections are a user message already.
            return None
        return CountedMessage.of(Message.of("user", NO_QUESTION), self.counter)

    @property
    def closing_filler(self) -> CountedMessage | None:
        """The assistant message to put last, if the incoming question would otherwise not follow an answer."""
        if not self.incoming:
            return None
        if len(self.turns) == 1:
            return CountedMessage.of(Message.of("assistant", ACKNOWLEDGED), self.counter) if self.sections else None
        last = self.turns[-2].items[-1]
        is_unanswered = last.message.role == "user" and self.role_order is not RoleOrder.AS_GIVEN
        return self.no_reply_filler if is_unanswered or self._needs_reply(last) else None

    @property
    def no_reply_filler(self) -> CountedMessage:
        return CountedMessage.of(Message.of("assistant", NO_REPLY), self.counter)

    @property
    def interrupted(self) -> list[int]:
        """The indexes of the finished turns that end in a tool's result, and need `no_reply_filler` after it."""
        finished = enumerate(self.shown[:-1])
        return [index for index, turn in finished if turn.ends_in_result and self._needs_reply(turn.items[-1])]

    def with_current(self, turn: Turn) -> "Prompt":
        """Returns the prompt with this turn in place of its last one."""
        return replace(self, turns=(*self.turns[:-1], turn))

    def with_left_out(self, gone: Iterable[CountedMessage], reason: str) -> "Prompt":
        """Returns the prompt with a note of why these messages are no longer in it."""
        reasons = {item.seq: reason for item in gone if item.seq}
        return replace(self, left_out={**self.left_out, **reasons})

    def _count(self) -> int:
        system = self.system.tokens if self.system else 0
        sections = total_tokens(self.sections)
        turns = total_tokens(self.examples) + total_tokens(self.turns)
        placed = total_tokens(one.item for one in self.placed)
        return sum(self.outside.values()) + system + sections + turns + placed + total_tokens(self.fillers)

    def _needs_reply(self, last: CountedMessage) -> bool:
        """Says whether a user turn may not follow this message. Mistral refuses one right after a tool's result."""
        if self.role_order is RoleOrder.ALTERNATING:
            return last.message.role == "tool"
        return is_stand_in(last)  # unlost added this result itself, so it must not make the request invalid.
