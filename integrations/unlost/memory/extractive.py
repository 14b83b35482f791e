"""A summary with no model: the sentences that carry the most facts, in the order they were said."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unlost.messages import Message
from unlost.placement.cutting import fitting_length
from unlost.search.terms import COMMON, terms
from unlost.tokens import TokenCounter

_SENTENCE = re.compile(r"\S.{0,239}?(?:[.!?](?=\s|$)|[。！？]|$)|\S.{0,239}", re.MULTILINE)
_FACT = re.compile(r"\d+|(?<=[a-z,] )[A-Z]\w+")
_PERSONAL = re.compile(r"\b(?:I|my|we|our|must|never|always|prefer|remember)\b|我|必须|不要|记住", re.IGNORECASE)
_ENDS = 1500
_OLD_SHARE = 0.6
_WEIGHT = {"user": 1.5, "assistant": 1.0}


class _Line(NamedTuple):
    place: int
    text: str
    words: frozenset[str]
    weight: float


def extract(earlier: str, messages: Sequence[Message], max_tokens: int, counter: TokenCounter) -> str:
    """The earlier summary and the messages, merged. The earlier one keeps at least its share, if it needs it."""
    old = _lines(
        (sentence, _WEIGHT.get(line.partition(":")[0], 1.5))
        for line in earlier.splitlines()
        for sentence in _split(line)
    )
    new = _lines(
        (f"{message.role}: {sentence}", _WEIGHT[message.role])
        for message in messages
        if message.role in _WEIGHT
        for sentence in _sentences(message.text)
    )
    seen = Counter(word for line in (*old, *new) for word in line.words)
    kept_new, used = _best(new, seen, max_tokens - min(counter.text(earlier), int(_OLD_SHARE * max_tokens)), counter)
    kept_old, _ = _best(old, seen, max_tokens - used, counter)
    text = "\n".join(dict.fromkeys([*kept_old, *kept_new])) or next((line.text for line in (*new, *old)), "")
    return text[: fitting_length(text, max_tokens, counter)]


def _split(line: str) -> list[str]:
    """A line that this module wrote is one sentence already. A model's paragraph is several."""
    return [line] if line.partition(": ")[0] in _WEIGHT else _sentences(line)


def _sentences(text: str) -> list[str]:
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    return [" ".join(sentence.split()) for sentence in _SENTENCE.findall(text)]


def _lines(weighted: Iterable[tuple[str, float]]) -> list[_Line]:
    distinct = enumerate(dict(weighted).items())
    return [_Line(place, text, frozenset(terms(text)) - COMMON, weight) for place, (text, weight) in distinct]


def _best(lines: list[_Line], seen: Counter[str], room: int, counter: TokenCounter) -> tuple[list[str], int]:
    def worth(line: _Line) -> tuple[float, int]:
        novelty = sum(1 / seen[word] for word in sorted(line.words))
        facts = min(3, len(_FACT.findall(line.text))) + bool(_PERSONAL.search(line.text))
        asks = line.text.endswith(("?", "？"))
        return line.weight * (0.5 if asks else 1) * (novelty + facts) / (len(line.words) + 4) ** 0.5, line.place

    kept, used, misses = [], 0, 0
    for line in sorted(lines, key=worth, reverse=True):
        tokens = counter.text(line.text) + 1
        if used + tokens <= room:
            kept.append(line)
            used += tokens
        elif (misses := misses + 1) > 8:
            break
    return [line.text for line in sorted(kept)], used
