"""Finds passages that repeat a better one. When in doubt a passage stays: a repeat costs less than a lost fact."""

import heapq
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from unlost.placement.words import is_negation, is_number, words

_OVERLAP = 0.8  # The least share of word pairs that near duplicates have in common.
_NEW_RUN = 6  # More new word pairs in a row than this may be a new statement.
# These three bound the work for one passage, however alike the passages are.
_SKETCH = 16
_POSTINGS = 16
_COMPARED = 4


@dataclass(frozen=True, slots=True)
class _Print:
    pairs: list[int]
    distinct: frozenset[int]
    words: frozenset[str]
    names: frozenset[str]
    facts: int
    """A hash of the numbers, symbols and negations, in order. Only passages that agree on it are compared."""


def find_duplicates(texts: Sequence[str]) -> dict[int, int]:
    """For each text that repeats an earlier one, the index of that one. Blank texts repeat nothing."""
    repeats: dict[int, int] = {}
    exact: dict[str, int] = {}
    prints: dict[int, _Print] = {}
    holders: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
    ids: dict[str, int] = {}
    for index, text in enumerate(texts):
        if not text.strip():
            continue
        if (first := exact.setdefault(text.strip(), index)) != index:
            repeats[index] = repeats.get(first, first)
            continue
        own = _print_of(text, ids)
        keys = [(own.facts, pair) for pair in heapq.nsmallest(_SKETCH, own.distinct)]
        likely = _likeliest([holders[key] for key in keys])
        original = next((other for other in likely if _repeats(own, prints[other])), None)
        if original is not None:
            repeats[index] = original
            continue
        prints[index] = own
        for key in keys:
            if len(holders[key]) < _POSTINGS:
                holders[key].append(index)
    return repeats


def _likeliest(postings: Sequence[Sequence[int]]) -> list[int]:
    """A pair that many texts hold is boilerplate, and says less about which one is the original."""
    votes: defaultdict[int, float] = defaultdict(float)
    for holders in postings:
        for holder in holders:
            votes[holder] += 1 / len(holders)
    return heapq.nlargest(_COMPARED, votes, key=votes.__getitem__)


def _print_of(text: str, ids: dict[str, int]) -> _Print:
    written = words(text)
    folded = [word.casefold() for word in written]
    # Whole numbers hash alike in every process, and strings do not.
    numbered = [ids.setdefault(word, len(ids)) for word in folded]
    pairs = list(map(hash, pairwise([-1, *numbered, -1]))) if numbered else []
    vocabulary = frozenset(folded)
    negations = set(filter(is_negation, vocabulary))
    marks = {word for word in vocabulary if is_number(word) or unicodedata.category(word[0]) in ("Sm", "Sc", "Po")}
    # A negation counts with the word after it, so that moving a "not" is a change too.
    facts = [
        pairs[at + 1] if word in negations else ids[word]
        for at, word in enumerate(folded)
        if word in marks or word in negations
    ]
    names = frozenset(word.casefold() for word in written if word[0].isupper())
    return _Print(pairs, frozenset(pairs), vocabulary, names, hash(tuple(facts)))


def _repeats(later: _Print, earlier: _Print) -> bool:
    if len(later.distinct & earlier.distinct) < _OVERLAP * len(later.distinct | earlier.distinct):
        return False
    if later.names - earlier.words and earlier.names - later.words:
        return False
    if _negated(later.words - earlier.words, earlier.words) or _negated(earlier.words - later.words, later.words):
        return False
    runs = groupby(later.pairs, earlier.distinct.__contains__)
    return all(known or len(list(run)) <= _NEW_RUN for known, run in runs)


def _negated(new: frozenset[str], others: frozenset[str]) -> bool:
    """Whether a new word is one of the others behind a negating prefix, as "unsafe" is to "safe"."""
    prefixes = ("un", "non", "in", "im", "il", "ir", "dis")
    return any(word.startswith(prefix) and word[len(prefix) :] in others for word in new for prefix in prefixes)
