"""Cuts long text in the middle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import count

from pydantic import Field

from unlost.errors import BudgetError
from unlost.support.settings import Settings
from unlost.text.breaks import break_after, break_before
from unlost.text.markdown import Block, code_blocks
from unlost.text.sentences import Span
from unlost.text.units import merged
from unlost.tokens.counter import TokenCounter, Tokenizer, counter_for

TAIL_SHARE = 0.6


@dataclass(frozen=True, slots=True)
class Cut:
    """How many characters stay at each end of a text, what stays between them, and what the first marker adds."""

    head: int
    tail: int
    hint: str = ""
    fences: str = ""
    """What follows the marker to close the code that the head ends in, and to open the code that the tail begins in."""
    kept: Sequence[Span] = ()
    """The parts of the middle that stay, in order. They bring their own fences."""

    @staticmethod
    def keeping(text: str, spans: Iterable[Span], hint: str) -> "Cut":
        kept = list(merged(spans))
        head = kept.pop(0)[1] if kept and kept[0][0] == 0 else 0
        tail = len(text) - kept.pop()[0] if kept and kept[-1][1] == len(text) else 0
        return Cut(head, tail, hint, kept=tuple(kept))

    def apply(self, text: str) -> str:
        parts = [text[: self.head]]
        position, hint = self.head, self.hint and f"; {self.hint}"
        for start, stop in (*self.kept, (len(text) - self.tail, len(text))):
            parts += [f"[… {start - position} characters left out{hint} …]", self.fences, text[start:stop]]
            position, hint = stop, ""
        return "\n".join(part for part in parts if part)


class _Arguments(Settings, title="cut_middle"):
    text: str = Field(strict=True)
    max_tokens: int = Field(gt=0)
    tail_share: float = Field(ge=0, le=1)


def cut_middle(text: str, max_tokens: int, *, tokenizer: Tokenizer = None, tail_share: float = TAIL_SHARE) -> str:
    """Fit `text` to `max_tokens` by replacing its middle with a marker that says how much was left out.

    `tail_share` of what stays comes from the end. Text that fits is returned as it is.
    """
    checked = _Arguments(text="" if isinstance(text, str) else text, max_tokens=max_tokens, tail_share=tail_share)
    counter = counter_for(tokenizer)
    if counter.text(text) <= checked.max_tokens:
        return text
    shortened = plan_cut(text, checked.max_tokens, counter, tail_share=checked.tail_share).apply(text)
    if (needed := counter.text(shortened)) > checked.max_tokens:
        raise BudgetError(checked.max_tokens, {"the marker for the cut": needed})
    return shortened


def plan_cut(text: str, max_tokens: int, counter: TokenCounter, hint: str = "", tail_share: float = TAIL_SHARE) -> Cut:
    """A cut of a text that is too long. If not even the marker fits, the cut leaves the marker alone."""
    room = max_tokens - counter.text(Cut(0, 0, hint).apply(text)) - 2
    code = code_blocks(text) if room > 0 else []
    while room > 0:
        head, tail = fitting_ends(text, room, counter, tail_share)
        cut = Cut(head, tail, hint, _fences(code, head, len(text) - tail))
        excess = counter.text(cut.apply(text)) - max_tokens
        if excess <= 0:
            return cut
        room -= excess
    return Cut(0, 0, hint)


def fitting_ends(text: str, max_tokens: int, counter: TokenCounter, tail_share: float) -> tuple[int, int]:
    """The characters of the head and of the tail that fit together."""
    for_tail = int(max_tokens * tail_share)
    tail = fitting_length(text, for_tail, counter, from_end=True)
    return fitting_length(text[: len(text) - tail], max_tokens - for_tail, counter), tail


def _fences(code: Sequence[Block], gap_start: int, gap_stop: int) -> str:
    ended_in = next((block for block in code if block.body_start <= gap_start <= block.body_stop), None)
    begun_in = next((block for block in code if block.body_start <= gap_stop <= block.body_stop), None)
    if ended_in is begun_in:
        return ""
    return "\n".join(block.fence for block in (ended_in, begun_in) if block)


def fitting_length(text: str, max_tokens: int, counter: TokenCounter, *, from_end: bool = False) -> int:
    """About the most characters at one end of `text` that fit, ending between sentences, lines or words.

    The cost depends on `max_tokens`, not on the length of the text.
    """

    def end(length: int) -> str:
        return text[len(text) - length :] if from_end else text[:length]

    if max_tokens <= 0:
        return 0
    # Tokens are spread nearly evenly, so aiming by their density gets there in two or three counts.
    low, high, length = 0, len(text) + 1, min(len(text), 4 * max_tokens)
    for tries in count():
        tokens = counter.text(end(length))
        low, high = (length, high) if tokens <= max_tokens else (low, length)
        if low == len(text):
            return low
        if high - low <= 1 + low // 100 or 0 <= max_tokens - tokens <= max_tokens // 50:
            break
        length = length * max_tokens // max(1, tokens)
        if tries > 2 or not low < length < high:
            length = min((low + high) // 2, 2 * low + 1 if high > len(text) else high)
    return len(text) - break_after(text, len(text) - low) if from_end else break_before(text, low)
