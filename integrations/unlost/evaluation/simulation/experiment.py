"""Plays every task under every condition, one task after another, so that a partial run is still paired."""

import logging
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, SupportsFloat

from pydantic import Field, field_validator

from unlost.consolidation.wording import Wording
from unlost.errors import ConfigurationError, MessageError
from unlost.evaluation.request import Reply
from unlost.evaluation.runner import Session
from unlost.evaluation.simulation.conditions import (
    CONDITIONS,
    Ask,
    Condition,
    Messages,
    Placeholder,
    Player,
    in_asking_order,
)
from unlost.evaluation.simulation.generated import generate
from unlost.evaluation.simulation.outcomes import Item, Outcome
from unlost.evaluation.simulation.result import SimulationResult
from unlost.evaluation.simulation.scoring import Score, is_scorable, scorer_for
from unlost.evaluation.simulation.tasks import Task, TaskSource, load
from unlost.messages.content import as_json
from unlost.messages.message import copied
from unlost.support.calls import call
from unlost.support.settings import Settings

logger = logging.getLogger("unlost")

Scorer = Callable[[str, Mapping[str, Any]], float | Awaitable[float]]

_GENERATED_LIMIT, _OWN_LIMIT = 100, 1000


class Design(Settings, title="simulate"):
    items: int = Field(ge=1)
    runs: int = Field(ge=1)
    conditions: tuple[Condition, ...]
    every_turn: bool
    max_tokens: int | None = Field(gt=0)
    temperature: float | None = Field(ge=0)
    seed: int
    scorer: Scorer | None = Field(exclude=True)
    wording: Wording | None

    @field_validator("conditions", mode="before")
    @classmethod
    def _with_the_baseline(cls, conditions: Any) -> list[Condition]:
        listed = conditions if isinstance(conditions, list | tuple | set | frozenset) else [conditions]
        names = [str(name).strip().lower() for name in listed]
        if unknown := [name for name in names if name not in CONDITIONS]:
            raise ValueError(f"unknown condition {unknown[0]!r:.40}; use any of: {', '.join(CONDITIONS)}")
        return [name for name in CONDITIONS if name in names or name == "sharded"]


