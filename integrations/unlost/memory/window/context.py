"""An assembled prompt, and its account of itself."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from unlost.memory.summaries.log import Log
from unlost.memory.tape.state import Anchor, Block, Eviction
from unlost.memory.window import display
from unlost.messages.content import Media
from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Section, Turn, size
from unlost.prompt.prompt import Prompt
from unlost.prompt.quotes import Quote
from unlost.prompt.rendering import layout_of, render
from unlost.prompt.turns import is_stand_in
from unlost.search.indexing import spoken
from unlost.tokens import TokenCounter

Fate = Literal["kept", "cut", "summarized", "recalled", "dropped"]

_REASONS = {
    "recalled": "matches the question",
    "earlier": "kept in view",
    "notes": "kept in view",
    "reminder": "bears on the question",
}


class Sources(NamedTuple):
    """What on the tape a prompt's sections were made from, and what assembly decided that they do not show."""

    inline_system: Message | None = None
    blocks: Mapping[str, Block] = {}
    shared: frozenset[str] = frozenset()
    """The labels of the blocks that come from the user's tape."""
    anchor: Anchor | None = None
    eviction: Eviction | None = None
    summaries: Log = ()
    earlier: Sequence[Quote] = ()
    """The eviction's quotes, shown or not."""
    start: int = 0
    evicted: bool = False
    cites: bool = False
    """Whether summaries and excerpts are given with their handles."""
    conversation: str = ""
    found: int = 0
    """How many passages recall found, shown or not."""
    found_seqs: Collection[int] = ()
    """This conversation's messages that those are from. A past prompt has only their number."""
    passages: Sequence[int] = ()
    """Which of the retriever's results each of the prompt's passages is."""


@dataclass(frozen=True)
class ContextPart:
    """One part of a prompt, or something that was left out of it."""

    region: str
    """system, blocks, handoff, summary, earlier, queue, recalled, reminder, notice, filler, question, tools, reserved
    or framing. A request that was sent may also have examples, passages, restated and app."""
    position: int | None
    """The index in `Context.messages` of the message that holds it. None if it is in none of them."""
    tokens: int
    fate: Fate
    origin: str
    reason: str = ""
    handle: int | None = None
    """The stored message that it comes from. `Conversation.read` takes it."""
    text: str = ""


class Context:
    """A prompt that fits its budget. Print it to see what it kept, cut and dropped."""

    def __init__(self, prompt: Prompt, sources: Sources) -> None:
        self._prompt = prompt
        self._sources = sources

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """OpenAI-style messages, ready to send. An incoming `query` is not among them: add it after them."""
        return [message.to_dict() for message in render(layout_of(self._prompt))]

    @property
    def query(self) -> str | None:
        """The incoming question, cut in the middle if it was too large for the budget."""
        return self._prompt.turns[-1].words if self._prompt.incoming else None

    @property
    def tokens(self) -> int:
        """An upper bound on the prompt's size, with its tools and incoming question."""
        return self._prompt.tokens

    @property
    def max_tokens(self) -> int:
        return self._prompt.limit or 0

    @cached_property
    def parts(self) -> list[ContextPart]:
        """Every part from head to tail, then whatever was left out. Their tokens add up to `tokens`."""
        parts = [*self._shown(), *self._outside()]
        if miscount := self._prompt.outside.get("filler"):  # A past prompt, counted by a tokenizer that is not at hand.
            index = max(range(len(parts)), key=lambda i: (parts[i].region == "filler", parts[i].tokens))
            parts[index] = replace(parts[index], tokens=parts[index].tokens + miscount)
        return parts

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON data, without any message's text."""
        memory = self._prompt.memory
        return {
            "conversation": memory and memory.conversation,
            "user": memory and memory.user,
            "tokens": self.tokens,
            "max_tokens": self.max_tokens,
            "evicted": self._sources.evicted,
            "parts": [{key: value for key, value in asdict(part).items() if key != "text"} for part in self.parts],
        }

    def __repr__(self) -> str:
        return f"<Context: {self._heading()}>"

    def __str__(self) -> str:
        return display.as_text(self._heading(), region_tokens(self._prompt), self.parts)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return display.as_html(self._heading(), region_tokens(self._prompt), self.parts, self.max_tokens)

    def _heading(self) -> str:
        return f"{display.counted(len(self.messages), 'message')}, {self.tokens} of {self.max_tokens} tokens"

    def _shown(self) -> Iterator[ContextPart]:
        prompt = self._prompt
        pieces = [(position, piece) for position, pieces in enumerate(layout_of(prompt)) for piece in pieces]
        for position, (region, part, turn) in pieces:
            if isinstance(part, Section):
                yield from self._section(part, position)
            elif turn and turn.user and part is turn.items[0] and turn.edits != UNEDITED:
                yield from _edited(turn, _region(part, turn is prompt.turns[-1]), position, prompt.counter)
            elif region == "queue":
                yield _message(part, _region(part, turn is prompt.turns[-1]), position)
            else:
                yield _message(part, region, position)

    def _section(self, section: Section, position: int) -> Iterator[ContextPart]:
        region, tokens = section.region, section.tokens
        if region == "summary":
            reason = "evicted for this prompt" if self._sources.evicted else "evicted earlier"
            yield ContextPart(region, position, tokens, "summarized", section.origin, reason, None, section.body)
        elif section.passages:
            for found in sorted(section.passages):
                share = min(tokens, self._prompt.counter.text(f"{found.line}\n"))
                origin = f"{found.role} message {found.seq} of {found.conversation or self._sources.conversation}"
                yield ContextPart(region, position, share, "recalled", origin, _REASONS[region], found.seq, found.text)
                tokens -= share
            yield ContextPart(region, position, tokens, "kept", "unlost", "delimiters and dates")
        else:
            yield ContextPart(region, position, tokens, "kept", section.origin, "", None, section.body)

    def _outside(self) -> Iterator[ContextPart]:
        prompt, anchor, start = self._prompt, self._sources.anchor, self._sources.start
        if prompt.incoming:
            asked = prompt.turns[-1]
            yield ContextPart("question", None, asked.tokens, "kept", "query", "sent by the caller", None, asked.words)
        for region in ("tools", "reserved"):
            if tokens := prompt.outside.get(region):
                yield ContextPart(region, None, tokens, "kept", "the caller")
        if framing := prompt.outside.get("framing"):
            yield ContextPart("framing", None, framing, "kept", "the chat template", "opens the reply")
        if anchor and anchor.after:
            reason = "before a reset" if anchor.reset else "before a handoff"
            yield ContextPart("queue", None, 0, "dropped", f"messages up to {anchor.after}", reason)
        if not prompt.summary and start > (anchor.after if anchor else 0):
            yield ContextPart("summary", None, 0, "dropped", f"messages up to {start}", "no summary of them is shown")
        for seq, reason in sorted(prompt.left_out.items()):
            yield ContextPart("queue", None, 0, "dropped", f"message {seq}", reason, seq)
        if (unrecalled := self._sources.found - len(prompt.recalled.passages if prompt.recalled else ())) > 0:
            yield ContextPart("recalled", None, 0, "dropped", display.counted(unrecalled, "more passage"), "no room")


