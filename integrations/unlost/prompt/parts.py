"""What a prompt is made of: counted messages, turns, and quoted sections."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple

from unlost.messages.message import Message, name_of
from unlost.prompt.quotes import Quote, dated, with_gaps
from unlost.support.values import value_class
from unlost.text.quoting import Tag, quote
from unlost.tokens import TokenCounter
from unlost.tokens.counter import cached_count
from unlost.tokens.cutting import Cut

Span = tuple[int, int]
"""The start and the end of a part of a text."""

# The three spans of a user message, as indexes into `Turn.spans` and `Edits.cuts`.
BEFORE, QUESTION, AFTER = range(3)


class Trim(NamedTuple):
    """How a message was shortened for a prompt."""

    whole: "CountedMessage"
    """The message before it was shortened."""
    text: Cut | None = None
    arguments: Cut | None = None
    """The cut of its tool calls' arguments."""
    without_media: bool = False
    without_reasoning: bool = False


class CountedMessage(NamedTuple):
    """A message with its token count, and its place in the stored conversation if it has one."""

    seq: int
    """Its number in the stored conversation, or 0 if it is not stored."""
    at: int
    """When it was stored, in microseconds since the epoch, or 0."""
    message: Message
    tokens: int
    key: str | None = None
    """The id that the framework gave it."""
    trim: Trim | None = None
    """How it was shortened, if it was. `message` and `tokens` are then those of the shortened message."""
    offset: int = 0
    """The time zone in which it was written, in seconds east of UTC."""
    is_handoff: bool = False
    """True for a handoff's state that is to be quoted like a message. Its `name` is the name of the phase."""

    @staticmethod
    def of(message: Message, counter: TokenCounter) -> "CountedMessage":
        """Counts a message that is not stored."""
        return CountedMessage(0, 0, message, cached_count(message, counter))

    @property
    def whole(self) -> "CountedMessage":
        """The message as it was before any cut."""
        return self.trim.whole if self.trim else self


class Edits(NamedTuple):
    """What is done to a user message on its way to the model. The message is sent in this order:

    attachments | the app's text | before | the question | after | the app's text | closing
    """

    question: Span | None = None
    """Where the user's own words stand, if the app has put text, such as passages, around them."""
    cuts: tuple[Cut | None, Cut | None, Cut | None] = (None, None, None)
    """The cuts of the app's text before the question, of the question, and of the app's text after it."""
    before: str = ""
    """Consolidation's text just before the question."""
    after: str = ""
    """Consolidation's text just after the question."""
    closing: str = ""
    """The pinned constraints, which are never cut."""
    attachments: tuple[Any, ...] = ()
    """The attachments of the earlier turns that this one replaces."""


UNEDITED = Edits()


