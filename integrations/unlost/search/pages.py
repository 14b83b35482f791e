"""Divides long text into pages at its natural breaks, without losing a character."""

from collections.abc import Iterator

from unlost.text.breaks import stretches
from unlost.text.sentences import Span
from unlost.tokens import TokenCounter

_MIN_STRETCH_BYTES = 4
"""The longest character of UTF-8."""


def page_spans(text: str, max_tokens: int, counter: TokenCounter) -> list[Span]:
    """Returns consecutive spans of at most `max_tokens` each. There is always at least one."""
    pages = []
    page_start = page_tokens = 0
    stretch_bytes = max(_MIN_STRETCH_BYTES, max_tokens)
    for start, tokens in _counted_stretches(text, 0, stretch_bytes, max_tokens, counter):
        if page_tokens + tokens > max_tokens and start > page_start:
            pages.append((page_start, start))
            page_start, page_tokens = start, 0
        page_tokens += tokens
    pages.append((page_start, len(text)))
    return pages


def _counted_stretches(
    text: str, offset: int, size: int, max_tokens: int, counter: TokenCounter
) -> Iterator[tuple[int, int]]:
    """Yields the start and the tokens of each stretch of `size` bytes. One too large for a page is split again."""
    for start, stop in stretches(text, size):
        tokens = counter.text(text[start:stop]) + 1  # Joining two stretches may cost a token.
        if tokens > max_tokens and size > _MIN_STRETCH_BYTES:
            yield from _counted_stretches(text[start:stop], offset + start, size // 2, max_tokens, counter)
        else:
            yield offset + start, tokens
