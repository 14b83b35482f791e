"""Spells out a fragment such as "And in Oslo?", which asks the question before it about something else.

Most fragments ask something new ("What about pricing?"), so one is spelled out only if it mirrors a single phrase of
that question.
"""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from unlost.consolidation import cues
from unlost.consolidation.cues import Words
from unlost.consolidation.reading import Sentence, asks, read

_BODY = 3  # The most words after a phrase's preposition and article.
_MARKS = "¿?,"
_LEADS = cues.PREPOSITIONS.words | cues.ARTICLES.words
_SMALL = _LEADS | cues.COMMON | cues.INQUIRES.words


def is_fragment(sentences: Sequence[Sentence]) -> bool:
    return len(sentences) == 1 and bool(_phrase(sentences[0].text)[1])


def spelled_out(fragment: str, question: str) -> str | None:
    """`question`, with the fragment's words in place of those that they mirror. None if that is in doubt."""
    lead, body = _phrase(fragment)
    if not (body and _inquires(question)):
        return None
    words = question.split()
    bare = tuple(word.strip(_MARKS) for word in words)
    if len(spans := list(_mirrored(lead, body, bare))) != 1:
        return None
    start, stop = spans[0]
    if set(_folded(bare[start:stop])) <= set(_folded(body)):
        return None  # It narrows the subject, or repeats it.
    if cues.JOINS.opens(_folded(bare[stop:])):
        return None  # It may stand for both of "Oslo or Bergen".
    mark = words[stop - 1].partition(bare[stop - 1])[2]
    return " ".join([*words[:start], " ".join(body) + mark, *words[stop:]])


def _inquires(text: str) -> bool:
    """Whether it is one question, for a fact. "Can you cancel the Oslo trip?" is not to be made about another."""
    if len(sentences := read(text)) != 1 or not asks(text) or (one := sentences[0]).kind != "question":
        return False
    if cues.CONTINUES.opens(_folded(one.written)) > 1 or cues.DENIES.within(one.words):
        return False  # "How about" and "Why not" propose something.
    return cues.INQUIRES.within(one.words) or bool(cues.VERBS.opens(one.words))


def _phrase(text: str) -> tuple[Words, Words]:
    """What follows "And" or "What about": any preposition and article, in lower case, and a few words of substance."""
    words = tuple(word.strip(_MARKS) for word in text.split(maxsplit=4 * _BODY) if word != "?")
    if not (asks(text) and (size := cues.CONTINUES.opens(_folded(words)))):
        return (), ()
    lead = tuple(takewhile(_LEADS.__contains__, _folded(words[size:])))
    body = words[size + len(lead) :]
    return (lead, body) if len(body) <= _BODY and all(map(_tells, body)) else ((), ())


def _mirrored(lead: Words, body: Words, words: Words) -> Iterator[tuple[int, int]]:
    """Spans that follow the same lead, and either end in the same word or hold a value of the same sort."""
    sorts, folded = set(map(_sort, body)), _folded(words)
    placed = cues.PREPOSITIONS.opens(lead)
    for start in range(max(1, len(lead)), len(words)):
        if not lead:  # A bare name may be of any sort: a person's after a city's.
            if len(body) == 1 and sorts == {_sort(words[start])} <= {"year", "month", "weekday"}:
                yield start, start + 1
        elif folded[start - len(lead) : start] == lead:
            run = tuple(takewhile(_tells, words[start:]))
            if len(body) > 1 and (head := body[-1].casefold()) in (later := _folded(run[1:_BODY])):
                yield start, start + 2 + later.index(head)
            elif placed and None not in sorts and (value := list(takewhile(lambda one: {_sort(one)} == sorts, run))):
                yield start, start + len(value)


def _sort(word: str) -> str | None:
    """Keeps "in May" from taking the place of "in Oslo"."""
    if word.isdecimal():
        return "year" if len(word) == 4 else "figure"
    named = (sort for sort, names in cues.CALENDAR.items() if word.casefold() in names.words)
    return next(named, "name" if word[:1].isupper() else None)


def _tells(word: str) -> bool:
    return bool(word) and word.casefold() not in _SMALL


def _folded(words: Words) -> Words:
    return tuple(map(str.casefold, words))
