"""Words of older messages as a prompt quotes them: dated, with their speaker, and with every gap marked."""

from collections.abc import Iterable
from typing import NamedTuple

from unlost.storage.entries import DAY, day
from unlost.text.units import GAP, Spans

_BLOCK_MARKS = ("```", "~~~", "#", "|", " ", "\t")


class Quote(NamedTuple):
    """All or part of a stored message, a call with its outcome, or a summary."""

    at: int
    conversation: str
    """Empty for the conversation at hand."""
    seq: int
    spans: Spans
    """The parts of the message that `text` holds."""
    role: str
    text: str
    name: str = ""
    """Of its speaker or tool."""
    offset: int = 0
    is_whole: bool = True
    through: int = 0
    """For a call, the seq of its last result."""
    previous: int = 0
    """The seq of the message before it, as far as that is known."""
    source: str = ""
    """What follows it to give its handle."""

    @property
    def local(self) -> int:
        return self.at + self.offset * 10**6

    def follows(self, other: "Quote") -> bool:
        """Whether no message lies between the two."""
        last = other.through or other.seq
        is_next = self.seq in (other.seq, last + 1) or self.previous in (other.seq, last)
        return is_next and self.conversation == other.conversation

    @property
    def line(self) -> str:
        if self.role == "summary":
            return self.text
        name = "" if self.name and self.text.startswith(f"{self.name}: ") else self.name
        separator = "\n" if self.text.startswith(_BLOCK_MARKS) else " "
        line = f"{label(self.role, name)}:{separator}{self.text}"
        if not self.source:
            return line
        return f"{line}\n{self.source}" if "\n" in line else f"{line} {self.source}"


def label(role: str, name: str) -> str:
    return f"{role} ({name})" if name else role


def dated(lines: Iterable[tuple[int, str]]) -> str:
    """Lines under a heading for each day."""
    listed, last = [], None
    for stamp, text in lines:
        if stamp // DAY != last:
            listed.append(f"[{day(stamp)}]")
        last = stamp // DAY
        listed.append(text)
    return "\n".join(listed)


def with_gaps(quotes: Iterable[Quote]) -> list[tuple[int, str]]:
    """Each quote's time and line, and a mark wherever messages of one day were skipped."""
    lines = []
    last: Quote | None = None
    for quote in quotes:
        is_same_day = last and last.local // DAY == quote.local // DAY
        if last and is_same_day and not quote.follows(last) and not last.text.endswith(GAP):
            lines.append((quote.local, GAP))
        lines.append((quote.local, quote.line))
        last = quote
    return lines
