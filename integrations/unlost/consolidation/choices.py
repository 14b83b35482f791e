"""Works out which of the assistant's options a reply such as "The second one." takes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unlost.consolidation import cues
from unlost.consolidation.reading import Sentence, asks, sentences_of

LONGEST_OFFER = 160
"""In characters."""

_NUMBERED = re.compile(r"^(?:#+ |\*\*)?(\d{1,2})[.)、] *(.+)", re.MULTILINE)
_BULLETED = re.compile(r"^[-*•] +(.+)", re.MULTILINE)
_VALUE = r"[A-Z\d][\w'’-]*(?: [A-Z\d][\w'’-]*)*"
_EITHER = re.compile(rf"(?<=\w )({_VALUE}),? (?:or|o|ou|oder) ({_VALUE})(?= ?[?？])")


class Choice(NamedTuple):
    question: str
    """What the assistant asked, if anything. It names no other option."""
    option: str


def chosen(reply: Sequence[Sentence], answer: str) -> Choice | None:
    """The option in `answer` that the reply names by its place. None if that is in doubt."""
    if len(places := _places(reply)) != 1 or all(word.isdecimal() for one in reply for word in one.words):
        return None  # A bare figure may answer a question rather than name an item.
    options = _listed(answer) or _alternatives(answer)
    if not -len(options) <= (place := places[0]) < len(options):
        return None
    choice = Choice(*(" ".join(text.split()) for text in options[place]))
    return choice if choice.option and sum(map(len, choice)) <= LONGEST_OFFER else None


def may_choose(reply: Sequence[Sentence], answer: str) -> bool:
    """Whether the reply's figures may be places in a list, and so say nothing by themselves."""
    return bool(_places(reply) and _listed(answer))


def _places(reply: Sequence[Sentence]) -> list[int]:
    """The indexes that a reply names, if it holds nothing else but the words that go with choosing."""
    words, places = tuple(word for sentence in reply for word in sentence.words), []
    if cues.PAUSES.within(words):
        return []
    while words:
        named = [(size, place) for place, ordinal in cues.PLACES.items() if (size := ordinal.opens(words))]
        if named or (words[0].isdecimal() and len(words[0]) < 3 and int(words[0])):
            size, place = max(named, default=(1, 0))
            places.append(place if named else int(words[0]) - 1)
        elif not (size := cues.CHOOSES.opens(words) or cues.FILLERS.opens(words)):
            return []
        words = words[size:]
    return places


def _listed(answer: str) -> list[Choice]:
    """The opening of each item of its one list, and the question that goes with the list."""
    numbered = _NUMBERED.findall(answer)
    if [int(number) for number, _ in numbered] != list(range(1, len(numbered) + 1)):
        return []
    items = [item for _, item in numbered] or _BULLETED.findall(answer)
    rest = sentences_of(_BULLETED.sub("", _NUMBERED.sub("", answer)).strip().rpartition("\n")[2])
    question = "".join(filter(asks, rest[-1:]))
    options = [Choice(question, "".join(sentences_of(item.replace("**", ""))[:1])) for item in items]
    return options if len(options) > 1 else []


def _alternatives(answer: str) -> list[Choice]:
    """Of a closing question between two names or figures, that question about each."""
    question = "".join(sentences_of(answer[-2 * LONGEST_OFFER :])[-1:])
    if (either := _EITHER.search(question)) is None or "," in question[: either.start()][-24:]:
        return []
    return [Choice(question[: either.start()] + one + question[either.end() :], one) for one in either.groups()]
