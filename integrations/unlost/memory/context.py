"""An assembled prompt, and its account of itself."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from unlost.memory import display, wording
from unlost.memory.fitting import cost
from unlost.memory.layout import Layout, Piece, pieces
from unlost.memory.options import Options
from unlost.messages import Media, Message
from unlost.search.indexing import spoken

Fate = Literal["kept", "cut", "summarized", "recalled", "dropped"]


class Facts(NamedTuple):
    """What was decided in assembling a prompt that its layout does not show."""

    limit: int
    tokens: int
    tools: int
    reserved: int
    start: int
    evicted: bool
    left_out: Mapping[int, str]
    unrecalled: int
    regions: Mapping[str, int] | None = None
    """For a replayed prompt, each region's tokens as they were counted at the time."""


@dataclass(frozen=True)
class ContextPart:
    """One part of a prompt, or something that was left out of it."""

    region: str
    """system, blocks, handoff, summary, queue, recalled, notice, filler, question, tools, reserved or framing."""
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

    def __init__(self, typed: Sequence[Message], layout: Layout, facts: Facts, options: Options) -> None:
        self._typed = typed
        self._layout = layout
        self._facts = facts
        self._options = options

    @cached_property
    def messages(self) -> list[dict[str, Any]]:
        """OpenAI-style messages, ready to send. An incoming `query` is not among them: add it after them."""
        return [message.to_dict() for message in self._typed]

    @property
    def query(self) -> str | None:
        """The incoming question, cut in the middle if it was too large for the budget."""
        return self._layout.query

    @property
    def tokens(self) -> int:
        """An upper bound on the prompt's size, with its tools and incoming question."""
        return self._facts.tokens

    @property
    def max_tokens(self) -> int:
        return self._facts.limit

    @cached_property
    def parts(self) -> list[ContextPart]:
        """Every part from head to tail, then whatever was left out. Their tokens add up to `tokens`."""
        return [*self._shown(), *self._outside()]

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON data, without any message's text."""
        parts = [{key: value for key, value in asdict(part).items() if key != "text"} for part in self.parts]
        return {"tokens": self.tokens, "max_tokens": self.max_tokens, "evicted": self._facts.evicted, "parts": parts}

    def __repr__(self) -> str:
        return f"<Context: {self._heading()}>"

    def __str__(self) -> str:
        return display.as_text(self._heading(), self._regions, self.parts)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return display.as_html(self._heading(), self._regions, self.parts, self.max_tokens)

    def _heading(self) -> str:
        return f"{display.counted(len(self._typed), 'message')}, {self.tokens} of {self.max_tokens} tokens"

    @cached_property
    def _regions(self) -> Mapping[str, int]:
        return self._facts.regions or region_tokens(self._layout, self._facts, self._options)

    def _shown(self) -> Iterator[ContextPart]:
        position, role, laid_out = -1, "", pieces(self._layout)
        # A replayed prompt may have had another tokenizer, so a region's last piece takes what is left of its total.
        left = dict(self._regions)
        left["filler"] = left.get("filler", 0) - sum(item.tokens for item in self._layout.items if not item.seq)
        last = {piece.region: piece for piece in laid_out}
        for piece in laid_out:
            position += piece.message.role != role or role == "tool"
            role = piece.message.role
            if piece.item:
                tokens = piece.item.tokens
            else:
                rest = left.get(piece.region, 0)
                tokens = rest if piece is last[piece.region] else min(rest, cost(piece.message, self._options))
                left[piece.region] = rest - tokens
            yield from self._describe(piece, position, tokens)

    def _describe(self, piece: Piece, position: int, tokens: int) -> Iterator[ContextPart]:
        layout, (region, message, item) = self._layout, piece
        text = shown_text(message)
        if item and item.seq:
            reason = f"shortened from {item.trim.full_tokens} tokens" if item.trim else ""
            origin = f"{message.role} message {item.seq}"
            yield ContextPart(region, position, tokens, "cut" if item.trim else "kept", origin, reason, item.seq, text)
        elif item or region == "filler":
            yield ContextPart("filler", position, tokens, "kept", "unlost", "keeps the prompt valid", None, text)
        elif region == "recalled":
            for found in sorted(layout.recalled):
                share = min(tokens, self._options.measure(f"{found.line}\n"))
                origin = f"{found.role} message {found.seq} of {found.conversation}"
                yield ContextPart(
                    region, position, share, "recalled", origin, "matches the question", found.seq, found.text
                )
                tokens -= share
            yield ContextPart(region, position, tokens, "kept", "unlost", "delimiters and dates")
        elif region == "summary" and layout.summary:
            reason = "evicted for this prompt" if self._facts.evicted else "evicted earlier"
            reason += "; extractive until the summarizer recovers" * (layout.summary.base is not None)
            reason += "; shortened to fit" * (layout.summary_cut is not None)
            fate: Fate = "cut" if layout.summary_cut else "summarized"
            shown = layout.summary_cut.apply(layout.summary.text) if layout.summary_cut else layout.summary.text
            yield ContextPart(
                region, position, tokens, fate, f"messages up to {layout.summary.through}", reason, None, shown
            )
        else:
            origins = {
                "blocks": ", ".join(layout.blocks),
                "handoff": layout.anchor and layout.anchor.name,
                "system": "instructions",
            }
            texts = {
                "blocks": "\n".join(f"[{label}] {block.value}" for label, block in layout.blocks.items()),
                "handoff": layout.anchor.state if layout.anchor else "",
                "system": layout.system.text if layout.system else "",
                "notice": wording.PRESSURE,
            }
            origin = origins.get(region) or "unlost"
            yield ContextPart(region, position, tokens, "kept", origin, "", None, texts.get(region, text))

    def _outside(self) -> Iterator[ContextPart]:
        layout, facts = self._layout, self._facts
        if layout.query is not None:
            tokens = self._regions.get("question", 0)
            yield ContextPart("question", None, tokens, "kept", "query", "sent by the caller", None, layout.query)
        for region, tokens in (("tools", facts.tools), ("reserved", facts.reserved)):
            if tokens:
                yield ContextPart(region, None, tokens, "kept", "the caller")
        if framing := self._regions.get("framing"):
            yield ContextPart("framing", None, framing, "kept", "the chat template", "opens the reply")
        if layout.anchor and layout.anchor.after:
            reason = "before a reset" if layout.anchor.reset else "before a handoff"
            yield ContextPart("queue", None, 0, "dropped", f"messages up to {layout.anchor.after}", reason)
        if not (layout.summary and layout.summary.text) and facts.start > (layout.anchor.after if layout.anchor else 0):
            yield ContextPart("summary", None, 0, "dropped", f"messages up to {facts.start}", "no room")
        for seq, reason in sorted(facts.left_out.items()):
            yield ContextPart("queue", None, 0, "dropped", f"message {seq}", reason, seq)
        if facts.unrecalled:
            origin = display.counted(facts.unrecalled, "more passage")
            yield ContextPart("recalled", None, 0, "dropped", origin, "no room")


def typed_messages(context: Context) -> Sequence[Message]:
    """For adapters: the prompt with each framework's own fields. The messages are shared, so do not change them."""
    return context._typed


def anatomy(context: Context) -> tuple[Layout, Facts]:
    return context._layout, context._facts


def region_tokens(layout: Layout, facts: Facts, options: Options) -> dict[str, int]:
    """The tokens of each region that has any. They add up to the prompt's."""
    tokens: dict[str, int] = {}
    for region, message, item in pieces(layout):
        name = "filler" if item and not item.seq else region
        tokens[name] = tokens.get(name, 0) + (item.tokens if item else cost(message, options))
    if layout.query is not None:
        tokens["question"] = options.counter.message(Message.of("user", layout.query))
    tokens.update(tools=facts.tools, reserved=facts.reserved)
    tokens["framing"] = facts.tokens - sum(tokens.values())
    return {region: count for region, count in tokens.items() if count}


def shown_text(message: Message) -> str:
    """A message's text and calls, and a mark for each attachment."""
    return "\n".join(filter(None, [spoken(message), *(f"[{p.kind}]" for p in message.parts if isinstance(p, Media))]))
