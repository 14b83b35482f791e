"""Which notes a prompt shows at its head, and which it restates beside the question. Pure policy."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

from unlost.memory.options import Options
from unlost.memory.window import recall, sections
from unlost.memory.working.notes import Standing
from unlost.memory.working.quotes import Quote, by_priority
from unlost.prompt.parts import Recalled, Section
from unlost.search.languages import content_terms, is_english
from unlost.search.terms import telling_terms

_RESTATED = 3
_ANY = ""
_ASKED_BY = {"home": "live home town city", "job": "job work", "employer": "employer work", "age": "age old"}
"""A question about one of these may recall the statement that was replaced, and share no word with the new one."""
_ASKING = {topic: content_terms(words) for topic, words in _ASKED_BY.items()}


def before(notes: Iterable[Standing], seq: int) -> list[Quote]:
    """Those of other conversations, and this one's up to `seq`."""
    return [shown for said, shown in notes if said.conversation or said.seq <= seq]


def at_head(notes: Sequence[Quote], name: str, room: int, options: Options) -> Section | None:
    return recall.packed(_passages(by_priority(notes), name, options), room, options, sections.notes_section)


class Restatable(NamedTuple):
    notes: list[Quote]
    english: bool
    """If they all are, a question's language makes no difference and is not guessed."""
    by_term: Mapping[str, list[int]]
    """The places of the notes that a question's term may bring up. Under `_ANY`, those that need none."""


def restatable(notes: Sequence[Quote]) -> Restatable:
    notes = [quote for quote in notes if quote.kind != "fact" or not quote.meaning.topics.isdisjoint(_ASKING)]
    by_term: dict[str, list[int]] = {}
    for place, quote in enumerate(notes):
        for term in _cues(quote):
            by_term.setdefault(term, []).append(place)
    return Restatable(notes, all(is_english(quote.meaning.about | quote.meaning.condition) for quote in notes), by_term)


def at_tail(
    far: Restatable, question: str, recalled: Collection[str], name: str, room: int, options: Options
) -> Section | None:
    """Instructions that share a word with the question, then those that hold for every answer."""
    asked = frozenset(telling_terms(question)) if far.english else content_terms(question)

    def bearing(quote: Quote) -> float:
        topics, about, condition, _, _ = quote.meaning
        if quote.kind == "fact":
            return quote.text not in recalled and any(asked & _ASKING.get(topic, frozenset()) for topic in topics)
        if quote.kind == "preference":
            return 0.5 * (quote.text not in recalled and len(asked & about) > 1)
        return 2 * len(asked & condition) + len(asked & about) + (0 if condition else 9 if "language" in topics else 1)

    places = sorted(set(chain.from_iterable(filter(None, map(far.by_term.get, (_ANY, *asked))))), reverse=True)
    ranked = sorted(filter(bearing, map(far.notes.__getitem__, places)), key=bearing, reverse=True)[:_RESTATED]
    if not ranked:
        return None
    return recall.packed(_passages(ranked, name, options), room, options, sections.reminder_section)


def _cues(quote: Quote) -> Iterable[str]:
    topics, about, condition, _, _ = quote.meaning
    if quote.kind == "fact":
        return chain.from_iterable(_ASKING.get(topic, ()) for topic in topics)
    return about if quote.kind == "preference" else about | condition if condition else (_ANY,)


def _passages(notes: Iterable[Quote], name: str, options: Options) -> list[Recalled]:
    found = (
        Recalled(q.at, q.conversation or name, q.seq, q.start, q.stop, "user", q.text, q.speaker, q.offset)
        for q in notes
    )
    return [sections.cited(passage, name, options.wording) for passage in found]
