"""Patterns that are tried only on text which holds one of their words, as trying all on every message is slow."""

import re

_WORD = re.compile("[a-z]+")
_NOT_ASCII = "*"


class Rules:
    """Each is given as its words and its pattern. Among the words, `*` stands for any text that is not ASCII."""

    def __init__(self, *listed: tuple[str, str]) -> None:
        self._patterns = [re.compile(pattern, re.IGNORECASE) for _, pattern in listed]
        self._by_word: dict[str, list[int]] = {}
        for index, (words, _) in enumerate(listed):
            for word in words.split():
                self._by_word.setdefault(word, []).append(index)
        self.words = frozenset(self._by_word)

    def first_match(self, text: str, words: set[str]) -> re.Match[str] | None:
        """`words` are the text's."""
        first = None
        for index in sorted({index for word in self.words & words for index in self._by_word[word]}):
            if (match := self._patterns[index].search(text)) and (first is None or match.start() < first.start()):
                first = match
        return first


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


def words_of(text: str) -> set[str]:
    return {*_WORD.findall(text.lower()), *_NOT_ASCII * (not text.isascii())}