class Experiment:
    """A simulation that is laid out and can be priced, but has asked nothing yet."""

    def __init__(self, model: object, data: TaskSource | None, design: Design) -> None:
        self._session, self._design, self._generated = Session(model), design, data is None
        self._max_tokens = design.max_tokens or (_GENERATED_LIMIT if data is None else _OWN_LIMIT)
        self._temperature = float(design.runs > 1) if design.temperature is None else design.temperature
        self._notes: list[str] = []
        tasks = load(generate(design.items, design.seed) if data is None else data)
        if design.scorer is None:
            tasks = self._scorable(tasks)
        scored = [
            (task, partial(_own_score, design.scorer, task) if design.scorer else scorer_for(task)) for task in tasks
        ]
        if data is not None:
            random.Random(design.seed).shuffle(scored)
        self._tasks: list[tuple[Task, Score]] = scored[: design.items]
        self._conditions = in_asking_order(design.conditions)
        if "full" in self._conditions and (lacking := [task for task, _ in self._tasks if not task.question]):
            self._conditions.remove("full")
            self._note(f'FULL is left out, as {len(lacking)} of the tasks have no "question" ({lacking[0].origin}).')

    def estimate(self) -> str:
        """Plays everything against the cache, with a reply of full length in place of each that is missing."""
        session = self._session
        unasked: dict[str, Reply] = {}

        def ask(run: int, messages: Messages, limit: int) -> Reply:
            if session.has(messages, max_tokens=limit, temperature=self._temperature, seed=self._seed(run)):
                return self._ask(run, messages, limit)
            reply = Placeholder(f"{len(unasked)}{' word' * (limit - 1)}", session.counter.prompt(messages), limit)
            return unasked.setdefault(as_json([run, limit, messages]), reply)

        for task, _ in self._tasks:
            for run in range(self._design.runs):
                for condition in self._conditions:
                    self._player(partial(ask, run)).play(task, condition)
        replies = unasked.values()
        prompts, limits = sum(one.prompt_tokens for one in replies), sum(one.completion_tokens for one in replies)
        return f"{session.estimate(len(replies), prompts, limits)} Shorter replies make the prompts shorter too."

    def run(self) -> SimulationResult:
        self._session.say(self.estimate())
        items = [item for item in self._session.each(self._play, self._tasks, label="simulate") if item]
        if not items:
            raise ConfigurationError(
                "The cache holds every reply for none of these tasks. "
                "Give the same model and settings as the run that filled it, or let that run go on."
            )
        missing = len(self._tasks) - len(items)
        notes = [*self._notes, *[f"{missing} unfinished tasks are left out."] * bool(missing)]
        settings = self._design.model_dump(mode="json") | {
            "tasks": "generated" if self._generated else "data",
            "max_tokens": self._max_tokens,
            "temperature": self._temperature,
        }
        return SimulationResult(self._session.name, settings, items, notes)

    def _play(self, scored: tuple[Task, Score]) -> Item:
        task, score = scored
        outcomes: dict[Condition, list[Outcome]] = {name: [] for name in CONDITIONS if name in self._conditions}
        for run in range(self._design.runs):
            for condition in self._conditions:
                conversation = self._player(partial(self._ask, run)).play(task, condition)
                outcomes[condition].append(Outcome(conversation, score(conversation.reply.text)))
        return Item(task, outcomes)

    def _player(self, ask: Ask) -> Player:
        return Player(ask, self._max_tokens, self._design.every_turn, self._design.wording)

    def _ask(self, run: int, messages: Messages, limit: int) -> Reply:
        return self._session.ask(messages, max_tokens=limit, temperature=self._temperature, seed=self._seed(run))

    def _seed(self, run: int) -> int | None:
        """Keeps runs apart in the cache. The first greedy run needs none, and some providers refuse one."""
        return self._design.seed + run if self._temperature or run else None

    def _scorable(self, tasks: list[Task]) -> list[Task]:
        skipped = Counter(task.family for task in tasks if not is_scorable(task))
        if skipped:
            counts = ", ".join(f"{count} {family}" for family, count in skipped.items())
            advice = f"Tasks with no built-in scorer ({counts}) need a scorer of your own (scorer= or --scorer)"
            if skipped.total() == len(tasks):
                raise MessageError(f"{advice}. Pass one.")
            self._note(f"{advice}, and are left out.")
        return list(filter(is_scorable, tasks))

    def _note(self, note: str) -> None:
        logger.warning("%s", note)
        self._notes.append(note)


def _own_score(scorer: Scorer, task: Task, reply: str) -> float:
    score: object = call(scorer, reply, copied(task.record))
    if not isinstance(score, SupportsFloat) or not 0 <= float(score) <= 1:
        raise ConfigurationError(f"{task.origin}: the scorer returned {score!r:.40}. Return a number from 0 to 1.")
    return float(score)


def simulate(
    model: object,
    data: TaskSource | None = None,
    *,
    items: int = 50,
    runs: int = 1,
    conditions: Sequence[Condition] = CONDITIONS,
    every_turn: bool = False,
    scorer: Scorer | None = None,
    wording: Wording | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
    seed: int = 0,
) -> SimulationResult:
    """Measure what a model loses when a task comes a piece a turn, and how much each strategy wins back.

    Args:
        model: an Endpoint, a LangChain or LlamaIndex model, a function of messages, or a Runner around one of them.
        data: a file or a list of sharded tasks. Left out, data-to-text and function-call tasks are generated.
        items: how many tasks to play, at most.
        runs: how often to play each. Aptitude and unreliability need at least 2; the paper has 10.
        conditions: which to play. "sharded" is the baseline, and is always played.
        every_turn: fire every strategy on every turn, as `when="always"` does, not on the last alone.
        scorer: a sync or async function from the last reply and the task's dict to a score from 0 to 1.
        wording: a wording to try in place of the shipped one.
        max_tokens: the limit of a reply: by default 100 for generated tasks, else 1,000. A rewrite gets twice that.
        temperature: by default 0 for one run, and 1 for several.
        seed: fixes the tasks, and the sampling where the model allows.
    """
    design = Design(
        items=items,
        runs=runs,
        conditions=conditions,
        every_turn=every_turn,
        scorer=scorer,
        wording=wording,
        max_tokens=max_tokens,
        temperature=temperature,
        seed=seed,
    )
    return Experiment(model, data, design).run()
