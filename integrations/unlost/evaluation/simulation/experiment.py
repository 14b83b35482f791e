"""`simulate`: plays every task under every condition.

One task is finished before the next begins, so that a partial run still compares the conditions on the same tasks.
"""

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
from unlost.evaluation.simulation.conditions import CONDITIONS, Condition, in_asking_order
from unlost.evaluation.simulation.generated_tasks import generate_tasks
from unlost.evaluation.simulation.outcomes import Outcome, PlayedTask
from unlost.evaluation.simulation.player import Ask, Messages, Placeholder, Player
from unlost.evaluation.simulation.result import SimulationResult
from unlost.evaluation.simulation.scoring import Score, is_scorable, scorer_for
from unlost.evaluation.simulation.tasks import Task, TaskSource, load_tasks
from unlost.messages.content import as_json
from unlost.messages.message import copied
from unlost.support.calls import call
from unlost.support.settings import Settings

logger = logging.getLogger("unlost")

Scorer = Callable[[str, Mapping[str, Any]], float | Awaitable[float]]

_MAX_TOKENS_FOR_GENERATED_TASKS = 100
_MAX_TOKENS_FOR_OWN_TASKS = 1000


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
    """Measures what a model loses when a task arrives over several turns, and how much each strategy wins back.

    This is the experiment of Laban et al., "LLMs Get Lost in Multi-Turn Conversation". A task is split into shards,
    which are the user's turns. The model's last reply is scored.

    Args:
        model: An `Endpoint`, a LangChain or LlamaIndex model, a function from a list of message dicts to the reply's
            text, or a `Runner` around one of those.
        data: A list of tasks, or the path of a JSON or JSON Lines file of them. A task is a dict with the user's turns
            under `shards`, the expected `answer` and, optionally, the whole request under `question`. By default,
            short writing, function-call and look-up tasks are generated.
        items: The largest number of tasks to play.
        runs: How many times to play each task. Aptitude and unreliability need at least 2, and the paper used 10.
        conditions: The ways in which to give each task. `"full"` gives the whole request in one turn, and `"concat"`
            all shards in one turn. `"sharded"` gives one shard a turn with no plugin; it is the baseline, and is always
            played. The others give one shard a turn with the consolidation strategy of that name.
        every_turn: Whether the strategies act on every turn, as with `when="always"`. By default they act only on the
            last turn, which needs fewer requests.
        scorer: A sync or async function that takes the last reply and the task's dict, and returns a score from 0 to 1.
            By default, the form of the task's `answer` chooses a built-in scorer.
        wording: A `Wording` to try in place of the default one.
        max_tokens: The most tokens that a reply may have. The default is 100 for generated tasks and 1,000 for your
            own. A rewrite may have twice as many.
        temperature: The sampling temperature. The default is 0 for one run and 1 for several.
        seed: The seed that chooses the tasks, and that fixes the sampling where the model allows it.

    Returns:
        The score under each condition, and the recommended `strategy`.

    Raises:
        ConfigurationError: A setting is out of range, or `scorer` returned something other than a number from 0 to 1.
        MessageError: A task in `data` is malformed.
        ModelError: The model cannot be reached, or refused a request.

    ```python
    import re

    from unlost.evaluation import simulate


    def reads_only_the_last_turn(messages):
        details = re.findall("Oslo|Friday", messages[-1]["content"])
        return "Come and play! " + ", ".join(details)


    task = {
        "question": "Announce our chess night in Oslo on Friday.",
        "shards": ["Announce our chess night.", "It is in Oslo.", "It is on Friday."],
        "answer": ["Oslo", "Friday"],
    }
    result = simulate(reads_only_the_last_turn, [task], conditions=["full", "sharded", "recap"])
    print(result.performance)
    ```

    ```output
    {'full': 1.0, 'sharded': 0.5, 'recap': 1.0}
    ```
    """
    settings = SimulationSettings(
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
    return Simulation(model, data, settings).run()


class SimulationSettings(Settings, title="simulate"):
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
        if not isinstance(conditions, list | tuple | set | frozenset):
            conditions = [conditions]
        names = [str(name).strip().lower() for name in conditions]
        for name in names:
            if name not in CONDITIONS:
                raise ValueError(f"unknown condition {name!r:.40}; use any of: {', '.join(CONDITIONS)}")
        return [name for name in CONDITIONS if name in names or name == "sharded"]


class Simulation:
    """Tasks that are ready to play. Their cost can be estimated before the model is asked anything."""

    def __init__(self, model: object, data: TaskSource | None, settings: SimulationSettings) -> None:
        self._session = Session(model)
        self._settings = settings
        self._is_generated = data is None
        self._notes: list[str] = []

        default_max_tokens = _MAX_TOKENS_FOR_GENERATED_TASKS if data is None else _MAX_TOKENS_FOR_OWN_TASKS
        self._max_tokens = settings.max_tokens or default_max_tokens
        default_temperature = 1.0 if settings.runs > 1 else 0.0
        self._temperature = default_temperature if settings.temperature is None else settings.temperature

        self._tasks = self._choose_tasks(data)
        self._conditions = self._choose_conditions()

    def estimate(self) -> str:
        """Returns a sentence on the requests that are not in the cache yet.

        A prompt holds the earlier replies, so every task is played, with a placeholder of full length for each reply
        that is missing.
        """
        session = self._session
        placeholders: dict[str, Reply] = {}

        def pretend_to_ask(run: int, messages: Messages, limit: int) -> Reply:
            if session.is_cached(messages, max_tokens=limit, temperature=self._temperature, seed=self._seed(run)):
                return self._ask(run, messages, limit)
            # The number makes each placeholder differ, as real replies would, so that later prompts differ too.
            filler = str(len(placeholders)) + " word" * (limit - 1)
            placeholder = Placeholder(filler, prompt_tokens=session.counter.prompt(messages), completion_tokens=limit)
            return placeholders.setdefault(as_json([run, limit, messages]), placeholder)

        for task, _ in self._tasks:
            for run in range(self._settings.runs):
                player = self._player(partial(pretend_to_ask, run))
                for condition in self._conditions:
                    player.play(task, condition)

        prompt_tokens = sum(reply.prompt_tokens for reply in placeholders.values())
        reply_tokens = sum(reply.completion_tokens for reply in placeholders.values())
        sentence = session.estimate(len(placeholders), prompt_tokens, reply_tokens)
        return f"{sentence} Shorter replies make the prompts shorter too."

    def run(self) -> SimulationResult:
        self._session.say(self.estimate())
        results = self._session.each(self._play, self._tasks, label="simulate")
        played = [result for result in results if result is not None]
        if not played:
            raise ConfigurationError(
                "The cache holds every reply for none of these tasks. "
                "Give the same model and settings as the run that filled it, or let that run go on."
            )

        notes = list(self._notes)
        unfinished_count = len(self._tasks) - len(played)
        if unfinished_count:
            notes.append(f"{unfinished_count} unfinished tasks are left out.")
        settings = {
            **self._settings.model_dump(mode="json"),
            "tasks": "generated" if self._is_generated else "data",
            "max_tokens": self._max_tokens,
            "temperature": self._temperature,
        }
        return SimulationResult(self._session.name, settings, played, notes)

    def _choose_tasks(self, data: TaskSource | None) -> list[tuple[Task, Score]]:
        """Returns the tasks to play, each with the function that scores a reply to it."""
        settings = self._settings
        records = generate_tasks(settings.items, settings.seed) if data is None else data
        tasks = load_tasks(records)

        chosen: list[tuple[Task, Score]]
        if settings.scorer is None:
            chosen = [(task, scorer_for(task)) for task in self._scorable(tasks)]
        else:
            chosen = [(task, partial(_own_score, settings.scorer, task)) for task in tasks]
        if not self._is_generated:
            random.Random(settings.seed).shuffle(chosen)
        return chosen[: settings.items]

    def _scorable(self, tasks: list[Task]) -> list[Task]:
        """Returns the tasks that have a built-in scorer, and notes those that have none."""
        scorable = [task for task in tasks if is_scorable(task)]
        skipped = Counter(task.family for task in tasks if not is_scorable(task))
        if skipped:
            counts = ", ".join(f"{count} {family}" for family, count in skipped.items())
            advice = f"Tasks with no built-in scorer ({counts}) need a scorer of your own (scorer= or --scorer)"
            if not scorable:
                raise MessageError(f"{advice}. Pass one.")
            self._note(f"{advice}, and are left out.")
        return scorable

    def _choose_conditions(self) -> list[Condition]:
        conditions = in_asking_order(self._settings.conditions)
        lacking = [task for task, _ in self._tasks if not task.question]
        if lacking and "full" in conditions:
            conditions.remove("full")
            self._note(f'FULL is left out, as {len(lacking)} of the tasks have no "question" ({lacking[0].origin}).')
        return conditions

    def _note(self, note: str) -> None:
        """Warns now, and keeps the note for the report."""
        logger.warning("%s", note)
        self._notes.append(note)

    def _play(self, task_and_score: tuple[Task, Score]) -> PlayedTask:
        task, score = task_and_score
        outcomes: dict[Condition, list[Outcome]] = {name: [] for name in CONDITIONS if name in self._conditions}
        for run in range(self._settings.runs):
            player = self._player(partial(self._ask, run))
            for condition in self._conditions:
                conversation = player.play(task, condition)
                outcomes[condition].append(Outcome(conversation, score(conversation.reply.text)))
        return PlayedTask(task, outcomes)

    def _player(self, ask: Ask) -> Player:
        return Player(ask, self._max_tokens, self._settings.every_turn, self._settings.wording)

    def _ask(self, run: int, messages: Messages, limit: int) -> Reply:
        return self._session.ask(messages, max_tokens=limit, temperature=self._temperature, seed=self._seed(run))

    def _seed(self, run: int) -> int | None:
        """Returns a seed that keeps this run's replies apart from the other runs' in the cache."""
        if run == 0 and self._temperature == 0:
            return None  # This run needs no seed, and some providers refuse one.
        return self._settings.seed + run


def _own_score(scorer: Scorer, task: Task, reply: str) -> float:
    score: object = call(scorer, reply, copied(task.record))
    if not isinstance(score, SupportsFloat) or not 0 <= float(score) <= 1:
        raise ConfigurationError(f"{task.origin}: the scorer returned {score!r:.40}. Return a number from 0 to 1.")
    return float(score)
