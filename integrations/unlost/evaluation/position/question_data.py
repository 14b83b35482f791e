"""Turns a user's own questions, or the Natural Questions files of Liu et al., into tasks."""

import os
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.position.matching import mentions
from unlost.evaluation.position.tasks import Question, Task
from unlost.support.json_files import read_records

QuestionSource: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_INSTRUCTION = "Answer the question briefly, from the passages below. Most of them are irrelevant."
_ADVICE = 'Write each as {"question": "...", "answers": ["..."], "passage": "..."}, or in the format of Liu et al.'


@dataclass(frozen=True, slots=True)
class _Entry:
    """A question of the data, with the distractors that the data gives for it."""

    question: Question
    distractors: tuple[str, ...]


def question_tasks(data: QuestionSource, *, items: int, passages: int, seed: int) -> list[Task]:
    """Returns a sample of the questions, each as a task.

    With the same seed, a larger sample begins with the smaller one, so that cached replies are used again.
    """
    distinct = {(entry.question.text, entry.question.passage): entry for entry in _read_entries(data)}
    entries = list(distinct.values())
    if len(entries) < 2:
        raise MessageError(f"The probe needs at least 2 different questions, and got {len(entries)}. {_ADVICE}")

    all_passages = []
    for entry in entries:
        all_passages += [entry.question.passage, *entry.distractors]
    pool = list(dict.fromkeys(all_passages))

    random.Random(seed).shuffle(entries)
    tasks = []
    for index, entry in enumerate(entries[:items]):
        rng = random.Random(f"{seed}/{index}")
        distractors = _choose_distractors(entry, pool, passages - 1, rng)
        tasks.append(Task(_INSTRUCTION, (entry.question,), distractors))
    return tasks


def _choose_distractors(entry: _Entry, pool: list[str], count: int, rng: random.Random) -> tuple[str, ...]:
    """Returns passages that lack the answer: the question's own distractors first, then others from the pool."""
    question = entry.question
    chosen: dict[str, None] = {}  # A set that keeps its order.
    for text in chain(entry.distractors, _in_random_order(pool, rng)):
        if text != question.passage and not mentions(text, question.answers):
            chosen[text] = None
        if len(chosen) == count:
            return tuple(chosen)
    raise ConfigurationError(
        f"The question {question.text!r:.60} needs {count} passages without its answer, and the data holds "
        f"{len(chosen)}. Add questions or distractors, or lower passages (--passages)."
    )


def _in_random_order(pool: list[str], rng: random.Random) -> Iterator[str]:
    """Shuffles only as far as the caller reads, since a question needs few passages of a large pool."""
    remaining = pool.copy()
    while remaining:
        index = rng.randrange(len(remaining))
        remaining[index], remaining[-1] = remaining[-1], remaining[index]
        yield remaining.pop()


def _read_entries(data: QuestionSource) -> Iterator[_Entry]:
    records: Iterable[tuple[int, object]]
    if isinstance(data, str | os.PathLike):
        place = f"{os.fspath(data)}, line"
        records = read_records(data)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        place = "Question"
        records = enumerate(data, 1)
    else:
        raise ConfigurationError(f"data is a {type(data).__name__}. Pass a file's path or a list of questions.")

    for number, record in records:
        try:
            yield _read_entry(record)
        except MessageError as error:
            raise MessageError(f"{place} {number}: {error} {_ADVICE}") from None


def _read_entry(record: object) -> _Entry:
    if not isinstance(record, Mapping):
        raise MessageError(f"a question must be an object, not {type(record).__name__}.")
    text = _read_text(record.get("question"), "question")

    given_answers = record.get("answers", record.get("answer"))
    answers = tuple(_read_answer(answer) for answer in _as_list(given_answers))
    if not answers:
        raise MessageError('"answers" is missing or empty.')

    if record.get("ctxs") is None:
        passage, distractors = record.get("passage"), _as_list(record.get("distractors"))
    else:
        passage, distractors = _split_contexts(_as_list(record["ctxs"]))
    question = Question(text, answers, _read_passage(passage, "passage"))
    return _Entry(question, tuple(_read_passage(distractor, "distractors") for distractor in distractors))


def _split_contexts(contexts: list[Any]) -> tuple[object, list[Any]]:
    """Returns the passage with the answer, and the distractors, from the "ctxs" of a record by Liu et al."""
    if not all(isinstance(context, Mapping) for context in contexts):
        raise MessageError('"ctxs" must be a list of objects.')

    gold, with_answer, distractors = [], [], []
    for context in contexts:
        if _read_flag(context, "isgold"):
            gold.append(context)
        elif _read_flag(context, "hasanswer"):
            with_answer.append(context)
        else:
            distractors.append(context)

    candidates = gold or with_answer
    if not candidates:
        raise MessageError('no passage in "ctxs" has "isgold": true.')
    return candidates[0], distractors


def _read_flag(context: Mapping[str, Any], name: str) -> bool:
    value = context.get(name)
    if value not in (True, False, None):
        raise MessageError(f'"{name}" is {value!r:.20}, but must be true or false.')
    return bool(value)


def _as_list(value: object) -> list[Any]:
    if value is None:
        return []
    if isinstance(value, list | tuple):
        return list(value)
    return [value]


def _read_answer(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) in (int, float):  # `isinstance` would let a bool in.
        return str(value)
    return _read_text(value, "answers")


def _read_passage(value: object, field: str) -> str:
    if not isinstance(value, Mapping):
        return _read_text(value, field)
    text = _read_text(value.get("text"), "text")
    title = str(value.get("title") or "").strip()
    return f"{title}: {text}" if title else text


def _read_text(value: object, field: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise MessageError(f'"{field}" is missing, empty or not text.')
    return value.strip()
