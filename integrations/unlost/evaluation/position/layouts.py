"""Compares the two values of `Memory(passage_layout=...)`, with a chat's history between the ends of the prompt."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, get_args

from unlost.errors import ConfigurationError
from unlost.evaluation.output import table, write_json
from unlost.evaluation.position.experiment import Design, Trial, Trials, tasks_of
from unlost.evaluation.position.questions import Data
from unlost.evaluation.position.result import Answer
from unlost.evaluation.position.tasks import Question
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
    """In each of its answers, `position` is the rank that the retriever gave the passage with the answer."""

    model: str
    settings: Mapping[str, Any]
    answers: Mapping[PassageLayout, Sequence[Answer]]
    """Each layout has the same questions and ranks, in the same order."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        answers = {layout: list(map(asdict, listed)) for layout, listed in self.answers.items()}
        write_json(Path(folder, "layouts.json"), {"model": self.model, "settings": self.settings, "answers": answers})
        Path(folder, "layouts.md").write_text(f"{self}\n", encoding="utf-8", errors="backslashreplace")

    def __str__(self) -> str:
        rows, verdicts = [], []
        for rank in sorted({answer.position or 0 for answer in self.answers["tail"]}):
            tail, ends = ([one.correct for one in self.answers[name] if one.position == rank] for name in _LAYOUTS)
            gain = paired_share_interval(ends, tail)
            rows.append((rank, share_interval(tail).show(), share_interval(ends).show(), gain.show(signed=True)))
            if gain.excludes_zero:
                verdicts.append(f"At rank {rank}, {'head-and-tail' if gain.value > 0 else 'tail'} is better.")
        questions = len({answer.item for answer in self.answers["tail"]})
        heading = (
            f"{self.model}: {questions} questions among {self.settings['passages']} passages, after "
            f"{self.settings['history']} turns of history, with 95% intervals."
        )
        columns = ("Rank of the answer's passage", "tail, %", "head-and-tail, %", "Gain of head-and-tail")
        verdict = " ".join(verdicts) or "The differences are within noise, so keep the default, which can be cached."
        return "\n\n".join([heading, table(columns, rows), verdict])


class LayoutExperiment(Trials):
    """Each question is asked in both layouts, with its passage ranked first, second and in the middle."""

    def __init__(self, model: object, data: Data | None, design: Design) -> None:
        ranks = sorted({1, 2, design.passages // 2 + 1})
        tasks = tasks_of(data, design, items=design.items, per_task=len(ranks))
        asked = [question for task in tasks for question in task.questions]
        history = _history(data, design, asked)
        trials = [
            Trial(asked.index(question) + 1, question, rank, _messages(history, passages, question, layout), layout)
            for layout in _LAYOUTS  # The prompts of one layout come together, so that a server can cache the history.
            for task in tasks
            for question, rank, passages in task.layouts(ranks)
        ]
        super().__init__(model, design, trials)

    def run(self) -> LayoutResult:
        answered, _ = self.answered()
        answers = {name: [answer for trial, answer in answered if trial.layout == name] for name in _LAYOUTS}
        return LayoutResult(self.model_name, self.design.model_dump(exclude={"positions"}), answers)


def _history(data: Data | None, design: Design, asked: Sequence[Question]) -> list[tuple[str, str]]:
    """Other questions of the same kind, each with its answer."""
    other_seed = design.model_copy(update={"seed": design.seed + 1})
    tasks = tasks_of(data, other_seed, items=design.history + design.items, per_task=1)
    drawn = [question for task in tasks for question in task.questions]
    others = [question for question in drawn if question not in asked]
    turns = [(question.text, f"{question.answers[0]}. {question.passage}") for question in others]
    if len(turns) < design.history:
        raise ConfigurationError(
            f"The history takes {design.history} questions that are not asked, and the data leaves {len(turns)}. "
            "Add questions, or lower --items or --history."
        )
    return turns[: design.history]


def _messages(
    history: Sequence[tuple[str, str]], passages: Sequence[str], question: Question, layout: PassageLayout
) -> list[dict[str, str]]:
    """As memory renders them."""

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
