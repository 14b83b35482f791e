"""Questions, the passages around them, and what counts as a right answer."""

import random
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unlost.text.thinking import without_thinking

_ARTICLES = {"a", "an", "the"}
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_ACCENTS = re.compile("[\u0300-\u036f]")
# Thai, Lao, Myanmar, Khmer, Chinese, Japanese and Korean put no space after a word, so each character is one.
_UNSPACED = "\u0e00-\u0eff\u1000-\u11ff\u1780-\u17ff\u3040-\u9fff\U00020000-\U0003ffff"
_WORD = re.compile(rf"[{_UNSPACED}]|\d+(?:\.\d+)+|(?:[^\W_{_UNSPACED}]|[\u0900-\u0963\u0970-\u0dff])+")


@dataclass(frozen=True, slots=True)
class Question:
    """`passage` holds the answer. A reply that names one of the `rivals` too is a guess, and is wrong."""

    text: str
    answers: tuple[str, ...]
    passage: str
    rivals: tuple[str, ...] = ()

    def answered_by(self, reply: str) -> bool:
        reply = without_thinking(reply)
        return mentions(reply, self.answers) and not mentions(reply, self.rivals)


@dataclass(frozen=True, slots=True)
class Task:
    """Questions about one set of passages: their own, and the distractors."""

    instruction: str
    questions: tuple[Question, ...]
    distractors: tuple[str, ...]

    def layouts(self, positions: Sequence[int]) -> Iterator[tuple[Question, int, list[str]]]:
        """Each question with its passage at each position, and the passages in that order.

        The questions' passages take turns at the positions. So one order serves every question, and a server that
        caches prefixes reads it once.
        """
        for turn in range(len(positions)):
            placed = {positions[(i + turn) % len(positions)]: question for i, question in enumerate(self.questions)}
            passages = list(self.distractors)
            for position in sorted(placed):
                passages.insert(position - 1, placed[position].passage)
            yield from ((question, position, passages) for position, question in placed.items())


def key_value_tasks(*, items: int, passages: int, per_task: int, seed: int) -> list[Task]:
    """Look-ups among random keys, which no model can know and no cue but the key can find."""
    tasks = []
    for start in range(0, items, per_task):
        codes = _codes(random.Random(f"{seed}/{start}"), 2 * passages)
        keys, values = codes[::2], codes[1::2]
        lines = [f"{key} = {value}" for key, value in zip(keys, values, strict=True)]
        questions = tuple(
            Question(f"What is the value of {keys[i]}?", (values[i],), lines[i], (*values[:i], *values[i + 1 :]))
            for i in range(min(per_task, items - start))
        )
        instruction = "Each line below is a key and its value. Reply with the value alone."
        tasks.append(Task(instruction, questions, tuple(lines[len(questions) :])))
    return tasks


def _codes(chance: random.Random, count: int) -> list[str]:
    return [f"{code:x}" for code in chance.sample(range(16**5, 16**6), count)]


def mentions(text: str, answers: Sequence[str]) -> bool:
    """Whether an answer is in the text as whole words, whatever the case, accents, articles and punctuation."""
    words = _words(text)
    return any(
        f" {wanted} " in f" {words} " if (wanted := _words(answer)) else answer.strip() in re.split(r"[\s.,]+", text)
        for answer in answers
    )


def _words(text: str) -> str:
    plain = _THOUSANDS.sub("", _ACCENTS.sub("", unicodedata.normalize("NFKD", text)).casefold())
    return " ".join(word for word in _WORD.findall(plain) if word not in _ARTICLES)
