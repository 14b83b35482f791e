"""Finds the details that a recorded reply took from earlier in its conversation, and which prompts held them.

A detail is an id, a figure, a name or a line of code: something that a model can repeat only if it is shown it. The
rules go by the form of the text. They share no code with the rules by which memory chooses what to keep.
"""

import json
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from stopwordsiso import stopwords

from unlost.messages.message import Message
from unlost.prompt.parts import Section
from unlost.prompt.rendering import layout_of
from unlost.reports.replay.playing import PlayedTurn
from unlost.search.text_index import spoken
from unlost.text.markdown import code_blocks

_SHORTEST_WORD = 3
"""A shorter word, such as the 2 of a numbered list, recurs by chance."""
_SHORTEST_LINE = 16
"""So does a shorter line of code, such as `return result`."""

_LETTERS = r"[\dA-Za-z_\u00c0-\u00d6\u00d8-\u00f6\u00f8-\u052f]+"  # Digits, and the Latin, Greek and Cyrillic scripts.
_WORD = re.compile(rf"{_LETTERS}(?:[-./:@]{_LETTERS})*")
_THOUSANDS_COMMA = re.compile(r"(?<=\d),(?=\d{3}(?!\d))")
_JSON_ESCAPE = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[nrt"\\/])')
_JSON_KEY = re.compile(r'"[\w-]+"\s*:')
_ID_OR_FIGURE = re.compile(r"\d|[^_]_[^_]|@|[a-z][A-Z]|\w\w\.[a-z]{2}")  # 4.5, user_id, a@b, getUser, main.py


class UsedDetails(NamedTuple):
    """The details that one reply used."""

    used: list[str]
    missing: dict[str, list[str]]
    """For each way of sending the turn, those that its prompt lacked."""


class DetailFinder:
    """Follows one conversation. Give it every turn, in order."""

    def __init__(self) -> None:
        self._contents_of = cache(_contents_of)  # A message stands in many prompts.
        self._read: set[str] = set()
        self._words: set[str] = set()
        self._possible_names: set[str] = set()

    def find(self, turn: PlayedTurn) -> UsedDetails:
        if turn.reply is None or not turn.is_comparable:
            return UsedDetails([], {way: [] for way in turn.requests})

        whole = [spoken(item.message) for item in turn.whole]
        self._learn_names([*whole, spoken(turn.reply)])
        candidates = self._details_in(turn.reply)
        # Every prompt holds the question and the instructions, so what they say cannot tell two prompts apart.
        always_sent = [turn.question.text]
        if not turn.app_text.has_passages_in_system:
            always_sent += [item.message.text for item in turn.whole if item.message.role == "system"]
        used = self._held(candidates, whole) - self._held(candidates, always_sent)

        missing = {way: sorted(used - self._held(used, _texts_sent(turn, way))) for way in turn.requests}
        return UsedDetails(sorted(used), missing)

    def _held(self, details: set[str], texts: Iterable[str]) -> set[str]:
        """Those of the details that stand in any of the texts."""
        held: set[str] = set()
        for text in texts:
            if len(held) == len(details):
                break
            held |= details & self._contents_of(text)
        return held

    def _learn_names(self, texts: Iterable[str]) -> None:
        for text in set(texts) - self._read:
            self._read.add(text)
            self._words |= self._contents_of(text)
            self._possible_names.update(_capitalized_within_sentences(_normalized(text)))

    def _details_in(self, reply: Message) -> set[str]:
        # A model reads the names of a tool and of its arguments in the tool's schema, so only the values count.
        values = [_JSON_KEY.sub("", call.arguments) for call in reply.calls]
        words = _WORD.findall(_normalized("\n".join([reply.text, *values])))
        details = {word for word in words if len(word) >= _SHORTEST_WORD and self._is_detail(word)}
        for code in _code_in(reply):
            details.update(_long_lines(_normalized(code)))
        return details

    def _is_detail(self, word: str) -> bool:
        if _ID_OR_FIGURE.search(word):
            return True
        is_ordinary_word = word.lower() in self._words or word.lower() in _common_words()
        return word in self._possible_names and not is_ordinary_word


def _texts_sent(turn: PlayedTurn, way: str) -> Iterator[str]:
    """The texts of a request, newest first. The headings and dates that unlost puts around quotes earn no credit."""
    if way != "unlost":
        yield from (spoken(item.message) for item in reversed(turn.requests[way]))
        return
    assert turn.built is not None
    for pieces in reversed(layout_of(turn.built.prompt)):
        for _, part, _ in pieces:
            if not isinstance(part, Section):
                yield spoken(part.message)
            elif part.passages:
                yield from (quote.text for quote in part.passages)
            else:
                yield part.body


def _contents_of(text: str) -> frozenset[str]:
    """Everything in a text that a detail can be equal to: its words and its lines."""
    text = _normalized(text)
    return frozenset([*_WORD.findall(text), *_long_lines(text)])


def _normalized(text: str) -> str:
    """Spells a value the same way in prose and in a tool's JSON."""
    unescaped = _JSON_ESCAPE.sub(lambda escape: json.loads(f'"{escape[0]}"'), text)
    return _THOUSANDS_COMMA.sub("", unescaped)


def _long_lines(text: str) -> list[str]:
    lines = (line.strip() for line in text.splitlines())
    return [line for line in lines if len(line) >= _SHORTEST_LINE]


def _code_in(reply: Message) -> Iterator[str]:
    """A reply's fenced blocks, and the inner lines of its calls' arguments, such as a file that it writes."""
    for block in code_blocks(reply.text):
        yield reply.text[block.body_start : block.body_stop]
    for call in reply.calls:
        if "\\n" in call.arguments:
            yield from _normalized(call.arguments).splitlines()[1:-1]


def _capitalized_within_sentences(text: str) -> Iterator[str]:
    """The capitalized words that follow a word in lower case or open a quoted string, and any that follow those."""
    previous_end = 0
    name_can_follow = False
    for match in _WORD.finditer(text):
        word = match[0]
        gap = text[previous_end : match.start()]
        may_be_name = gap.endswith('"') or (name_can_follow and gap in (" ", ", "))
        is_name = may_be_name and word[0].isupper()
        if is_name:
            yield word
        name_can_follow = is_name or word.islower()
        previous_end = match.end()


@cache
def _common_words() -> frozenset[str]:
    return frozenset(stopwords("en"))
