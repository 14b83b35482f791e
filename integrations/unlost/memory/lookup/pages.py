"""Long text, a page at a time."""

from dataclasses import dataclass
from functools import lru_cache

from unlost.errors import ConfigurationError
from unlost.memory.options import Options
from unlost.search.pages import page_spans
from unlost.storage import entries
from unlost.storage.database import Database
from unlost.storage.entries import Line

_TOOL_RESULT_OVERHEAD = 110
"""What a tool's result spends on delimiters, the page number and its call id."""


@dataclass(frozen=True)
class Page:
    """One page of a stored message or document, from `Conversation.read` or `Archive.read`.

    A page is sized to fit in a tool's result, so its size follows the budget of the `Memory`.

    Attributes:
        text: The text on this page. All the pages, joined in order, are the whole text.
        number: The number of this page, from 1.
        total: The number of pages.
    """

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
    """Returns the size of a page. A tool result of that size is never cut, and fits beside the rest of the turn."""
    limit = min(options.result_limit, options.max_tokens // 3)
    return max(limit - _TOOL_RESULT_OVERHEAD, limit // 3)


def page_of(text: str, number: int, options: Options) -> Page:
    spans = _spans(text, page_tokens(options), options.counter)
    if not isinstance(number, int) or not 1 <= number <= len(spans):
        raise ConfigurationError(f"There is no page {number!r:.20}. Ask for a page from 1 to {len(spans)}.")
    return Page(text[slice(*spans[number - 1])], number, len(spans))


def page_at(text: str, offset: int, options: Options) -> int:
    """Returns the number of the page that holds the character at `offset`."""
    return sum(start <= offset for start, _ in _spans(text, page_tokens(options), options.counter))


def forget_texts() -> None:
    """Empties the cache of recently paged texts, so that no erased text stays in this process."""
    _spans.cache_clear()


_spans = lru_cache(maxsize=8)(page_spans)
