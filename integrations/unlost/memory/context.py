"""An assembled prompt, and its account of itself."""

import html
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from unlost.memory.fitting import cost
from unlost.memory.layout import Layout, Piece, pieces
from unlost.memory.options import Options
from unlost.messages import Message
from unlost.search.indexing import spoken

Fate = Literal["kept", "cut", "summarized", "recalled", "dropped"]

_PREVIEW = 48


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


@dataclass(frozen=True)
class ContextPart:
    """One part of a prompt, or something that was left out of it."""

    region: str
    """system, blocks, handoff, summary, queue, recalled, notice, filler, question, tools or reserved."""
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
        """Every part from head to tail, then whatever was left out."""
        return [*self._shown(), *self._outside()]

    def to_dict(self) -> dict[str, Any]:
        """The explanation as JSON data, without any message's text."""
        parts = [{key: value for key, value in asdict(part).items() if key != "text"} for part in self.parts]
        return {"tokens": self.tokens, "max_tokens": self.max_tokens, "evicted": self._facts.evicted, "parts": parts}

    def __repr__(self) -> str:
        return f"<Context: {self._heading()}>"

    def __str__(self) -> str:
        rows = self._rows()
        widths = [max(len(row[column]) for row in rows) for column in range(len(rows[0]) - 1)]
        lines = (
            "  ".join([*(cell.ljust(width) for cell, width in zip(row, widths, strict=False)), row[-1]]) for row in rows
        )
        return "\n".join([self._heading(), *(line.rstrip() for line in lines)])

    def _repr_html_(self) -> str:
        def row(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(f'<{tag} style="text-align:left">{html.escape(c)}</{tag}>' for c in cells) + "</tr>"

        head, *rows = self._rows()
        return (
            f"<table><caption>{self._heading()}</caption>{row('th', head)}{''.join(row('td', r) for r in rows)}</table>"
        )

    def _heading(self) -> str:
        return f"{len(self._typed)} messages, {self.tokens} of {self.max_tokens} tokens"

    def _rows(self) -> list[tuple[str, ...]]:
        rows: list[tuple[str, ...]] = [("#", "region", "tokens", "fate", "origin", "text or reason")]
        for part in self.parts:
            position = "-" if part.position is None else str(part.position)
            note = " ".join(filter(None, (preview(part.text), part.reason and f"({part.reason})")))
            rows.append((position, part.region, str(part.tokens), part.fate, preview(part.origin), note))
        return rows

    def _shown(self) -> Iterator[ContextPart]:
        position, role = -1, ""
        for piece in pieces(self._layout):
            position += piece.message.role != role or role == "tool"
            role = piece.message.role
            yield from self._describe(piece, position)

    def _describe(self, piece: Piece, position: int) -> Iterator[ContextPart]:
        layout, (region, message, item) = self._layout, piece
        tokens, text = item.tokens if item else cost(message, self._options), spoken(message)
        if item and item.seq:
            reason = f"shortened from {item.trim.full_tokens} tokens" if item.trim else ""
            yield ContextPart(
                region,
                position,
                tokens,
                "cut" if item.trim else "kept",
                f"{message.role} message {item.seq}",
                reason,
                item.seq,
                text,
            )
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
            yield ContextPart(region, position, tokens, "kept", origins.get(region) or "unlost", "", None, text)

    def _outside(self) -> Iterator[ContextPart]:
        layout, facts = self._layout, self._facts
        if layout.query is not None:
            tokens = self._options.counter.message(Message.of("user", layout.query))
            yield ContextPart("question", None, tokens, "kept", "query", "sent by the caller", None, layout.query)
        for region, tokens in (("tools", facts.tools), ("reserved", facts.reserved)):
            if tokens:
                yield ContextPart(region, None, tokens, "kept", "the caller")
        if layout.anchor and layout.anchor.after:
            reason = "before a reset" if layout.anchor.reset else "before a handoff"
            yield ContextPart("queue", None, 0, "dropped", f"messages up to {layout.anchor.after}", reason)
        if layout.summary is None and facts.start > (layout.anchor.after if layout.anchor else 0):
            yield ContextPart("summary", None, 0, "dropped", f"messages up to {facts.start}", "no room")
        for seq, reason in sorted(facts.left_out.items()):
            yield ContextPart("queue", None, 0, "dropped", f"message {seq}", reason, seq)
        if facts.unrecalled:
            yield ContextPart("recalled", None, 0, "dropped", f"{facts.unrecalled} weaker matches", "no room")


def typed_messages(context: Context) -> Sequence[Message]:
    """For adapters: the prompt with each framework's own fields. The messages are shared, so do not change them."""
    return context._typed


def preview(text: str, width: int = _PREVIEW) -> str:
    """One short line that is safe to print to a terminal."""
    line = "".join(c if c.isprintable() else " " for c in " ".join(text[: 4 * width].split()))
    return line if len(line) <= width else f"{line[: width - 1]}…"