def prompt_of(context: Context) -> Prompt:
    return context._prompt


def sources_of(context: Context) -> Sources:
    return context._sources


def region_tokens(prompt: Prompt) -> dict[str, int]:
    """The tokens of each region that has any. They add up to the prompt's."""
    parts = [("system", size(filter(None, [prompt.system]))), ("examples", size(prompt.examples))]
    parts += [(section.region, section.tokens) for section in prompt.leading]
    later = (*prompt.passages.at("middle"), *prompt.trailing)
    parts += [("queue", size(prompt.turns)), *((section.region, section.tokens) for section in later)]
    parts += [("app", one.item.tokens) for one in prompt.placed]
    for turn in (turn for turn in prompt.turns if not turn.stored):
        for item in turn.items:
            shares = {_region(item, turn is prompt.turns[-1]): item.tokens}
            if turn.user and item is turn.items[0] and turn.edits != UNEDITED:
                passages, words, restated = edit_tokens(turn, prompt.counter)
                shares = {"passages": passages, next(iter(shares)): words, "restated": restated}
            parts += [("queue", -item.tokens), *shares.items()]
    parts += [("filler", size(prompt.fillers)), *prompt.outside.items()]
    tokens: dict[str, int] = {}
    for region, count in parts:
        tokens[region] = tokens.get(region, 0) + count
    return {region: count for region, count in tokens.items() if count}


def edit_tokens(turn: Turn, counter: TokenCounter) -> tuple[int, int, int]:
    """How an edited user message divides into the app's text, the user's words and consolidation's text."""
    edits, total = turn.edits, turn.items[0].tokens
    restated = min(total, counter.text(edits.before + edits.after + edits.closing))
    if edits.question is None:
        return 0, total - restated, restated
    words = min(total - restated, counter.message(Message.of("user", _texts(turn)[1])))
    return total - restated - words, words, restated


def shown_text(message: Message) -> str:
    """A message's text and calls, and a mark for each attachment."""
    return "\n".join(filter(None, [spoken(message), *(f"[{p.kind}]" for p in message.parts if isinstance(p, Media))]))


def _region(item: CountedMessage, current: bool) -> str:
    if item.seq:
        return "queue"
    if is_stand_in(item):
        return "filler"
    return "question" if current and item.message.role == "user" else "app"


def _message(item: CountedMessage, region: str, position: int) -> ContextPart:
    origins = {"system": "instructions", "filler": "unlost"}
    origin = f"{item.message.role} message {item.seq}" if item.seq else origins.get(region, "the app")
    reason = (
        f"shortened from {item.whole.tokens} tokens" if item.trim else "keeps the prompt valid" * (region == "filler")
    )
    fate: Fate = "cut" if item.trim else "kept"
    return ContextPart(region, position, item.tokens, fate, origin, reason, item.seq or None, shown_text(item.message))


def _texts(turn: Turn) -> list[str]:
    text = turn.user.message.text if turn.user else ""
    spans = zip(turn.spans, turn.edits.cuts, strict=True)
    return [cut.apply(text[slice(*span)]) if cut else text[slice(*span)] for span, cut in spans]


def _edited(turn: Turn, region: str, position: int, counter: TokenCounter) -> Iterator[ContextPart]:
    """A user message's stretches in order. A region's tokens go to its first."""
    (first, words, last), edits, user = _texts(turn), turn.edits, turn.items[0]
    left = dict(zip(("passages", region, "restated"), edit_tokens(turn, counter), strict=True))
    for name, text, cut in (
        ("passages", first, edits.cuts[0]),
        ("restated", edits.before, None),
        (region, words, edits.cuts[1] or user.trim),
        ("restated", edits.after, None),
        ("passages", last, edits.cuts[2]),
        ("restated", edits.closing, None),
    ):
        own = name == region
        if text or own:
            origin = f"user message {user.seq}" if own and user.seq else "unlost" if name == "restated" else "the app"
            handle = user.seq if own and user.seq else None
            yield ContextPart(name, position, left.pop(name, 0), "cut" if cut else "kept", origin, "", handle, text)
