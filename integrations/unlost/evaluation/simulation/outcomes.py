"""The scores of played tasks, and the measures that summarize them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Literal

from unlost.evaluation.simulation.conditions import Condition
from unlost.evaluation.simulation.player import Conversation
from unlost.evaluation.simulation.tasks import Task
from unlost.evaluation.statistics import Interval, bootstrap, mean_interval, paired_interval, percentile

Grouping = Literal["kind", "family"]


@dataclass(frozen=True, slots=True)
class Outcome:
    conversation: Conversation
    score: float


@dataclass(frozen=True, slots=True)
class PlayedTask:
    task: Task
    outcomes: Mapping[Condition, Sequence[Outcome]]
    """Each condition has one outcome for each run."""

    def scores(self, condition: Condition) -> list[float]:
        return [outcome.score for outcome in self.outcomes[condition]]


@dataclass(frozen=True, slots=True)
class Summary:
    """One condition's measures over some tasks. Scores run from 0 to 1, and a measure that does not apply is None."""

    performance: Interval
    """The mean score."""
    solved: float
    """The share of conversations with a perfect score."""
    aptitude: Interval | None
    """The 90th percentile of a task's scores over its runs, averaged over the tasks."""
    unreliability: Interval | None
    """The 90th percentile of a task's scores less the 10th, averaged over the tasks."""
    gain_over_sharded: Interval | None
    share_of_full: Interval | None
    last_turn_tokens: float
    total_tokens: float
    cut_off: float
    """The share of last replies that reached the token limit."""


def summarize(tasks: Sequence[PlayedTask], condition: Condition) -> Summary:
    aptitude = unreliability = None
    has_several_runs = len(tasks[0].outcomes[condition]) > 1
    if has_several_runs:
        highs = [percentile(played.scores(condition), 0.9) for played in tasks]
        lows = [percentile(played.scores(condition), 0.1) for played in tasks]
        aptitude = mean_interval(highs)
        unreliability = paired_interval(highs, lows)

    outcomes = [outcome for played in tasks for outcome in played.outcomes[condition]]
    return Summary(
        performance=mean_interval(_mean_scores(tasks, condition)),
        solved=fmean(outcome.score == 1 for outcome in outcomes),
        aptitude=aptitude,
        unreliability=unreliability,
        gain_over_sharded=None if condition == "sharded" else gain(tasks, condition, "sharded"),
        share_of_full=_share_of_full(tasks, condition),
        last_turn_tokens=fmean(outcome.conversation.last_turn_tokens for outcome in outcomes),
        total_tokens=fmean(outcome.conversation.total_tokens for outcome in outcomes),
        cut_off=fmean(outcome.conversation.reply.cut_off for outcome in outcomes),
    )


def gain(tasks: Sequence[PlayedTask], condition: Condition, baseline: Condition) -> Interval:
    """Returns how much higher one condition scores than another on the same tasks."""
    return paired_interval(_mean_scores(tasks, condition), _mean_scores(tasks, baseline))


def grouped(tasks: Sequence[PlayedTask], by: Grouping) -> dict[str, list[PlayedTask]]:
    """Returns the tasks of each kind, or of each family."""
    groups: dict[str, list[PlayedTask]] = {}
    for played in tasks:
        groups.setdefault(getattr(played.task, by), []).append(played)
    return groups


def _mean_scores(tasks: Sequence[PlayedTask], condition: Condition) -> list[float]:
    """Returns one score for each task: the mean of its runs."""
    return [fmean(played.scores(condition)) for played in tasks]


def _share_of_full(tasks: Sequence[PlayedTask], condition: Condition) -> Interval | None:
    if condition == "full" or "full" not in tasks[0].outcomes:
        return None

    def share(pairs: Sequence[tuple[float, float]]) -> float:
        return sum(score for score, _ in pairs) / sum(full_score for _, full_score in pairs)

    pairs = list(zip(_mean_scores(tasks, condition), _mean_scores(tasks, "full"), strict=True))
    try:
        return bootstrap(pairs, share)
    except ZeroDivisionError:
        return None  # "full" scores so rarely that a resample has nothing to divide by.
