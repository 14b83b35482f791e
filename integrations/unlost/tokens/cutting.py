"""Cuts long text in the middle."""

from dataclasses import dataclass
from itertools import count

from pydantic import Field

from unlost.errors import BudgetError
from unlost.settings import Settings
from unlost.tokens.counter import TokenCounter, Tokenizer, counter_for

TAIL_SHARE = 0.6
_SNAP = 24  # How far a cut moves to reach white space.


@dataclass(frozen=True, slots=True)
class Cut:
    """How many characters stay at each end of a text, and what the marker between them adds."""

    head: int
    tail: int
    hint: str = ""

    def apply(self, text: str) -> str:
        left_out = len(text) - self.head - self.tail
        marker = f"[… {left_out} characters left out{'; ' if self.hint else ''}{self.hint} …]"
        return "\n".join(part for part in (text[: self.head], marker, text[len(text) - self.tail :]) if part)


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
    while room > 0:
        tail = fitting_length(text, int(room * tail_share), counter, from_end=True)
        head = fitting_length(text[: len(text) - tail], room - int(room * tail_share), counter)
        cut = Cut(head, tail, hint)
        excess = counter.text(cut.apply(text)) - max_tokens
        if excess <= 0:
            return cut
        room -= excess
    return Cut(0, 0, hint)


def fitting_length(text: str, max_tokens: int, counter: TokenCounter, *, from_end: bool = False) -> int:
    """About the most characters at one end of `text` that fit, ending at white space where some is near.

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
    for length in range(low, max(low // 2, low - _SNAP), -1):
        if text[-length - 1 if from_end else length].isspace() and counter.text(end(length)) <= max_tokens:
            return length
    return low
