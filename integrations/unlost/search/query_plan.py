"""Decides which queries to send to a retriever for a turn that may depend on the turns before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unlost.tasks.exchanges import Exchange
from unlost.tasks.subjects import is_question, keywords_of, subject_terms, word_count
from unlost.tasks.tracking import Tasks
from unlost.tasks.turn_features import TurnFeatures
from unlost.text.sentences import sentences

_QUESTION_CHARACTERS = 300
_ANSWER_CHARACTERS = 200
_SUBJECT_WORDS = 4
"""Earlier questions are added to a query until they have this many words that name a subject."""
_FEW_WORDS = 2
_SELF_CONTAINED_WORDS = 5
"""A turn with more subject words than this is searched for alone."""
_SELF_CONTAINED_WORDS_DESPITE_PRONOUN = 12
"""The same limit for a turn that says "it"."""


class RequiredOverlap(NamedTuple):
    """How much one passage must share with the turn, and with the earlier questions, to show that they are linked."""

    own: float
    earlier: float


_OVERLAP_IF_IT_POINTS_BACK = RequiredOverlap(own=0.5, earlier=0.3)
_OVERLAP_IF_IT_SEEMS_COMPLETE = RequiredOverlap(own=1.0, earlier=0.6)


@dataclass(frozen=True, slots=True)
class QueryPlan:
    """The queries for one turn, and what `fuse` needs to merge their results."""

    queries: tuple[str, ...]
    """One to three queries. The first is the turn itself, as the app would search for it."""
    question: str
    """The turn, with as much of the conversation as it needs to be understood. A scorer judges passages by this."""
    own_terms: frozenset[str] = frozenset()
    """The terms of the turn's own subject."""
    earlier_terms: frozenset[str] = frozenset()
    """The keywords of the earlier questions that the turn does not have."""
    required_overlap: RequiredOverlap | None = None
    """The further queries' results count only if some passage has this overlap. With None they always count."""
    is_ambiguous: bool = False
    """Whether the turn could be a follow-up or a new subject alike, if no passage has its words."""


def plan(turn: Exchange, earlier: Sequence[Exchange]) -> QueryPlan:
    """Plans the queries for a turn by rules. `earlier` comes oldest first."""
    plain_search = QueryPlan((turn.question,), turn.question)
    earlier = of_same_speaker(turn, earlier)
    if not earlier:
        return plain_search

    tasks = Tasks(map(TurnFeatures, [*earlier, turn._replace(speaker=earlier[-1].speaker)]))
    features = tasks.readings[-1]
    same_task = [earlier[index] for index in tasks.pieces(tasks.last)[:-1]]
    subject_turns = same_task or _latest_subject(earlier)
    questions = [clipped(exchange.question) for exchange in subject_turns]
    earlier_terms = keywords_of(" ".join(questions))
    # A turn with no subject, such as "Yes", adds nothing to a query. The offer that it accepts takes its place.
    if features.subject:
        own_words, offer = turn.question, ""
    else:
        own_words, offer = "", _closing_offer(earlier[-1].answer)
    if not questions and not offer:
        return plain_search
    if not same_task and _stands_alone(features, earlier_terms):
        return plain_search

    answer_start = ""
    if subject_turns:
        answer_start = " ".join(subject_turns[-1].answer[:_ANSWER_CHARACTERS].split())
    with_questions = _joined(own_words, *reversed(questions))
    with_answer = _joined(own_words, offer, *reversed(questions), answer_start)
    queries = _distinct(turn.question, with_questions, with_answer)
    completed = _joined(*questions, offer, own_words)

    if same_task:
        return QueryPlan(queries, completed, features.subject)
    if features.leans and word_count(features.subject) <= _FEW_WORDS:
        return QueryPlan(queries, completed, features.subject, is_ambiguous=bool(features.subject))

    if features.leans:
        question, overlap = completed, _OVERLAP_IF_IT_POINTS_BACK
    else:
        question, overlap = turn.question, _OVERLAP_IF_IT_SEEMS_COMPLETE
    return QueryPlan(
        queries,
        question,
        own_terms=features.subject,
        earlier_terms=earlier_terms - features.subject,
        required_overlap=overlap,
        is_ambiguous=not (features.asks or features.requests),
    )


def plan_with_rewrite(turn: str, question: str) -> QueryPlan:
    """Plans the queries for a turn that a model has rewritten as a standalone `question`."""
    return QueryPlan(_distinct(turn, question), question)


def of_same_speaker(turn: Exchange, earlier: Sequence[Exchange]) -> list[Exchange]:
    """Returns the earlier turns of whoever speaks now. If the app does not name them, it is whoever spoke last."""
    return [exchange for exchange in earlier if exchange.speaker == (turn.speaker or earlier[-1].speaker)]


def clipped(text: str, max_length: int = _QUESTION_CHARACTERS) -> str:
    """Shortens a text to one line. It keeps both ends, because a question stands at either end of pasted text."""
    if len(text) > max_length:
        half = max_length // 2
        text = f"{text[:half]} … {text[-half:]}"
    return " ".join(text.split())


def _stands_alone(turn: TurnFeatures, earlier_terms: frozenset[str]) -> bool:
    """Tells whether the turn is long enough to be searched for alone, names the earlier subject, or only thanks."""
    if turn.only_thanks:
        return True
    words = word_count(turn.subject)
    if turn.leans:
        return words > _SELF_CONTAINED_WORDS_DESPITE_PRONOUN
    return words > _SELF_CONTAINED_WORDS or word_count(turn.keywords & earlier_terms) >= _FEW_WORDS


def _latest_subject(earlier: Sequence[Exchange]) -> list[Exchange]:
    """Returns the last turns that had a subject, oldest first, and as many as it takes to name that subject."""
    found = []
    words = 0.0
    for exchange in reversed(earlier):
        if terms := subject_terms(clipped(exchange.question)):
            found.append(exchange)
            words += word_count(terms)
        if words >= _SUBJECT_WORDS:
            break
    return found[::-1]


def _closing_offer(answer: str) -> str:
    """Returns the question that ends an answer, which is what a "yes" would accept."""
    ending = sentences(answer[-_ANSWER_CHARACTERS:].strip())
    if ending and is_question(ending[-1]) and subject_terms(ending[-1]):
        return ending[-1]
    return ""


def _joined(*texts: str) -> str:
    return " ".join(text.strip() for text in dict.fromkeys(texts) if text.strip())


def _distinct(turn: str, *others: str) -> tuple[str, ...]:
    """Returns the turn, and then each other query that is neither blank nor a repeat."""
    new = [other for other in others if other.strip() not in ("", turn.strip())]
    return (turn, *dict.fromkeys(new))
