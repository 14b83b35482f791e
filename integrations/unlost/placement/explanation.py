"""What one run of a post-processor did with each passage, and why."""

import html
from dataclasses import asdict, dataclass
from typing import Any, Literal

from unlost.text.quoting import encodable

EVENT = "unlost.placement"
"""The name of the event in which the adapters report a `Placement`."""
_PREVIEW_LENGTH = 40
_COLUMNS = ("position", "rank", "input", "score", "tokens", "fate", "text")


@dataclass(frozen=True, slots=True)
class PlacedPassage:
    """What became of one passage. `Placement.passages` describes the fields."""

    original_rank: int
    rank: int | None
    position: int | None
    score: float | None
    tokens: int
    original_tokens: int
    fate: Literal["kept", "trimmed", "dropped"]
    reason: str
    text: str


@dataclass(frozen=True, slots=True, repr=False)
class Placement:
    """What a reranker did with each passage, and why.

    `HeadTailReranker.explain` and `HeadTailPostprocessor.explain` return one. Print it to see a table. In a notebook it
    shows as an HTML table.

    Each entry of `passages` has the following fields. Ranks and positions count from 1.

    | Field | Meaning |
    | --- | --- |
    | `original_rank` | The passage's place in the input. |
    | `rank` | Its place by relevance, or `None` for a duplicate. |
    | `position` | Its place in the output, or `None` if it was dropped. |
    | `score` | The score that it was ranked by, or `None` if it had none. |
    | `tokens` | What it costs as it is sent, with its metadata. A dropped passage costs 0. |
    | `original_tokens` | What it would cost whole. |
    | `fate` | `"kept"`, `"trimmed"` or `"dropped"`. |
    | `reason` | Why it was trimmed or dropped. It is empty for a passage that was kept whole. |
    | `text` | The text as it is sent, or as it was given if the passage was dropped. |

    Attributes:
        passages: One entry for each passage of the input. Those that are sent come first, in the order of the prompt.
            The dropped ones follow, in the order of the input.
        tokens: The tokens of the passages that are sent, with their metadata and the blank lines between them.
        max_tokens: The limit that applied, or `None` if there was none.
        order: The order that was used: `"head-and-tail"`, `"best-first"`, `"best-last"` or `"profile"`.
        ranked_by: What decided the ranking: `"similarity"`, `"distance"`, `"scorer"`, `"fused searches"` or
            `"input order"`.
        notes: The warnings of this run, such as that the scorer failed.

    ```python
    from langchain_core.documents import Document

    from langchain_unlost import HeadTailReranker

    documents = [Document("Refunds take 14 days."), Document("Refunds take 14 days"), Document("We ship by sea.")]
    placement = HeadTailReranker().explain(documents)
    print(placement)
    ```

    ```output
    2 of 3 passages, 12 tokens, ranked by input order, in head-and-tail order
    position  rank  input  score  tokens  fate                      text
    1         1     1      -      7       kept                      Refunds take 14 days.
    2         2     3      -      5       kept                      We ship by sea.
    -         -     2      -      0 of 6  dropped: repeats input 1  Refunds take 14 days
    ```
    """

    passages: tuple[PlacedPassage, ...]
    tokens: int
    max_tokens: int | None
    order: str
    ranked_by: str
    notes: tuple[str, ...]

    @property
    def kept(self) -> tuple[PlacedPassage, ...]:
        """The passages that are sent, whole or trimmed, in the order of the prompt."""
        return tuple(passage for passage in self.passages if passage.position is not None)

    def to_dict(self) -> dict[str, Any]:
        """Returns the same facts as dicts and lists, for a log or a trace.

        ```python
        from langchain_core.documents import Document

        from langchain_unlost import HeadTailReranker

        documents = [Document("Refunds take 14 days."), Document("Refunds take 14 days"), Document("We ship by sea.")]
        placement = HeadTailReranker().explain(documents)
        for passage in placement.to_dict()["passages"]:
            print(passage["original_rank"], passage["fate"])
        ```

        ```output
        1 kept
        3 kept
        2 dropped
        ```
        """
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
    """Returns one row of the table, in the order of `_COLUMNS`."""
    score = "-" if passage.score is None else f"{passage.score:.3g}"
    tokens = str(passage.tokens)
    if passage.fate != "kept":
        tokens += f" of {passage.original_tokens}"
    fate: str = passage.fate
    if passage.reason:
        fate += f": {passage.reason}"
    places = str(passage.position or "-"), str(passage.rank or "-"), str(passage.original_rank)
    return (*places, score, tokens, fate, _preview(passage.text))


def _preview(text: str) -> str:
    """Returns the start of a text as one line that is safe to print."""
    line = " ".join(encodable(text[: 4 * _PREVIEW_LENGTH]).split())
    line = "".join(character if character.isprintable() else "\ufffd" for character in line)
    if len(line) <= _PREVIEW_LENGTH:
        return line
    return line[: _PREVIEW_LENGTH - 1] + "…"
