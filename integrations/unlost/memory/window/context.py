"""An assembled prompt, and its account of itself."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any

from unlost.memory.window import display
from unlost.memory.window.context_parts import ContextPart, _edited, _message, _region, region_tokens
from unlost.memory.window.sources import Sources
from unlost.prompt.parts import UNEDITED, Section
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render

_REASONS = {
    "recalled": "matches the question",
    "earlier": "kept in view",
    "notes": "kept in view",
    "reminder": "bears on the question",
}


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
