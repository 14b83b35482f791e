"""The part of a passage to show when there is no room for all of it."""

from unlost.text.breaks import stretches
from unlost.text.terms import telling_terms, terms
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import fitting_length

_STRETCH = 120


def excerpt_around(text: str, query: str, max_tokens: int, counter: TokenCounter) -> str:
    """As much as fits, around the stretch that holds the most of the query's terms."""
    if counter.text(text) <= max_tokens:
        return text
    asked, room = set(telling_terms(query, or_any=True)), max_tokens - 2 * counter.text(" … ")
    best, _ = max(stretches(text, _STRETCH), key=lambda span: len(asked.intersection(terms(text[slice(*span)]))))
    stop = best + fitting_length(text[best:], max(room * 3 // 4, min(room, 40)), counter)
    start = min(best, stop - fitting_length(text[:stop], room, counter, from_end=True))
    return f"{'… ' * (start > 0)}{text[start:stop].strip()}{' …' * (stop < len(text))}"
