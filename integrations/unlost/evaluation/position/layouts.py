"""`unlost probe --history`: compares the two values of `Memory(passage_layout=...)` in a chat that has a history."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from unlost.errors import ConfigurationError
from unlost.evaluation.output import table, write_json, write_text
from unlost.evaluation.position.question_data import QuestionSource
from unlost.evaluation.position.tasks import Question, Task
from unlost.evaluation.position.trials import Answer, ProbeSettings, Trial, TrialSet, make_tasks
from unlost.evaluation.statistics import paired_share_interval, share_interval
from unlost.memory.wording import MemoryWording
from unlost.messages.message import Message, Role
from unlost.prompt.parts import CountedMessage, Turn
from unlost.prompt.passages import PassageLayout, Passages
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.tokens import TokenCounter

_LAYOUTS: tuple[PassageLayout, ...] = get_args(PassageLayout)
_INSTRUCTION = "Answer the user's newest question briefly, from the passages. Most of them are irrelevant."


@dataclass(frozen=True)
class LayoutResult:
    """The answers in both layouts. An answer's `position` is the rank that the retriever gave its passage."""

    model: str
    settings: Mapping[str, Any]
    answers: Mapping[PassageLayout, Sequence[Answer]]
    """Each layout has the same questions and ranks, in the same order."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        answers = {}
        for layout in _LAYOUTS:
            answers[layout] = [asdict(answer) for answer in self.answers[layout]]
        write_json(Path(folder, "layouts.json"), {"model": self.model, "settings": self.settings, "answers": answers})
        write_text(Path(folder, "layouts.md"), str(self))

    def __str__(self) -> str:
        ranks = sorted({answer.position or 0 for answer in self.answers["tail"]})
        rows = []
        verdicts = []
        for rank in ranks:
            tail = self._outcomes("tail", rank)
            head_and_tail = self._outcomes("head-and-tail", rank)
            gain = paired_share_interval(head_and_tail, tail)
            accuracies = share_interval(tail).show(), share_interval(head_and_tail).show()
            rows.append((rank, *accuracies, gain.show(signed=True)))
            if gain.excludes_zero:
                winner = "head-and-tail" if gain.value > 0 else "tail"
                verdicts.append(f"At rank {rank}, {winner} is better.")

        question_count = len({answer.item for answer in self.answers["tail"]})
        heading = (
            f"{self.model}: {question_count} questions among {self.settings['passages']} passages, after "
            f"{self.settings['history']} turns of history, with 95% intervals."
        )
        columns = ("Rank of the answer's passage", "tail, %", "head-and-tail, %", "Gain of head-and-tail")
        verdict = " ".join(verdicts) or "The differences are within noise, so keep the default, which can be cached."
        return "\n\n".join([heading, table(columns, rows), verdict])

    def _outcomes(self, layout: PassageLayout, rank: int) -> list[bool]:
        return [answer.correct for answer in self.answers[layout] if answer.position == rank]


class LayoutExperiment(TrialSet):
    """Asks each question in both layouts, with its passage ranked first, second and in the middle."""

    def __init__(self, model: object, data: QuestionSource | None, settings: ProbeSettings) -> None:
        middle = settings.passages // 2 + 1
        ranks = sorted({1, 2, middle})
        tasks = make_tasks(
            data, items=settings.items, passages=settings.passages, per_task=len(ranks), seed=settings.seed
        )
        questions = _questions_of(tasks)
        history = _make_history(data, settings, questions)

        trials = []
        for layout in _LAYOUTS:  # The prompts of one layout come together, so that a server can cache the history.
            for task in tasks:
                for question, rank, passages in task.arrangements(ranks):
                    messages = _render(history, passages, question, layout)
                    trials.append(Trial(questions.index(question) + 1, question, rank, messages, layout))
        super().__init__(model, settings, trials)

    def run(self) -> LayoutResult:
        answered, _ = self._ask_all()
        answers = {}
        for layout in _LAYOUTS:
            answers[layout] = [answer for trial, answer in answered if trial.layout == layout]
        return LayoutResult(self._session.name, self._settings.model_dump(exclude={"positions"}), answers)


def _questions_of(tasks: Sequence[Task]) -> list[Question]:
    return [question for task in tasks for question in task.questions]


def _make_history(
    data: QuestionSource | None, settings: ProbeSettings, asked: Sequence[Question]
) -> list[tuple[str, str]]:
    """Returns the earlier turns of the chat: questions other than those `asked`, each with its answer."""
    wanted = settings.history + settings.items  # The new sample may hold every question that is asked.
    tasks = make_tasks(data, items=wanted, passages=settings.passages, per_task=1, seed=settings.seed + 1)
    others = [question for question in _questions_of(tasks) if question not in asked]
    if len(others) < settings.history:
        raise ConfigurationError(
            f"The history takes {settings.history} questions that are not asked, and the data leaves {len(others)}. "
            "Add questions, or lower --items or --history."
        )
    return [(question.text, f"{question.answers[0]}. {question.passage}") for question in others[: settings.history]]


def _render(
    history: Sequence[tuple[str, str]], passages: Sequence[str], question: Question, layout: PassageLayout
) -> list[dict[str, str]]:
    """Returns the messages that memory would send for this history, these passages and this question."""

    def uncounted(role: Role, text: str) -> CountedMessage:
        return CountedMessage(0, 0, Message.of(role, text), 0)

    counter = TokenCounter(len)
    turns = [Turn(uncounted("user", asked), (uncounted("assistant", answer),)) for asked, answer in history]
    prompt = Prompt(
        counter,
        system=uncounted("system", _INSTRUCTION),
        turns=(*turns, Turn(uncounted("user", question.text))),
        passages=Passages.of(passages, layout, MemoryWording().passages, counter),
    )
    return [message.to_dict() for message in render(layout_of(prompt))]
