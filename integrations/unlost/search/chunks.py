"""Divides long text at its natural breaks, without losing a character."""

import re
from collections.abc import Iterator

from unlost.tokens import TokenCounter

PASSAGE_BYTES = 900
"""About 200 tokens of English or 300 characters of Chinese, which small embedding models read whole."""

_BREAKS = [re.compile(f"(?s).*{ending}") for ending in (r"\n\s*\n", r"(?:[.!?]\s|[。！？\n])", r"[\s,;，；、]")]


def spans(text: str, size: int = PASSAGE_BYTES) -> Iterator[tuple[int, int]]:
    """Consecutive stretches of at most about `size` bytes of UTF-8."""
    start = 0
    while start < len(text):
        piece = text[start : start + size]
        length = max(1, len(piece) * size // max(size, len(piece.encode("utf-8", "surrogatepass"))))
        stop = min(len(text), start + length)
        if stop < len(text):
            found = (pattern.match(text, start + length // 2, stop) for pattern in _BREAKS)
            stop = next((match.end() for match in found if match), stop)
        yield start, stop
        start = stop


def pages(text: str, max_tokens: int, counter: TokenCounter) -> list[tuple[int, int]]:
    """Consecutive stretches of at most `max_tokens`. There is always at least one."""
    found, first, used = [], 0, 0
    for start, tokens in _pieces(text, 0, max(4, max_tokens), max_tokens, counter):
        if used + tokens > max_tokens and start > first:
            found.append((first, start))
            first, used = start, 0
        used += tokens
    return [*found, (first, len(text))]


def _pieces(text: str, offset: int, size: int, max_tokens: int, counter: TokenCounter) -> Iterator[tuple[int, int]]:
    for start, stop in spans(text, size):
        tokens = counter.text(text[start:stop]) + 1
        if tokens > max_tokens and size > 4:
            yield from _pieces(text[start:stop], offset + start, size // 2, max_tokens, counter)
        else:
            yield offset + start, tokens
