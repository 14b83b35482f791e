"""What to search for when a turn leans on the conversation, and how to fuse what is found. Pure functions.

The turn is searched for alone, and with the conversation. Nothing decides beforehand whether it changed the subject:
a passage that only the conversation found counts for as much as it has of the turn's own words.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from unlost.messages import FORGOTTEN, Message
from unlost.search.subjects import is_question, points_back, subject_terms, word_count
from unlost.text.sentences import sentences
from unlost.text.terms import terms
from unlost.text.thinking import without_thinking

T = TypeVar("T")

EXCHANGES = 8
"""How far back a subject is looked for."""
_QUESTION = 300  # Characters of an earlier question, and of the start of an answer.
_ANSWER = 200
_PASSAGE = 4000
_FEW_WORDS = 2  # A turn with no more words of its own than this leans on the conversation.
_SUBJECT_WORDS = 4  # Earlier questions are taken until they have this many.
_MANY_WORDS = 40  # Beside a turn this long, the conversation would not change a search.


class Exchange(NamedTuple):
    question: str
    answer: str


class Query(NamedTuple):
    text: str
    weight: float = 1.0


@dataclass(frozen=True, slots=True)
class Plan:
    queries: tuple[Query, ...]
    """One to three. The first is the turn itself or, if that has nothing to search for, the last question that had."""
    question: str
    """The turn, completed as far as it needs to be: what a scorer should judge passages by."""
    terms: tuple[str, ...] = ()
    """Those of the first query."""
    floor: float = 1.0
    """The share of its votes that a passage keeps if it has none of `terms`."""


@dataclass(frozen=True, slots=True)
class Fused(Generic[T]):
    item: T
    search: int
    """The index of the query that ranked it best, which is the one that its score is from."""


def exchanges_before(turn: str | None, newest_first: Iterable[Message]) -> list[Exchange]:
    """The last few questions with their answers, oldest first. It reads no more messages than it needs.

    Agents store a turn before they search, so `turn` is left out if it is the last question and has no final answer.
    """
    found: list[Exchange] = []
    answer, running = "", True
    for message in newest_first:
        text = "" if message.text == FORGOTTEN else message.text
        if message.role == "assistant":
            answer = answer or without_thinking(text)
            running = running and bool(message.calls)
        elif message.role == "user":
            if not (running and turn is not None and text.strip() == turn.strip()):
                found.append(Exchange(text.strip(), answer))
            answer, running = "", False
            if len(found) == EXCHANGES:
                break
    return found[::-1]


def alone(question: str) -> Plan:
    return Plan((Query(question),), question)


def plan(turn: str, earlier: Sequence[Exchange]) -> Plan:
    """The searches for a turn. `earlier` comes oldest first."""
    own = subject_terms(turn)
    subjects = [Exchange(clipped(question), answer) for question, answer in earlier if subject_terms(clipped(question))]
    if not own and subjects:
        return _same_subject(turn, subjects, earlier[-1].answer)
    if not earlier or word_count(own) > _MANY_WORDS:
        return alone(turn)
    if not subjects:  # After a greeting, only an offer in the answer can be a subject.
        offer = "" if own else _closing_question(earlier[-1].answer)
        return alone(_joined(offer, turn) if offer else turn)
    questions = _questions(subjects)
    leans = word_count(own) <= _FEW_WORDS
    weight, floor = (1.0, 0.6) if leans else (0.7, 0.25)
    queries = _distinct(
        Query(turn),
        Query(_joined(turn, *questions), weight),
        Query(_joined(turn, *questions, _start(subjects[-1].answer)), weight),
    )
    completed = _joined(*questions[::-1], turn) if leans or points_back(turn) else turn
    return Plan(queries, completed, tuple(own), floor)


def fuse(
    plan: Plan,
    results: Sequence[Sequence[T]],
    *,
    key: Callable[[T], Hashable],
    text: Callable[[T], str],
    limit: int | None = None,
) -> list[Fused[T]]:
    """One ranking of the results of `plan.queries`, by weighted reciprocal rank. It is as long as the longest of them.

    The first query's best result is never left out of two or more.
    """
    votes: defaultdict[Hashable, float] = defaultdict(float)
    best: dict[Hashable, tuple[int, Fused[T]]] = {}
    for search, (query, found) in enumerate(zip(plan.queries, results, strict=True)):
        seen: Counter[Hashable] = Counter()
        for rank, item in enumerate(found, 1):
            seen[name := key(item)] += 1
            name = name, seen[name]  # What one search tells apart stays apart.
            votes[name] += query.weight / (1 + rank)
            if name not in best or rank < best[name][0]:
                best[name] = rank, Fused(item, search)
    if len(results) > 1:
        shares = _shares(plan.terms, [text(fused.item) for _, fused in best.values()])
        for name, share in zip(best, shares, strict=True):
            votes[name] *= plan.floor + (1 - plan.floor) * share
    ranked = sorted(votes, key=votes.__getitem__, reverse=True)[: limit or max(map(len, results))]
    if results[0] and len(ranked) > 1 and (first := next(iter(best))) not in ranked:
        ranked[-1] = first
    return [best[name][1] for name in ranked]


def clipped(text: str, most: int = _QUESTION) -> str:
    """One line of at most about `most` characters. A question stands at either end of pasted text."""
    if len(text) > most:
        text = f"{text[: most // 2]} … {text[-(most // 2) :]}"
    return " ".join(text.split())


def _same_subject(turn: str, subjects: Sequence[Exchange], last_answer: str) -> Plan:
    """The searches of the last turn that had a subject, now with its answer. A "yes" may accept an offer, too."""
    question, answer = subjects[-1]
    asked, offer = plan(question, subjects[:-1]), _closing_question(last_answer)
    answered = Query(_joined(clipped(turn), offer, *_questions(subjects), _start(answer)))
    queries = _distinct(*asked.queries[:2], answered)
    return Plan(queries, _joined(asked.question, offer), (*asked.terms, *subject_terms(offer)), asked.floor)


def _questions(subjects: Sequence[Exchange]) -> list[str]:
    """Newest first."""
    questions, words = [], 0.0
    for question, _ in reversed(subjects):
        questions.append(question)
        if (words := words + word_count(subject_terms(question))) >= _SUBJECT_WORDS:
            break
    return questions


def _shares(wanted: Sequence[str], texts: Sequence[str]) -> list[float]:
    """How much of `wanted` each text holds, beside the one that holds most. A rare term weighs more."""
    held = [set(wanted).intersection(terms(text[:_PASSAGE])) if wanted else set() for text in texts]
    holders = Counter(term for found in held for term in found)
    sums = [math.fsum(math.log(1 + len(texts) / holders[term]) for term in found) for found in held]
    most = max(sums, default=0.0)
    return [value / most if most else 1.0 for value in sums]


def _closing_question(answer: str) -> str:
    last = "".join(sentences(answer[-_ANSWER:].strip())[-1:])
    return last if is_question(last) and subject_terms(last) else ""


def _start(answer: str) -> str:
    return " ".join(answer[:_ANSWER].split())


def _joined(*texts: str) -> str:
    return " ".join(text.strip() for text in dict.fromkeys(texts) if text.strip())


def _distinct(*queries: Query) -> tuple[Query, ...]:
    first: dict[str, Query] = {}
    for query in queries:
        first.setdefault(query.text.strip(), query)
    return tuple(first.values())
