"""Long text, a page at a time."""

from dataclasses import dataclass
from functools import lru_cache

from unlost.errors import ConfigurationError
from unlost.memory.options import Options
from unlost.search.pages import page_spans
from unlost.storage import entries
from unlost.storage.database import Database
from unlost.storage.entries import Line

_TOOL_FRAME = 110
"""What a tool's result spends on delimiters, the page number and its call id."""


@dataclass(frozen=True)
class Page:
    """One page of a stored message or document. Its pages joined in order are the whole text."""

    text: str
    number: int
    total: int


class OpenDocuments:
    """The texts of the last few documents read, so that reading every page does not fetch each one whole every time."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.text = lru_cache(maxsize=8)(self._text)

    def _text(self, line: Line, seq: int, version: object) -> str | None:
        """`version` has to change whenever another process may have erased any of it."""
        entry = self._database.read(lambda sql: entries.at_seq(sql, line, seq))
        return str(entry.value["text"]) if entry and entry.kind == "document" else None


def page_tokens(options: Options) -> int:
    """A page in a tool's result is never cut, and fits beside the rest of the turn."""
    limit = min(options.result_limit, options.max_tokens // 3)
    return max(limit - _TOOL_FRAME, limit // 3)


def page_of(text: str, number: int, options: Options) -> Page:
    spans = _spans(text, page_tokens(options), options.counter)
    if not isinstance(number, int) or not 1 <= number <= len(spans):
        raise ConfigurationError(f"There is no page {number!r:.20}. Ask for a page from 1 to {len(spans)}.")
    return Page(text[slice(*spans[number - 1])], number, len(spans))


def page_at(text: str, offset: int, options: Options) -> int:
    return sum(start <= offset for start, _ in _spans(text, page_tokens(options), options.counter))


def forget_texts() -> None:
    """Drop the texts that were paged lately."""
    _spans.cache_clear()


_spans = lru_cache(maxsize=8)(page_spans)
