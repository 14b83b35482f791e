"""What to search for when a turn may lean on the conversation. Pure functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unlost.tasks.exchanges import Exchange
from unlost.tasks.subjects import is_question, keywords_of, subject_terms, word_count
from unlost.tasks.tracking import Tasks
from unlost.tasks.turn_features import TurnFeatures
from unlost.text.sentences import sentences

_QUESTION = 300  # Characters of an earlier question, and of the start of an answer.
_ANSWER = 200
_SUBJECT_WORDS = 4  # Earlier questions are taken until they have this many.
_FEW_WORDS = 2
_SHORT_WORDS = 5
_MANY_WORDS = 12


class Proof(NamedTuple):
    """The shares of the turn's words and of the earlier ones that a passage must hold, to show that they are linked."""

    own: float
    earlier: float


_IF_IT_POINTS_BACK = Proof(own=0.5, earlier=0.3)
_IF_IT_SEEMS_COMPLETE = Proof(own=1.0, earlier=0.6)


@dataclass(frozen=True, slots=True)
class QueryPlan:
    queries: tuple[str, ...]
    """One to three. The first is the turn itself, as the app would search for it."""
    question: str
    """The turn, completed as far as it needs to be: what a scorer should judge passages by."""
    own_terms: frozenset[str] = frozenset()
    earlier_terms: frozenset[str] = frozenset()
    proof: Proof | None = None
    """None if the turn surely needs the conversation."""
    is_ambiguous: bool = False
    """Whether, if no passage has its words, the turn may as well go on with the subject as leave it."""


def alone(turn: str) -> QueryPlan:
    return QueryPlan((turn,), turn)


def rewritten(turn: str, question: str) -> QueryPlan:
    """The searches for a turn that a model has written as a standalone `question`."""
    return QueryPlan(_distinct(turn, question), question)


def plan(turn: Exchange, earlier: Sequence[Exchange]) -> QueryPlan:
    """The searches for a turn. `earlier` comes oldest first."""
    earlier = of_same_speaker(turn, earlier)
    if not earlier:
        return alone(turn.question)
    tasks = Tasks([*earlier, turn._replace(speaker=earlier[-1].speaker)])
    reading = tasks.readings[-1]
    pieces = [earlier[index] for index in tasks.pieces(tasks.last)[:-1]]
    subjects = pieces or _latest_subject(earlier)
    questions = [clipped(exchange.question) for exchange in subjects]
    earlier_terms = keywords_of(" ".join(questions))
    offer = "" if reading.subject else _closing_question(earlier[-1].answer)
    if not (questions or offer) or (not pieces and _stands_alone(reading, earlier_terms)):
        return alone(turn.question)

    own = turn.question if reading.subject else ""
    answer = " ".join(subjects[-1].answer[:_ANSWER].split()) if subjects else ""
    with_questions = _joined(own, *reversed(questions))
    with_answer = _joined(own, offer, *reversed(questions), answer)
    queries = _distinct(turn.question, with_questions, with_answer)
    completed = _joined(*questions, offer, own)

    is_short = word_count(reading.subject) <= _FEW_WORDS
    if pieces or (reading.leans and is_short):
        return QueryPlan(queries, completed, reading.subject, is_ambiguous=not pieces and bool(reading.subject))
    return QueryPlan(
        queries,
        completed if reading.leans else turn.question,
        reading.subject,
        earlier_terms - reading.subject,
        _IF_IT_POINTS_BACK if reading.leans else _IF_IT_SEEMS_COMPLETE,
        is_ambiguous=not (reading.asks or reading.requests),
    )


def of_same_speaker(turn: Exchange, earlier: Sequence[Exchange]) -> list[Exchange]:
    """The earlier turns of whoever speaks now. If the app does not say who that is, it is whoever spoke last."""
    return [exchange for exchange in earlier if exchange.speaker == (turn.speaker or earlier[-1].speaker)]


def _stands_alone(turn: TurnFeatures, earlier_terms: frozenset[str]) -> bool:
    """Whether the turn is long enough to be searched for alone, names the earlier subject itself, or only thanks."""
    if turn.only_thanks:
        return True
    words = word_count(turn.subject)
    if turn.leans:
        return words > _MANY_WORDS
    return words > _SHORT_WORDS or word_count(turn.keywords & earlier_terms) >= _FEW_WORDS


def clipped(text: str, most: int = _QUESTION) -> str:
    """One line of at most about `most` characters. A question stands at either end of pasted text."""
    if len(text) > most:
        text = f"{text[: most // 2]} … {text[-(most // 2) :]}"
    return " ".join(text.split())


def _latest_subject(earlier: Sequence[Exchange]) -> list[Exchange]:
    """The last turns that had a subject, oldest first, as many as it takes to name it."""
    found, words = [], 0.0
    for exchange in reversed(earlier):
        if terms := subject_terms(clipped(exchange.question)):
            found.append(exchange)
            words += word_count(terms)
        if words >= _SUBJECT_WORDS:
            break
    return found[::-1]


def _closing_question(answer: str) -> str:
    """What a "yes" would accept."""
    last = "".join(sentences(answer[-_ANSWER:].strip())[-1:])
    return last if is_question(last) and subject_terms(last) else ""


def _joined(*texts: str) -> str:
    return " ".join(text.strip() for text in dict.fromkeys(texts) if text.strip())


def _distinct(turn: str, *others: str) -> tuple[str, ...]:
    return (turn, *dict.fromkeys(other for other in others if other.strip() not in ("", turn.strip())))
