"""Shortens a long text by replacing its middle with a marker."""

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
"""The share of a cut text that comes from its end, where a tool's output has its result or its error."""

_MARKER_LINE_BREAKS = 2
_CHARACTERS_PER_TOKEN = 4  # Only a first guess.
_PROPORTIONAL_TRIES = 3


@dataclass(frozen=True, slots=True)
class Cut:
    """Describes which parts of a text stay. It holds no text of its own, so a prompt's record can store it."""

    head: int
    """The number of characters that stay at the start."""
    tail: int
    """The number of characters that stay at the end."""
    hint: str = ""
    """Extra words for the first marker, such as how to read the whole message."""
    fences: str = ""
    """The lines after the marker that close the code block that the head ends in, and open the one of the tail."""
    kept: Sequence[Span] = ()
    """The parts of the middle that also stay, in order. They include their own fences."""

    @staticmethod
    def keeping(text: str, spans: Iterable[Span], hint: str) -> "Cut":
        """Returns the cut that keeps exactly these spans of `text`."""
        kept = list(merged(spans))
        head = tail = 0
        if kept and kept[0][0] == 0:
            _, head = kept.pop(0)
        if kept and kept[-1][1] == len(text):
            tail_start, _ = kept.pop()
            tail = len(text) - tail_start
        return Cut(head, tail, hint, kept=tuple(kept))

    def apply(self, text: str) -> str:
        """Returns the parts of `text` that stay, with a marker in each gap."""
        parts = [text[: self.head]]
        position = self.head
        hint = f"; {self.hint}" if self.hint else ""
        tail_span = (len(text) - self.tail, len(text))
        for start, stop in (*self.kept, tail_span):
            marker = f"[… {start - position} characters left out{hint} …]"
            parts += [marker, self.fences, text[start:stop]]
            position = stop
            hint = ""
        return "\n".join(part for part in parts if part)


class _Arguments(Settings, title="cut_middle"):
    text: str = Field(strict=True)
    max_tokens: int = Field(gt=0)
    tail_share: float = Field(ge=0, le=1)


def cut_middle(text: str, max_tokens: int, *, tokenizer: Tokenizer = None, tail_share: float = TAIL_SHARE) -> str:
    r"""Shortens a text by replacing its middle with a marker that says how much was left out.

    The cut falls between sentences, lines or words, and leaves no Markdown code fence open.

    Args:
        text: The text to shorten, such as the output of a tool.
        max_tokens: The most tokens that the result may have, including the marker.
        tokenizer: How to count tokens. It takes any form that `TokenCounter` does, or a `TokenCounter`.
        tail_share: The share of what stays that comes from the end of the text, from 0 to 1.

    Returns:
        The shortened text, or `text` itself if it fits.

    Raises:
        BudgetError: `max_tokens` is too small even for the marker.

    ```python
    import unlost

    log = "\n".join(f"Step {number} passed." for number in range(1, 100)) + "\nStep 100 failed."
    print(unlost.cut_middle(log, 40))
    ```

    ```output
    Step 1 passed.
    Step 2 passed.

    [… 1513 characters left out …]
    Step 98 passed.
    Step 99 passed.
    Step 100 failed.
    ```
    """
    # pydantic refuses a string with a lone surrogate, so only the type of `text` is checked.
    text_to_check = "" if isinstance(text, str) else text
    checked = _Arguments(text=text_to_check, max_tokens=max_tokens, tail_share=tail_share)
    counter = counter_for(tokenizer)
    if counter.text(text) <= checked.max_tokens:
        return text
    cut = plan_cut(text, checked.max_tokens, counter, tail_share=checked.tail_share)
    shortened = cut.apply(text)
    tokens = counter.text(shortened)
    if tokens > checked.max_tokens:
        raise BudgetError(checked.max_tokens, {"the marker for the cut": tokens})
    return shortened


def plan_cut(text: str, max_tokens: int, counter: TokenCounter, hint: str = "", tail_share: float = TAIL_SHARE) -> Cut:
    """Returns a cut that brings a long text within `max_tokens`. If none does, the cut leaves only the marker."""
    only_marker = Cut(0, 0, hint)
    room = max_tokens - counter.text(only_marker.apply(text)) - _MARKER_LINE_BREAKS
    if room <= 0:
        return only_marker
    code = code_blocks(text)
    while room > 0:
        head, tail = fitting_ends(text, room, counter, tail_share)
        cut = Cut(head, tail, hint, _fences(code, head, len(text) - tail))
        excess = counter.text(cut.apply(text)) - max_tokens
        if excess <= 0:
            return cut
        room -= excess
    return only_marker


def fitting_ends(text: str, max_tokens: int, counter: TokenCounter, tail_share: float) -> tuple[int, int]:
    """Returns how many characters of the start and of the end of `text` fit in `max_tokens` together."""
    tail_tokens = int(max_tokens * tail_share)
    tail = fitting_length(text, tail_tokens, counter, from_end=True)
    head = fitting_length(text[: len(text) - tail], max_tokens - tail_tokens, counter)
    return head, tail


def fitting_length(text: str, max_tokens: int, counter: TokenCounter, *, from_end: bool = False) -> int:
    """Returns about the most characters at one end of `text` that fit, stopping between sentences, lines or words.

    The cost depends on `max_tokens`, not on the length of the text.
    """
    if max_tokens <= 0:
        return 0
    fits = 0  # The longest length that is known to fit.
    too_long = len(text) + 1  # The shortest length that is known not to.
    length = min(len(text), _CHARACTERS_PER_TOKEN * max_tokens)
    for tries in count(1):
        tokens = counter.text(text[len(text) - length :] if from_end else text[:length])
        if tokens <= max_tokens:
            fits = length
        else:
            too_long = length
        if fits == len(text):
            return fits
        is_within_1_percent = too_long - fits <= 1 + fits // 100
        is_nearly_full = 0 <= max_tokens - tokens <= max_tokens // 50
        if is_within_1_percent or is_nearly_full:
            break

        # Tokens are spread nearly evenly, so scaling the length usually gets there. Bisection is the fallback.
        length = length * max_tokens // max(1, tokens)
        if tries > _PROPORTIONAL_TRIES or not fits < length < too_long:
            length = (fits + too_long) // 2
            if too_long > len(text):  # With no upper bound yet, doubling avoids counting half of a huge text.
                length = min(length, 2 * fits + 1)

    if from_end:
        return len(text) - break_after(text, len(text) - fits)
    return break_before(text, fits)


def _fences(code: Sequence[Block], gap_start: int, gap_stop: int) -> str:
    """Returns the fence lines that keep the code blocks on either side of a gap balanced."""
    head_block = next((block for block in code if block.body_start <= gap_start <= block.body_stop), None)
    tail_block = next((block for block in code if block.body_start <= gap_stop <= block.body_stop), None)
    if head_block is tail_block:
        return ""
    return "\n".join(block.fence for block in (head_block, tail_block) if block)
