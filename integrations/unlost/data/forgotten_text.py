"""Finds forgotten text where it was copied to, even in part or with other spacing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from unlost.messages.message import FORGOTTEN
from unlost.text.terms import telling_terms

# Thai, Lao, Japanese and Chinese have no spaces between words, so each of their characters counts as a word.
_UNSPACED_RANGES = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_UNSPACED = re.compile(f"[{_UNSPACED_RANGES}]")
_LETTER = rf"[^\W{_UNSPACED_RANGES}]"
_WORD = re.compile(
    rf"""
    [{_UNSPACED_RANGES}]
    | (?P<number> \d+ (?: [ ./-] \d+ )* ) (?!{_LETTER})  # A number, perhaps in groups, such as 4111-1111.
    | {_LETTER}+ (?: [@.+-] {_LETTER}+ )*  # A word, or an address such as ada@example.org.
    """,
    re.VERBOSE,
)
_IDENTIFIER = re.compile(r"(?=.*[\d@]).{6}")
"""Matches a word of at least six characters that has a digit or an @. One such word is a quotation by itself."""
_WORDS_IN_QUOTATION = 4
_UNSPACED_CHARACTERS_IN_QUOTATION = 8
_STRUCTURAL_KEYS = ("role", "type")


class _Word(NamedTuple):
    normalized: str
    start: int
    stop: int


class ForgottenText:
    """Recognizes quotations of the texts that it was given.

    A quotation is a run of four of a text's words, all of a shorter text, or one long number, code or email address.
    """

    def __init__(self, texts: Iterable[str]) -> None:
        self._runs: set[tuple[str, ...]] = set()
        for text in texts:
            self._runs.update(_runs_of(text))
        self._run_lengths = {len(run) for run in self._runs}

    def is_quoted_in(self, text: str) -> bool:
        return any(self._quotations(text))

    def redact(self, value: Any) -> Any:
        """Returns a text, or JSON data, with "[forgotten]" in place of each quotation."""
        if isinstance(value, str):
            return self._redact_text(value)
        if isinstance(value, list):
            return [self.redact(item) for item in value]
        if isinstance(value, Mapping):
            return {key: item if key in _STRUCTURAL_KEYS else self.redact(item) for key, item in value.items()}
        return value

    def redact_name(self, name: str) -> str:
        """Returns "[forgotten]" for a name or tag that holds a quotation. Any sign may join a name's words."""
        spaced = re.sub(r"[\W_]", " ", name)
        return FORGOTTEN if self.is_quoted_in(name) or self.is_quoted_in(spaced) else name

    def _redact_text(self, text: str) -> str:
        pieces = []
        position = 0
        for start, stop in self._quotations(text):
            if start >= position:  # Quotations that overlap share one marker.
                pieces += [text[position:start], FORGOTTEN]
            position = max(position, stop)
        return "".join(pieces) + text[position:]

    def _quotations(self, text: str) -> Iterator[tuple[int, int]]:
        """Yields the start and the stop of each quotation, in the order of their starts."""
        if not self._runs:
            return
        words = list(_words(text))
        normalized = tuple(word.normalized for word in words)
        for first in range(len(words)):
            for length in self._run_lengths:
                end = first + length
                if end > len(words) or normalized[first:end] not in self._runs:
                    continue
                start, stop = words[first].start, words[end - 1].stop
                if telling_terms(text[start:stop]):  # Common words alone, such as "and so it is", give nothing away.
                    yield start, stop


def _runs_of(text: str) -> Iterator[tuple[str, ...]]:
    """Yields each run of words that counts as a quotation of the text."""
    words = tuple(word.normalized for word in _words(text))
    for start, word in enumerate(words):
        wanted = _UNSPACED_CHARACTERS_IN_QUOTATION if _UNSPACED.match(word) else _WORDS_IN_QUOTATION
        end = start + min(wanted, len(words))
        if end <= len(words):
            yield words[start:end]
        if _IDENTIFIER.match(word):
            yield (word,)


def _words(text: str) -> Iterator[_Word]:
    for match in _WORD.finditer(text):
        number = match["number"]
        normalized = re.sub(r"\D", "", number) if number else match[0].casefold()
        yield _Word(normalized, match.start(), match.end())
