"""Finds forgotten text where it was copied to, even in part or with other spacing."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from unlost.messages.message import FORGOTTEN
from unlost.text.terms import telling_terms

_UNSPACED = "\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff"
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_NUMBER = r"\d+(?:[ ./-]\d+)*"
_WORD = re.compile(rf"[{_UNSPACED}]|({_NUMBER})(?![^\W{_UNSPACED}])|[^\W{_UNSPACED}]+(?:[@.+-][^\W{_UNSPACED}]+)*")
_CODE = re.compile(r"(?=.*[\d@]).{6}")
_RUN, _UNSPACED_RUN = 4, 8


class ForgottenText:
    """A quotation is a run of four words, all of a shorter text, or one long number, code or email address."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._runs: set[tuple[str, ...]] = set()
        for text in texts:
            words = [word for word, _ in _words(text)]
            for start, word in enumerate(words):
                size = min(len(words), _UNSPACED_RUN if _CHARACTER.match(word) else _RUN)
                if start + size <= len(words):
                    self._runs.add(tuple(words[start : start + size]))
                if _CODE.match(word):
                    self._runs.add((word,))
        self._sizes = set(map(len, self._runs))

    def within(self, text: str) -> bool:
        return any(self._spans(text))

    def removed(self, value: Any) -> Any:
        """A text, or JSON data, with a marker for each quotation."""
        if isinstance(value, Mapping):
            return {key: item if key in ("role", "type") else self.removed(item) for key, item in value.items()}
        if not isinstance(value, str):
            return [self.removed(item) for item in value] if isinstance(value, list) else value
        kept, done = list[str](), 0
        for start, stop in self._spans(value):
            if start >= done:
                kept += [value[done:start], FORGOTTEN]
            done = max(done, stop)
        return "".join(kept) + value[done:]

    def removed_from_name(self, name: str) -> str:
        """A name, whose words may be joined by any sign, or the marker if it holds a quotation."""
        return FORGOTTEN if self.within(name) or self.within(re.sub(r"[\W_]", " ", name)) else name

    def _spans(self, text: str) -> Iterator[tuple[int, int]]:
        found = list(_words(text)) if self._runs else []
        words = [word for word, _ in found]
        for first in range(len(words)):
            for size in self._sizes:
                if first + size <= len(words) and tuple(words[first : first + size]) in self._runs:
                    start, stop = found[first][1].start(), found[first + size - 1][1].end()
                    if telling_terms(text[start:stop]):  # "and so it is" is nobody's.
                        yield start, stop


def _words(text: str) -> Iterator[tuple[str, re.Match[str]]]:
    for match in _WORD.finditer(text):
        yield re.sub(r"\D", "", match[1]) if match[1] else match[0].casefold(), match