@value_class()
class Turn:
    """A user message and all that follows it until the user speaks again."""

    user: CountedMessage | None
    """Only the first turn of a history may have none."""
    rest: tuple[CountedMessage, ...] = ()
    """The replies and tool results that follow it."""
    edits: Edits = UNEDITED
    edited: CountedMessage | None = None
    """`user` with the edits made, if they change it. `with_edits` sets it."""
    derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """A cache of what has been worked out from this turn, since a finished turn stands in many prompts."""
    items: tuple[CountedMessage, ...] = field(init=False, compare=False, repr=False)
    """All its messages, as they are sent."""
    tokens: int = field(init=False, compare=False)
    ends_in_result: bool = field(init=False, compare=False, repr=False)
    """Whether its last message is a tool's result."""
    has_provider_blocks: bool = field(init=False, compare=False, repr=False)
    """Whether a reply in it holds a provider's own blocks, such as reasoning or citations."""
    stored: bool = field(init=False, compare=False, repr=False)
    """Whether all of it is stored just as it is sent."""

    def __post_init__(self) -> None:
        first = self.edited or self.user
        items = (first, *self.rest) if first else self.rest
        has_blocks = any(item.message.role == "assistant" and not item.message.is_plain for item in self.rest)
        vars(self).update(  # The class is frozen, so plain assignment would raise.
            items=items,
            tokens=total_tokens(items),
            ends_in_result=bool(items) and items[-1].message.role == "tool",
            has_provider_blocks=has_blocks,
            stored=self.edits is UNEDITED and all(item.seq and not item.trim for item in items),
        )

    @property
    def spans(self) -> tuple[Span, Span, Span]:
        """Where the app's text before the question, the question, and the app's text after it stand in the message.

        The white space between them belongs to none of the three.
        """
        text = self.user.message.text if self.user else ""
        start, end = self.edits.question or (0, len(text))
        before = (0, len(text[:start].rstrip()))
        after = (len(text) - len(text[end:].lstrip()), len(text))
        return before, (start, end), after

    @property
    def words(self) -> str:
        """What the user wrote, without the app's text around it."""
        text = self.user.message.text if self.user else ""
        if self.edits.question is None:
            return text
        start, end = self.edits.question
        return text[start:end]

    @property
    def speaker(self) -> str:
        """The `name` of the user message, or "" if it has none."""
        return name_of(self.user.message) if self.user else ""

    @property
    def steps(self) -> list[list[CountedMessage]]:
        """`rest` in groups, each of which is an assistant message with its tools' results."""
        steps: list[list[CountedMessage]] = []
        for item in self.rest:
            if item.message.role == "assistant" or not steps:
                steps.append([])
            steps[-1].append(item)
        return steps

    def with_edits(self, counter: TokenCounter, **changes: Any) -> "Turn":
        """Returns the turn with these fields of its Edits changed, and with all its edits made and counted."""
        if self.user is None:
            return self
        edits = self.edits._replace(**changes) if changes else self.edits
        turn = replace(self, edits=edits, edited=None)
        message = _edited(self.user.message, edits, turn.spans)
        if message is self.user.message:
            return turn
        return replace(turn, edited=self.user._replace(message=message, tokens=counter.message(message)))


@value_class()
class Section:
    """Text that unlost quotes between tags before a user's words, such as a summary or recalled messages."""

    region: str
    """Its name in a prompt's record and in reports."""
    tag: Tag
    heading: str
    body: str
    tokens: int = 0
    """Its size, including the framing of a message. `counted` sets it."""
    origin: str = "unlost"
    passages: tuple[Quote, ...] = ()
    """The quotes that the body lists, best first."""
    derived: dict[object, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """A cache of what has been worked out from this section, since a summary stands in many prompts."""

    @property
    def text(self) -> str:
        """The heading and the body between the tags."""
        return quote(self.tag, f"{self.heading}\n{self.body}" if self.heading else self.body)

    @property
    def message(self) -> Message:
        """The section as a user message of its own."""
        if Message not in self.derived:
            self.derived[Message] = Message.of("user", self.text)
        message: Message = self.derived[Message]
        return message

    def counted(self, measure: Callable[[str], int], framing: int) -> "Section":
        """Returns the section with its `tokens` set. `measure` counts a text."""
        tokens = framing + measure(self.text)
        return Section(self.region, self.tag, self.heading, self.body, tokens, self.origin, self.passages)

    def listing(self, passages: Sequence[Quote]) -> "Section":
        """Returns the section with these quotes, oldest first, as its body. It has to be counted again."""
        in_order = sorted(passages)
        if self.region == "summary":
            body = "\n".join(quote.line for quote in in_order)
        elif self.region == "recalled":
            body = dated(with_gaps(in_order))
        else:
            body = dated((quote.local, quote.line) for quote in in_order)
        return Section(self.region, self.tag, self.heading, body, self.tokens, self.origin, tuple(passages))


def total_tokens(parts: Iterable[CountedMessage | Turn | Section]) -> int:
    return sum([part.tokens for part in parts])


def _edited(message: Message, edits: Edits, spans: tuple[Span, Span, Span]) -> Message:
    """Makes the edits to a user message. It works from the end back, so that the earlier spans stay in place."""
    text = message.text
    for span in (AFTER, QUESTION, BEFORE):
        start, end = spans[span]
        if span == QUESTION:
            message = message.spliced(end, end, edits.after)
        if cut := edits.cuts[span]:
            message = message.spliced(start, end, cut.apply(text[start:end]))
        if span == QUESTION:
            message = message.spliced(start, start, edits.before)
    message = message.suffixed(edits.closing)
    if edits.attachments:
        message = Message.parse({"role": "user", "content": list(edits.attachments)}).merged(message)
    return message
