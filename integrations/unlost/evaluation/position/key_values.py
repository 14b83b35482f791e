"""The probe's generated questions: look-ups among random keys, whose values no model can know or guess."""

import random

from unlost.evaluation.position.tasks import Question, Task

_INSTRUCTION = "Each line below is a key and its value. Reply with the value alone."
_SIX_HEX_DIGITS = range(16**5, 16**6)


def key_value_tasks(*, items: int, passages: int, per_task: int, seed: int) -> list[Task]:
    """Returns `items` questions in all, in tasks of up to `per_task` questions about `passages` lines."""
    tasks = []
    for start in range(0, items, per_task):
        rng = random.Random(f"{seed}/{start}")
        question_count = min(per_task, items - start)
        tasks.append(_task(rng, question_count, passages))
    return tasks


def _task(rng: random.Random, question_count: int, line_count: int) -> Task:
    codes = [f"{number:x}" for number in rng.sample(_SIX_HEX_DIGITS, 2 * line_count)]
    keys, values = codes[::2], codes[1::2]
    lines = [f"{key} = {value}" for key, value in zip(keys, values, strict=True)]

    questions = []
    for index in range(question_count):
        question = Question(
            text=f"What is the value of {keys[index]}?",
            answers=(values[index],),
            passage=lines[index],
            wrong_answers=(*values[:index], *values[index + 1 :]),
        )
        questions.append(question)
    return Task(_INSTRUCTION, tuple(questions), distractors=tuple(lines[question_count:]))
