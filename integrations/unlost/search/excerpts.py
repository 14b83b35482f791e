"""Chooses the part of a passage to show when there is no room for all of it."""

from unlost.text.breaks import stretches
from unlost.text.sentences import Span
from unlost.text.terms import telling_terms, terms
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import fitting_length

_STRETCH_BYTES = 120
_MIN_TOKENS_FROM_MATCH = 40


def excerpt_around(text: str, query: str, max_tokens: int, counter: TokenCounter) -> str:
    """Returns as much of the text as fits, around the stretch that holds the most of the query's terms."""
    if counter.text(text) <= max_tokens:
        return text
    query_terms = set(telling_terms(query, or_any=True))

    def matches_in(span: Span) -> int:
        return len(query_terms.intersection(terms(text[span[0] : span[1]])))

    match_start, _ = max(stretches(text, _STRETCH_BYTES), key=matches_in)
    room = max_tokens - 2 * counter.text(" … ")
    # The match and what follows it get three quarters of the room. The text before it gets what they leave.
    room_from_match = max(room * 3 // 4, min(room, _MIN_TOKENS_FROM_MATCH))
    stop = match_start + fitting_length(text[match_start:], room_from_match, counter)
    start = min(match_start, stop - fitting_length(text[:stop], room, counter, from_end=True))

    excerpt = text[start:stop].strip()
    if start > 0:
        excerpt = f"… {excerpt}"
    if stop < len(text):
        excerpt = f"{excerpt} …"
    return excerpt
