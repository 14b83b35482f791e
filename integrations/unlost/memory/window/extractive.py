"""A summary with no model: the sentences that carry the most facts, in the order they were said."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

from unlost.memory.working.doubts import FICTION
from unlost.messages import Message
from unlost.prompt.parts import label
from unlost.search.indexing import name_of, thinking_end
from unlost.search.terms import COMMON, terms
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import fitting_length

_SENTENCE = re.compile(r"\S.{0,239}?(?:[.!?](?=\s|$)|[。！？]|$)|\S.{0,239}", re.MULTILINE)
_FACT = re.compile(r"\d+|(?<=[a-z,] )[A-Z]\w+")
_PERSONAL = re.compile(r"\b(?:I|my|we|our|must|never|always|prefer|remember)\b|我|必须|不要|记住", re.IGNORECASE)
_TELLING = re.compile(r"(?:\w+: )?(?:I|my|we|our|the|it|there|he|she|they)\b", re.IGNORECASE)
_WANTING = re.compile(r"[?？]|\b(?:want|need|please|you|wish|like (?:to|an?)|must|should)\b", re.IGNORECASE)
_ENDS = 1500
_REQUEST, _OUTCOME = 240, 160
_OLD_SHARE = 0.6
_USER, _OTHER = range(2)
_ROLES = ("user: ", "user (", "assistant: ", "assistant (")


class _Line(NamedTuple):
    place: int
    text: str
    words: frozenset[str]
    rank: int


def extract(
    earlier: str, messages: Sequence[Message], max_tokens: int, counter: TokenCounter, noted: Collection[str] = ()
) -> str:
    """The earlier summary and the messages, merged. The earlier one keeps at least its share, if it needs it.

    Sentences that are `noted` are shown elsewhere, or have been replaced.
    """
    old = _lines(
        (sentence, _OTHER if line.startswith("assistant") else _USER)
        for line in earlier.splitlines()
        # A line that this module wrote is one unit already. A model's paragraph is several.
        for sentence in ([line] if line.startswith(_ROLES) else _sentences(line))
    )
    new = _lines(unit for turn in _turns(messages) for unit in _units(turn, noted))
    seen = Counter(word for line in (*old, *new) for word in line.words)
    kept_old, kept_new, room = list[_Line](), list[_Line](), max_tokens
    for rank in (_USER, _OTHER):  # The assistant's own lines get what the user's leave.
        olds, news = ([line for line in lines if line.rank == rank] for lines in (old, new))
        share = min(counter.text("\n".join(line.text for line in olds)) + len(olds), int(_OLD_SHARE * room))
        room -= _take(news, seen, room - share, counter, kept_new)
        room -= _take(olds, seen, room, counter, kept_old)
    if text := "\n".join(dict.fromkeys(line.text for line in (*sorted(kept_old), *sorted(kept_new)))):
        return text if counter.text(text) <= max_tokens else text.rpartition("\n")[0]
    text = next((line.text.rpartition(" → ")[2] for line in (*new, *old)), "")  # Never a request alone.
    return text[: fitting_length(text, max_tokens, counter)]


def _turns(messages: Sequence[Message]) -> list[list[Message]]:
    turns: list[list[Message]] = []
    for message in messages:
        if not turns or (message.role == "user" and turns[-1][-1].role != "user"):
            turns.append([])
        turns[-1].append(message)
    return turns


def _units(turn: Sequence[Message], noted: Collection[str]) -> Iterator[tuple[str, int]]:
    """What may be a request is one unit with its outcome: alone, a model would take it for one that is still open."""
    answers = [
        (m, said) for m in turn if m.role == "assistant" and (said := _sentences(m.text[thinking_end(m.text) :]))
    ]
    outcome, used = "(no answer)", list[str]()
    if answers:
        for sentence in answers[-1][1]:  # Past an opening such as "Sure!".
            if not used or len(" ".join([*used, sentence])) <= _OUTCOME or len(" ".join(used)) < _OUTCOME // 8:
                used.append(sentence)
            else:
                break
        outcome = f"{_label(answers[-1][0])}: {' '.join(used)}"
    paired = False
    for message in turn:
        request, pretending = "", False
        for sentence in _sentences(message.text) if message.role == "user" else ():
            if sentence in noted:
                continue
            pretending = pretending or bool(FICTION.search(sentence))  # Alone, what follows would read as true.
            if not pretending and _TELLING.match(sentence) and not _WANTING.search(sentence):
                yield f"{_label(message)}: {sentence}", _USER
                continue
            if len(request) + len(sentence) > _REQUEST and request:
                yield f"{_label(message)}:{request} → {outcome}", _USER
                request = ""
            request, paired = f"{request} {sentence}", True
        if request:
            yield f"{_label(message)}:{request} → {outcome}", _USER
    results = {message.call_id: message.text for message in turn if message.role == "tool"}
    for call in (call for message in turn if not answers for call in message.calls):  # Its steps are all there is.
        result = " ".join(results.get(call.id, "")[:_OUTCOME].split())
        yield f"assistant: {' '.join(f'{call.name}({call.arguments[:_OUTCOME]})'.split())} → {result}", _OTHER
    for message, said in answers:
        rest = said[len(used) :] if paired and message is answers[-1][0] else said
        yield from ((f"{_label(message)}: {sentence}", _OTHER) for sentence in rest)


def _label(message: Message) -> str:
    return label(message.role, name_of(message))


def _sentences(text: str) -> list[str]:
    if len(text) > 2 * _ENDS:
        text = f"{text[:_ENDS]}\n{text[-_ENDS:]}"
    return [" ".join(sentence.split()) for sentence in _SENTENCE.findall(text)]


def _lines(ranked: Iterable[tuple[str, int]]) -> list[_Line]:
    distinct = enumerate(dict(ranked).items())
    return [_Line(place, text, frozenset(terms(text)) - COMMON, rank) for place, (text, rank) in distinct]


def _take(lines: list[_Line], seen: Counter[str], room: int, counter: TokenCounter, kept: list[_Line]) -> int:
    """Adds the best that fit to `kept`, and returns their tokens."""

    def worth(line: _Line) -> tuple[float, int]:
        novelty = sum(1 / seen[word] for word in sorted(line.words))
        facts = min(3, len(_FACT.findall(line.text))) + bool(_PERSONAL.search(line.text))
        asks = "?" in line.text or "？" in line.text
        return (0.5 if asks else 1) * (novelty + facts) / (len(line.words) + 4) ** 0.5, line.place

    used = misses = 0
    for line in sorted(lines, key=worth, reverse=True):
        tokens = counter.text(line.text) + 1
        if used + tokens <= room:
            kept.append(line)
            used += tokens
        elif (misses := misses + 1) > 8:
            break
    return used
