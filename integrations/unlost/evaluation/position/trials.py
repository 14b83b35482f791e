"""What the probe of positions and the probe of layouts share: their settings, and asking a list of prompts."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from unlost.errors import ConfigurationError
from unlost.evaluation.position.key_values import key_value_tasks
from unlost.evaluation.position.question_data import QuestionSource, question_tasks
from unlost.evaluation.position.tasks import Question, Task
from unlost.evaluation.request import Reply
from unlost.evaluation.runner import Session
from unlost.support.settings import Settings


class ProbeSettings(Settings, title="probe"):
    items: int = Field(ge=2)
    passages: int = Field(ge=2, le=100_000)
    positions: int = Field(ge=2)
    max_tokens: int = Field(gt=0)
    temperature: float = Field(ge=0)
    seed: int
    history: int = Field(default=0, ge=0, le=10_000)

    @property
    def positions_to_try(self) -> list[int]:
        """The positions, counted from 1 and evenly spread from the first passage to the last."""
        count = min(self.positions, self.passages)
        return [1 + round(step * (self.passages - 1) / (count - 1)) for step in range(count)]


@dataclass(frozen=True, slots=True)
class Trial:
    """One prompt to send."""

    item: int
    """The number of the question, counted from 1."""
    question: Question
    position: int | None
    """Where the passage with the answer stands, or None if it is sent alone."""
    messages: list[dict[str, str]]
    layout: str = ""


@dataclass(frozen=True, slots=True)
class Answer:
    """The outcome of a trial, as it is written to the JSON report."""

    item: int
    question: str
    expected: tuple[str, ...]
    position: int | None
    correct: bool
    reply: Reply


def make_tasks(data: QuestionSource | None, *, items: int, passages: int, per_task: int, seed: int) -> list[Task]:
    """Returns tasks from the user's data, or generated ones with `per_task` questions each if there is none."""
    if data is None:
        return key_value_tasks(items=items, passages=passages, per_task=per_task, seed=seed)
    return question_tasks(data, items=items, passages=passages, seed=seed)


class TrialSet:
    """Prompts that are ready to send. Their cost can be estimated before any is asked."""

    def __init__(self, model: object, settings: ProbeSettings, trials: Sequence[Trial]) -> None:
        self._session = Session(model)
        self._settings = settings
        self._trials = trials
        # At temperature 0 a reply needs no seed, and some providers refuse one.
        self._seed = settings.seed if settings.temperature else None

    def estimate(self) -> str:
        """Returns a sentence on the requests that are not in the cache yet."""
        uncached = [trial for trial in self._trials if not self._is_cached(trial)]
        prompt_tokens = sum(self._session.counter.prompt(trial.messages) for trial in uncached)
        reply_tokens = len(uncached) * self._settings.max_tokens
        sentence = self._session.estimate(len(uncached), prompt_tokens, reply_tokens)

        cached_count = len(self._trials) - len(uncached)
        if cached_count:
            sentence += f" {cached_count:,} replies are in the cache already."
        return sentence

    def _ask_all(self) -> tuple[list[tuple[Trial, Answer]], int]:
        """Returns the trials with their answers, and how many questions a cached-only run had to leave out.

        A question that lacks one reply is left out whole, so that every position is compared on the same questions.
        """
        self._session.say(self.estimate())
        answers = self._session.each(self._ask, self._trials, label="probe")
        pairs = list(zip(self._trials, answers, strict=True))

        unfinished_items = {trial.item for trial, answer in pairs if answer is None}
        finished = [(trial, answer) for trial, answer in pairs if answer and trial.item not in unfinished_items]
        finished_items = {trial.item for trial, _ in finished}
        if len(finished_items) < 2:
            raise ConfigurationError(
                "The cache holds every reply for fewer than 2 of these questions. "
                "Give the same model and settings as the run that filled it, or let that run go on."
            )
        return finished, len(unfinished_items)

    def _is_cached(self, trial: Trial) -> bool:
        settings = self._settings
        return self._session.is_cached(
            trial.messages, max_tokens=settings.max_tokens, temperature=settings.temperature, seed=self._seed
        )

    def _ask(self, trial: Trial) -> Answer:
        settings = self._settings
        reply = self._session.ask(
            trial.messages, max_tokens=settings.max_tokens, temperature=settings.temperature, seed=self._seed
        )
        question = trial.question
        is_correct = question.is_answered_by(reply.text)
        return Answer(trial.item, question.text, question.answers, trial.position, is_correct, reply)
