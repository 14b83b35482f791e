"""Finds which speakers a text names. "@ines_duarte", "Ines Duarte" and "Inês's" all name the same person."""

from collections import Counter
from collections.abc import Collection
from itertools import accumulate

from unlost.text.terms import folded, terms
from unlost.text.words import words

_MAX_NAME_PARTS = 3
"""How many parts of a name are compared. A part is a word, a number or a Chinese character."""


class Speakers:
    """The people in a conversation. Each is known by their name, and by any start of it that nobody else's has."""

    def __init__(self, names: Collection[str]) -> None:
        starts = {name: _starts(_parts(name)) for name in sorted(names)}
        names_with = Counter(start for name in names for start in starts[name])
        self._name_of: dict[str, str] = {}
        for name in names:
            self._name_of.update((start, name) for start in starts[name] if names_with[start] == 1)
        for name in starts:
            self._name_of["".join(_parts(name))] = name
        self._phrases = frozenset(phrase for phrase in self._name_of if len(phrase) > 1)
        self.terms = frozenset(terms(" ".join(names)))
        """The terms of their names, which say nothing about a subject."""

    def named_in(self, phrases: frozenset[str]) -> set[str]:
        """Returns the speakers that a text names, given the result of `phrases_in` for that text."""
        return {self._name_of[phrase] for phrase in self._phrases & phrases}


def phrases_in(text: str) -> frozenset[str]:
    """Returns each run of words that is short enough to be a name, without case, accents and spaces."""
    parts = _parts(text)
    runs = (parts[index : index + _MAX_NAME_PARTS] for index in range(len(parts)))
    return frozenset(start for run in runs for start in _starts(run))


def _parts(text: str) -> list[str]:
    return [word.partition("'")[0] for word in words(folded(text))]


def _starts(parts: list[str]) -> list[str]:
    """Turns ["ines", "duarte"] into ["ines", "inesduarte"]."""
    return list(accumulate(parts[:_MAX_NAME_PARTS]))
