"""What one run of a post-processor did with each passage, and why."""

import html
from dataclasses import asdict, dataclass
from typing import Any, Literal

from unlost.text.quoting import encodable

EVENT = "unlost.placement"
_PREVIEW = 40
_COLUMNS = ("position", "rank", "input", "score", "tokens", "fate", "text")


@dataclass(frozen=True, slots=True)
class PlacedPassage:
    """One passage's fate. Ranks and positions count from 1."""

    original_rank: int
    """Its place in the input."""
    rank: int | None
    """Its place by relevance; None for a duplicate."""
    position: int | None
    """Its place in the output; None if it was dropped."""
    score: float | None
    """The score that it was ranked by."""
    tokens: int
    """What it costs as sent, with its metadata; 0 if it was dropped."""
    original_tokens: int
    fate: Literal["kept", "trimmed", "dropped"]
    reason: str
    text: str
    """The text as sent, or as given if it was dropped."""


@dataclass(frozen=True, slots=True, repr=False)
class Placement:
    """The explanation of one run of a post-processor. Print it to see a table."""

    passages: tuple[PlacedPassage, ...]
    """Those that are sent, in the order of the prompt, and then the rest, in the order of the input."""
    tokens: int
    max_tokens: int | None
    order: str
    ranked_by: str
    notes: tuple[str, ...]

    @property
    def kept(self) -> tuple[PlacedPassage, ...]:
        """The passages that are sent, in the order of the prompt."""
        return tuple(passage for passage in self.passages if passage.position is not None)

    def to_dict(self) -> dict[str, Any]:
        """The same facts as plain data."""
        return {**asdict(self), "passages": [asdict(passage) for passage in self.passages], "notes": list(self.notes)}

    def __repr__(self) -> str:
        rows = [_COLUMNS, *map(_cells, self.passages)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        return "\n".join([self._heading(), *lines, *self.notes])

    def _repr_html_(self) -> str:
        def tagged(tag: str, texts: tuple[str, ...]) -> str:
            return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)

        rows = "".join(f"<tr>{tagged('td', _cells(passage))}</tr>" for passage in self.passages)
        table = f"<table><tr>{tagged('th', _COLUMNS)}</tr>{rows}</table>"
        return tagged("p", (self._heading(),)) + table + tagged("p", self.notes)

    def _heading(self) -> str:
        limit = "" if self.max_tokens is None else f" of {self.max_tokens}"
        return (
            f"{len(self.kept)} of {len(self.passages)} passages, {self.tokens}{limit} tokens, "
            f"ranked by {self.ranked_by}, in {self.order} order"
        )


def _cells(passage: PlacedPassage) -> tuple[str, ...]:
    start = " ".join(encodable(passage.text[: 4 * _PREVIEW]).split())
    start = "".join(character if character.isprintable() else "\ufffd" for character in start)
    return (
        str(passage.position or "-"),
        str(passage.rank or "-"),
        str(passage.original_rank),
        "-" if passage.score is None else f"{passage.score:.3g}",
        str(passage.tokens) if passage.fate == "kept" else f"{passage.tokens} of {passage.original_tokens}",
        f"{passage.fate}: {passage.reason}" if passage.reason else passage.fate,
        start if len(start) <= _PREVIEW else start[: _PREVIEW - 1] + "…",
    )
