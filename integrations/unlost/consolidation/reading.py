"""Reads what one turn does, from its marks, its values and the way its sentences open. No model."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from unlost.consolidation import cues
from unlost.consolidation.cues import Words, words_of
from unlost.text.sentences import sentences

Kind = Literal["question", "making", "order", "amendment", "statement", "courtesy", "remark", "unknown"]
"""A remark is about the assistant's answer. Of a sentence in a language without cues, only a question is known."""

LONGEST = 700
"""A turn of more characters than this holds pasted material."""

_QUESTION_MARKS = frozenset("?？¿؟\u037e՞፧")
_SUBJECT = 3  # The most words before a statement's verb.
_STEM = 5
_UNSPACED = "\u0e00"  # From here on, a character says as much as a short word.


@dataclass(frozen=True)
class Sentence:
    """Most turns are ruled out by their kind, so the rest is worked out on demand."""

    text: str
    kind: Kind
    written: Words
    words: Words
    """In lower case, without the fillers that it opened with."""

    @cached_property
    def figures(self) -> frozenset[str]:
        return frozenset(word for word in self.words if word.isdecimal() or cues.NUMBERS.opens((word,)))

    @cached_property
    def names(self) -> frozenset[str]:
        if cues.GERMAN.opens(self.words):
            return frozenset()
        # A sentence's first word has a capital anyway, so it is a name only as the subject of a verb.
        named = self.written[0 if self.kind == "statement" and not cues.STATES.opens(self.words) else 1 :]
        capitals = frozenset(word.casefold() for word in named if word[0].isupper() and len(word) > 1)
        return capitals.intersection(self.words) - cues.DENIES.words

    @cached_property
    def terms(self) -> frozenset[str]:
        """The beginnings of its longer words, and pairs of characters in a script without spaces."""
        return terms_of(self.words)

    @property
    def values(self) -> frozenset[str]:
        return self.figures | self.names

    @property
    def size(self) -> float:
        """In words, of which a script without spaces has about one to two characters."""
        if self.text.isascii():
            return len(self.words)
        return sum(0.5 if len(word) == 1 and word >= _UNSPACED else 1 for word in self.words)


def is_plain(text: str) -> bool:
    """Whether a turn is one short paragraph. Passages, code, a template's labels and a restated list are not."""
    return 0 < len(text) <= LONGEST and "\n" not in text and text.count(": ") + text.count("：") < 2


def asks(text: str) -> bool:
    return not _QUESTION_MARKS.isdisjoint(text)


def sentences_of(text: str) -> list[str]:
    return [sentence.strip() for sentence in sentences(text) if sentence.strip()]


def read(text: str) -> list[Sentence]:
    """The sentences of a turn; of a long one, those at its two ends."""
    parts = [text] if len(text) <= LONGEST else [text[: LONGEST // 2], text[-LONGEST // 2 :]]
    return [_sentence(one) for part in parts for line in part.splitlines() for one in sentences_of(line)]


def _sentence(text: str) -> Sentence:
    written = words_of(text)
    words, polite = tuple(map(str.casefold, written)), False
    while skipped := cues.FILLERS.opens(words) or cues.POLITE.opens(words):
        polite = polite or not cues.FILLERS.opens(words)
        words = words[skipped:]
    return Sentence(text, _kind(words, asked=asks(text), polite=polite), written, words)


def _kind(words: Words, *, asked: bool, polite: bool) -> Kind:
    if not words:
        return "courtesy"
    if not polite and (asked or cues.ASKS.opens(words)):
        return "question"
    if cues.THE_ANSWER.within(words):
        return "remark"
    if cues.MAKES.opens(words):
        return "making"
    if cues.AMENDS.opens(words):
        return "amendment"
    if cues.ORDERS.opens(words):
        return "order"
    if cues.STATES.opens(words) or words[0].isdecimal():
        return "statement"
    if polite:
        return "order"
    subject = _SUBJECT if words[0].isascii() else 2 * _SUBJECT
    verb = any(cues.VERBS.opens(words[at:]) for at in range(1, subject + 1))
    return "statement" if verb or cues.REQUIRES.within(words[: subject + 2]) else "unknown"


def terms_of(words: Words) -> frozenset[str]:
    found = set()
    for word, following in zip(words, (*words[1:], ""), strict=False):
        if word >= _UNSPACED and len(word) == len(following) == 1:
            found.add(word + following)
        elif len(word) > (1 if word >= _UNSPACED else 2) and not (word.isdecimal() or word in cues.COMMON):
            found.add(word.removesuffix("s")[:_STEM])
    return frozenset(found)
