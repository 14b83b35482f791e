"""Moves each question's passage through the positions, and asks the model at each."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import Field

from unlost.errors import ConfigurationError
from unlost.evaluation.position.questions import Data, question_tasks
from unlost.evaluation.position.result import Answer, ProbeResult
from unlost.evaluation.position.tasks import Question, Task, key_value_tasks
from unlost.evaluation.runner import Session
from unlost.placement.passages import Passage
from unlost.placement.placer import Placer
from unlost.support.settings import Settings


class Design(Settings, title="probe"):
    items: int = Field(ge=2)
    passages: int = Field(ge=2, le=100_000)
    positions: int = Field(ge=2)
    max_tokens: int = Field(gt=0)
    temperature: float = Field(ge=0)
    seed: int
    history: int = Field(default=0, ge=0, le=10_000)

    @property
    def places(self) -> list[int]:
        """The positions to try, evenly spread from the first to the last."""
        count = min(self.positions, self.passages)
        return [1 + round(step * (self.passages - 1) / (count - 1)) for step in range(count)]


@dataclass(frozen=True, slots=True)
class Trial:
    item: int
    question: Question
    position: int | None
    messages: list[dict[str, str]]
    layout: str = ""


class Trials:
    """Prompts that are laid out and can be priced, but have not been asked yet."""

    def __init__(self, model: object, design: Design, trials: Sequence[Trial]) -> None:
        self._session, self.design, self._trials = Session(model), design, trials
        self.model_name = self._session.name

    def estimate(self) -> str:
        session, limit, temperature = self._session, self.design.max_tokens, self.design.temperature
        unasked = [
            trial.messages
            for trial in self._trials
            if not session.has(trial.messages, max_tokens=limit, temperature=temperature, seed=self._seed)
        ]
        sentence = session.estimate(len(unasked), sum(map(session.counter.prompt, unasked)), len(unasked) * limit)
        cached = len(self._trials) - len(unasked)
        return f"{sentence} {cached:,} replies are in the cache already." if cached else sentence

    def answered(self) -> tuple[list[tuple[Trial, Answer]], int]:
        """The trials of the questions that have all their replies, and how many questions do not."""
        self._session.say(self.estimate())
        answers = self._session.each(self._ask, self._trials, label="probe")
        unfinished = {trial.item for trial, answer in zip(self._trials, answers, strict=True) if answer is None}
        pairs = zip(self._trials, answers, strict=True)
        complete = [(trial, answer) for trial, answer in pairs if answer and trial.item not in unfinished]
        if len({trial.item for trial, _ in complete}) < 2:
            raise ConfigurationError(
                "The cache holds every reply for fewer than 2 of these questions. "
                "Give the same model and settings as the run that filled it, or let that run go on."
            )
        return complete, len(unfinished)

    @property
    def _seed(self) -> int | None:
        """A greedy reply needs no seed, and some providers refuse one."""
        return self.design.seed if self.design.temperature else None

    def _ask(self, trial: Trial) -> Answer:
        design, question = self.design, trial.question
        reply = self._session.ask(
            trial.messages, max_tokens=design.max_tokens, temperature=design.temperature, seed=self._seed
        )
        return Answer(
            trial.item, question.text, question.answers, trial.position, question.answered_by(reply.text), reply
        )


class Experiment(Trials):
    """The probe of positions."""

    def __init__(self, model: object, data: Data | None, design: Design) -> None:
        tasks = tasks_of(data, design, items=design.items, per_task=len(design.places))
        super().__init__(model, design, _trials(tasks, design.places))
        self._task = "key-value" if data is None else "questions"

    def run(self) -> ProbeResult:
        answered, unfinished = self.answered()
        settings = {"task": self._task, **self.design.model_dump(exclude={"history"})}
        return ProbeResult(self.model_name, settings, tuple(answer for _, answer in answered), unfinished)


def tasks_of(data: Data | None, design: Design, *, items: int, per_task: int) -> list[Task]:
    if data is None:
        return key_value_tasks(items=items, passages=design.passages, per_task=per_task, seed=design.seed)
    return question_tasks(data, items=items, passages=design.passages, seed=design.seed)


def _trials(tasks: list[Task], places: list[int]) -> list[Trial]:
    # Best-first order with no scores keeps the order given, so the post-processors' own code lays out each prompt.
    placer = Placer(order="best-first", deduplicate=False, tokenizer=len)
    trials: list[Trial] = []
    numbers: dict[Question, int] = {}
    for task in tasks:
        alone = [(question, None, [question.passage]) for question in task.questions]
        for question, position, passages in (*task.layouts(places), *alone):
            placed = placer.arrange([Passage(text) for text in passages], question.text).kept
            prompt = "\n\n".join([task.instruction, *(row.text for row in placed), f"Question: {question.text}"])
            item = numbers.setdefault(question, len(numbers) + 1)
            trials.append(Trial(item, question, position, [{"role": "user", "content": prompt}]))
    return trials


def probe(
    model: object,
    data: Data | None = None,
    *,
    items: int = 100,
    passages: int = 20,
    positions: int = 5,
    max_tokens: int = 64,
    temperature: float = 0,
    seed: int = 0,
) -> ProbeResult:
    """Measure how a model's accuracy depends on where the passage with the answer stands.

    Args:
        model: an Endpoint, a LangChain or LlamaIndex model, a function of messages, or a Runner around one of them.
        data: a file or a list of questions. Left out, key-value look-ups are generated.
        items: how many questions to ask, at most. Each is asked at every position, and with its passage alone.
        passages: how many passages a prompt holds.
        positions: how many positions to try, evenly spread from the first to the last.
        max_tokens: the limit of a reply.
        temperature: 0 asks for the model's likeliest reply.
        seed: fixes the questions and their distractors.
    """
    design = Design(
        items=items, passages=passages, positions=positions, max_tokens=max_tokens, temperature=temperature, seed=seed
    )
    return Experiment(model, data, design).run()
