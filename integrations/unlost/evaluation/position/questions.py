"""Turns a user's own questions, or the Natural Questions files of Liu et al., into tasks."""

import os
import random
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.position.tasks import Question, Task, mentions
from unlost.support.json_files import read_records

Data: TypeAlias = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_INSTRUCTION = "Answer the question briefly, from the passages below. Most of them are irrelevant."
_SHAPE = 'Write each as {"question": "...", "answers": ["..."], "passage": "..."}, or in the format of Liu et al.'


@dataclass(frozen=True, slots=True)
class _Entry:
    question: Question
    distractors: tuple[str, ...]


def question_tasks(data: Data, *, items: int, passages: int, seed: int) -> list[Task]:
    """A seeded sample. A larger one begins with a smaller one, so the replies to that are used again."""
    entries = list({(entry.question.text, entry.question.passage): entry for entry in _entries(data)}.values())
    if len(entries) < 2:
        raise MessageError(f"The probe needs at least 2 different questions, and got {len(entries)}. {_SHAPE}")
    pool = list(dict.fromkeys(text for entry in entries for text in (entry.question.passage, *entry.distractors)))
    random.Random(seed).shuffle(entries)
    return [
        Task(_INSTRUCTION, (entry.question,), _distractors(entry, pool, passages - 1, random.Random(f"{seed}/{i}")))
        for i, entry in enumerate(entries[:items])
    ]


def _distractors(entry: _Entry, pool: list[str], count: int, chance: random.Random) -> tuple[str, ...]:
    """The question's own first, then other questions' passages. None of them holds the answer."""
    question, chosen = entry.question, dict[str, None]()
    for text in chain(entry.distractors, _shuffled(pool, chance)):
        if text != question.passage and not mentions(text, question.answers):
            chosen[text] = None
        if len(chosen) == count:
            return tuple(chosen)
    raise ConfigurationError(
        f"The question {question.text!r:.60} needs {count} passages without its answer, and the data holds "
        f"{len(chosen)}. Add questions or distractors, or lower passages (--passages)."
    )


def _shuffled(pool: list[str], chance: random.Random) -> Iterator[str]:
    left = pool.copy()
    while left:
        index = chance.randrange(len(left))
        left[index], left[-1] = left[-1], left[index]
        yield left.pop()


def _entries(data: Data) -> Iterator[_Entry]:
    records: Iterable[tuple[int, object]]
    if isinstance(data, str | os.PathLike):
        place, records = f"{os.fspath(data)}, line", read_records(data)
    elif isinstance(data, Iterable) and not isinstance(data, Mapping | bytes):
        place, records = "Question", enumerate(data, 1)
    else:
        raise ConfigurationError(f"data is a {type(data).__name__}. Pass a file's path or a list of questions.")
    for number, record in records:
        try:
            yield _entry(record)
        except MessageError as error:
            raise MessageError(f"{place} {number}: {error} {_SHAPE}") from None


def _entry(record: object) -> _Entry:
    if not isinstance(record, Mapping):
        raise MessageError(f"a question must be an object, not {type(record).__name__}.")
    text = _text(record.get("question"), "question")
    answers = tuple(map(_answer, _listed(record.get("answers", record.get("answer")))))
    if not answers:
        raise MessageError('"answers" is missing or empty.')
    if record.get("ctxs") is None:
        gold, others = record.get("passage"), _listed(record.get("distractors"))
    else:
        gold, others = _split(_listed(record["ctxs"]))
    return _Entry(Question(text, answers, _passage(gold, "passage")), tuple(_passage(x, "distractors") for x in others))


def _split(contexts: list[Any]) -> tuple[object, list[Any]]:
    if not all(isinstance(context, Mapping) for context in contexts):
        raise MessageError('"ctxs" must be a list of objects.')
    gold = next((c for flag in ("isgold", "hasanswer") for c in contexts if _flag(c, flag)), None)
    if gold is None:
        raise MessageError('no passage in "ctxs" has "isgold": true.')
    return gold, [c for c in contexts if not _flag(c, "isgold") and not _flag(c, "hasanswer")]


def _flag(context: Mapping[str, Any], name: str) -> bool:
    value = context.get(name)
    if value not in (True, False, None):
        raise MessageError(f'"{name}" is {value!r:.20}, but must be true or false.')
    return bool(value)


def _listed(value: object) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _answer(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return str(value) if type(value) in (int, float) else _text(value, "answers")


def _passage(value: object, field: str) -> str:
    if not isinstance(value, Mapping):
        return _text(value, field)
    text, title = _text(value.get("text"), "text"), str(value.get("title") or "").strip()
    return f"{title}: {text}" if title else text


def _text(value: object, field: str) -> str:
    if not isinstance(value, str) or not value.strip():
        raise MessageError(f'"{field}" is missing, empty or not text.')
    return value.strip()
