"""The questions of a probe, and the passages among which their answers are placed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from unlost.evaluation.position.matching import mentions
from unlost.text.thinking import without_thinking


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    answers: tuple[str, ...]
    """The forms of the right answer. A reply needs to hold only one."""
    passage: str
    """The passage that holds the answer."""
    wrong_answers: tuple[str, ...] = ()
    """A reply that also holds one of these is a guess, and counts as wrong."""

    def is_answered_by(self, reply: str) -> bool:
        reply = without_thinking(reply)
        return mentions(reply, self.answers) and not mentions(reply, self.wrong_answers)


@dataclass(frozen=True, slots=True)
class Task:
    """Questions that share one set of passages: the questions' own, and the distractors."""

    instruction: str
    questions: tuple[Question, ...]
    distractors: tuple[str, ...]

    def arrangements(self, positions: Sequence[int]) -> Iterator[tuple[Question, int, list[str]]]:
        """Yields each question at each position, with the passages ordered so that its own stands there.

        The questions' passages rotate through the positions together. One order of the passages thus serves every
        question, and a server that caches prefixes has to read it only once.
        """
        for rotation in range(len(positions)):
            question_at = {}
            for index, question in enumerate(self.questions):
                position = positions[(index + rotation) % len(positions)]
                question_at[position] = question

            passages = list(self.distractors)
            for position in sorted(question_at):
                passages.insert(position - 1, question_at[position].passage)

            for position, question in question_at.items():
                yield question, position, passages
