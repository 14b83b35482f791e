"""Words of older messages as a prompt quotes them: dated, with their speaker, and with every gap marked."""

from collections.abc import Iterable
from typing import NamedTuple

from unlost.storage.entries import DAY, day
from unlost.text.units import GAP, Spans

# A text that begins with one of these is a Markdown block, which must start a line of its own.
_BLOCK_MARKS = ("```", "~~~", "#", "|", " ", "\t")


class Quote(NamedTuple):
    """All or part of a stored message, a call with its outcome, or a summary."""

    at: int
    """When it was written, in microseconds since the epoch. Quotes sort by it."""
    conversation: str
    """The id of its conversation, or "" for the current one."""
    seq: int
    spans: Spans
    """The parts of the message that `text` holds."""
    role: str
    text: str
    name: str = ""
    """The name of its speaker or tool."""
    offset: int = 0
    """The time zone in which it was written, in seconds east of UTC."""
    is_whole: bool = True
    through: int = 0
    """For a call, the seq of its last result."""
    previous: int = 0
    """The seq of the message before it, as far as that is known."""
    source: str = ""
    """The text after the quote that gives the handle by which the model can read the whole message."""

    @property
    def local(self) -> int:
        """`at` on the writer's own clock."""
        return self.at + self.offset * 10**6

    def follows(self, other: "Quote") -> bool:
        """Says whether this quote comes right after the other, with no message between them."""
        last = other.through or other.seq
        is_next = self.seq in (other.seq, last + 1) or self.previous in (other.seq, last)
        return is_next and self.conversation == other.conversation

    @property
    def line(self) -> str:
        """The quote as the prompt shows it, with its speaker and its source."""
        if self.role == "summary":
            return self.text
        names_itself = self.text.startswith(f"{self.name}: ")
        name = "" if names_itself else self.name
        separator = "\n" if self.text.startswith(_BLOCK_MARKS) else " "
        line = f"{label(self.role, name)}:{separator}{self.text}"
        if not self.source:
            return line
        return f"{line}\n{self.source}" if "\n" in line else f"{line} {self.source}"


def label(role: str, name: str) -> str:
    return f"{role} ({name})" if name else role


def dated(lines: Iterable[tuple[int, str]]) -> str:
    """Joins lines under a heading for each day. Each line comes with its local time."""
    listed = []
    last_day = None
    for time, text in lines:
        if time // DAY != last_day:
            listed.append(f"[{day(time)}]")
        last_day = time // DAY
        listed.append(text)
    return "\n".join(listed)


def with_gaps(quotes: Iterable[Quote]) -> list[tuple[int, str]]:
    """Returns each quote's local time and line, with a gap mark wherever messages of one day were skipped."""
    lines = []
    previous: Quote | None = None
    for quote in quotes:
        if previous and _needs_gap(previous, quote):
            lines.append((quote.local, GAP))
        lines.append((quote.local, quote.line))
        previous = quote
    return lines


def _needs_gap(previous: Quote, quote: Quote) -> bool:
    is_same_day = previous.local // DAY == quote.local // DAY
    return is_same_day and not quote.follows(previous) and not previous.text.endswith(GAP)
