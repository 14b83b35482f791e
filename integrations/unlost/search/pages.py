"""Divides long text into pages at its natural breaks, without losing a character."""

from collections.abc import Iterator

from unlost.text.breaks import stretches
from unlost.tokens import TokenCounter


def page_spans(text: str, max_tokens: int, counter: TokenCounter) -> list[tuple[int, int]]:
    """Consecutive stretches of at most `max_tokens`. There is always at least one."""
    found, first, used = [], 0, 0
    for start, tokens in _pieces(text, 0, max(4, max_tokens), max_tokens, counter):
        if used + tokens > max_tokens and start > first:
            found.append((first, start))
            first, used = start, 0
        used += tokens
    return [*found, (first, len(text))]


def _pieces(text: str, offset: int, size: int, max_tokens: int, counter: TokenCounter) -> Iterator[tuple[int, int]]:
    for start, stop in stretches(text, size):
        tokens = counter.text(text[start:stop]) + 1
        if tokens > max_tokens and size > 4:
            yield from _pieces(text[start:stop], offset + start, size // 2, max_tokens, counter)
        else:
            yield offset + start, tokens
