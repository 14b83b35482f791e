"""What a prompt is made of: counted messages, turns, and quoted sections."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from unlost.messages.message import Message, name_of
from unlost.prompt.quotes import Quote, dated, with_gaps
from unlost.text.quoting import Tag, quote
from unlost.tokens import TokenCounter
from unlost.tokens.counter import cached_count
from unlost.tokens.cutting import Cut

Span = tuple[int, int]


class Trim(NamedTuple):
    """How a message was shortened for a prompt."""

    whole: "CountedMessage"
    text: Cut | None = None
    arguments: Cut | None = None
    without_media: bool = False
    without_reasoning: bool = False


class CountedMessage(NamedTuple):
    """A message with its count. One that is not on a tape has seq 0."""

    seq: int
    at: int
    message: Message
    tokens: int
    key: str | None = None
    """The framework's id of it."""
    trim: Trim | None = None
    """If set, `message` and `tokens` are those of the shortened message."""
    offset: int = 0
    """The seconds east of UTC at which it was written."""
    is_handoff: bool = False
    """True for a handoff's state that is to be quoted like a message. Its `name` is the phase's."""

    @staticmethod
    def of(message: Message, counter: TokenCounter) -> "CountedMessage":
        return CountedMessage(0, 0, message, cached_count(message, counter))

    @property
    def whole(self) -> "CountedMessage":
        return self.trim.whole if self.trim else self


class Edits(NamedTuple):
    """What is known of a user message, and what is done to it on its way out."""

    question: Span | None = None
    """Where the user's own words stand, if the app has put text, such as passages, around them."""
    cuts: tuple[Cut | None, Cut | None, Cut | None] = (None, None, None)
    """Of the text before the question, of the question, and of the text after it."""
    before: str = ""
    after: str = ""
    """Consolidation's text on either side of the question."""
    closing: str = ""
    """The last paragraph, which is never cut."""
    attachments: tuple[Any, ...] = ()
    """Those of earlier turns that this one replaces."""


UNEDITED = Edits()


@dataclass(frozen=True)
class Turn:
    """A user message and all that follows it until the user speaks again. Only a first turn may lack the user's."""

    user: CountedMessage | None
    rest: tuple[CountedMessage, ...] = ()
    edits: Edits = UNEDITED
    edited: CountedMessage | None = None
    """`user` with the edits made. `with_edits` sets it."""
    derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What has been worked out from this turn. A finished one stands in many prompts."""
    items: tuple[CountedMessage, ...] = field(init=False, compare=False, repr=False)
    """As they are sent."""
    tokens: int = field(init=False, compare=False)
    ends_in_result: bool = field(init=False, compare=False, repr=False)
    rich: bool = field(init=False, compare=False, repr=False)
    """Whether a reply in it holds any of a provider's own blocks."""
    stored: bool = field(init=False, compare=False, repr=False)
    """Whether all of it is on a tape just as it is sent."""

    def __post_init__(self) -> None:
        first = self.edited or self.user
        items = (first, *self.rest) if first else self.rest
        rich = any(item.message.role == "assistant" and not item.message.is_plain for item in self.rest)
        stored = self.edits is UNEDITED and all(item.seq and not item.trim for item in items)
        ends_in_result = bool(items) and items[-1].message.role == "tool"
        vars(self).update(
            items=items, tokens=total_tokens(items), ends_in_result=ends_in_result, rich=rich, stored=stored
        )

    @property
    def spans(self) -> tuple[Span, Span, Span]:
        """The app's text before the question, the question and the app's text after it, without the space between."""
        text = self.user.message.text if self.user else ""
        start, end = self.edits.question or (0, len(text))
        return (0, len(text[:start].rstrip())), (start, end), (len(text) - len(text[end:].lstrip()), len(text))

    @property
    def words(self) -> str:
        """What the user wrote."""
        text = self.user.message.text if self.user else ""
        return text[slice(*self.edits.question)] if self.edits.question else text

    @property
    def speaker(self) -> str:
        return name_of(self.user.message) if self.user else ""

    @property
    def steps(self) -> list[list[CountedMessage]]:
        """What follows the question, as assistant messages each with its results."""
        steps: list[list[CountedMessage]] = []
        for item in self.rest:
            if item.message.role == "assistant" or not steps:
                steps.append([])
            steps[-1].append(item)
        return steps

    def with_edits(self, counter: TokenCounter, **changes: Any) -> "Turn":
        if self.user is None:
            return self
        edits = self.edits._replace(**changes) if changes else self.edits
        turn = replace(self, edits=edits, edited=None)
        message, text = self.user.message, self.user.message.text
        for index, (start, end) in reversed(list(enumerate(turn.spans))):
            message = message.spliced(end, end, edits.after) if index == 1 else message
            if cut := edits.cuts[index]:
                message = message.spliced(start, end, cut.apply(text[start:end]))
            message = message.spliced(start, start, edits.before) if index == 1 else message
        message = message.suffixed(edits.closing)
        if edits.attachments:
            message = Message.parse({"role": "user", "content": list(edits.attachments)}).merged(message)
        if message is self.user.message:
            return turn
        return replace(turn, edited=self.user._replace(message=message, tokens=counter.message(message)))


@dataclass(frozen=True)
class Section:
    """Quoted text that stands before a user's words."""

    region: str
    tag: Tag
    heading: str
    body: str
    tokens: int = 0
    """With the framing of a message. `counted` sets it."""
    origin: str = "unlost"
    passages: tuple[Quote, ...] = ()
    """What the body lists, best first."""
    derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """What has been worked out from this section. The summary's stands in many prompts."""

    @property
    def text(self) -> str:
        return quote(self.tag, f"{self.heading}\n{self.body}" if self.heading else self.body)

    @property
    def message(self) -> Message:
        if Message not in self.derived:
            self.derived[Message] = Message.of("user", self.text)
        message: Message = self.derived[Message]
        return message

    def counted(self, measure: Callable[[str], int], framing: int) -> "Section":
        return replace(self, tokens=framing + measure(self.text))

    def listing(self, passages: Sequence[Quote]) -> "Section":
        """With these quotes, oldest first, as its body."""
        in_order = sorted(passages)
        if self.region == "summary":
            body = "\n".join(quote.line for quote in in_order)
        elif self.region == "recalled":
            body = dated(with_gaps(in_order))
        else:
            body = dated((quote.local, quote.line) for quote in in_order)
        return replace(self, passages=tuple(passages), body=body)


def total_tokens(parts: Iterable[CountedMessage | Turn | Section]) -> int:
    return sum([part.tokens for part in parts])
