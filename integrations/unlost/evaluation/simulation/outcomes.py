"""Scores, and the paper's three measures of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from unlost.evaluation.simulation.conditions import Condition, Conversation
from unlost.evaluation.simulation.tasks import Task
from unlost.evaluation.statistics import Interval, bootstrap, mean_interval, paired_interval, percentile


@dataclass(frozen=True, slots=True)
class Outcome:
    conversation: Conversation
    score: float


@dataclass(frozen=True, slots=True)
class Item:
    """A task with one outcome for each condition and run."""

    task: Task
    outcomes: Mapping[Condition, Sequence[Outcome]]

    def scores(self, condition: Condition) -> list[float]:
        return [outcome.score for outcome in self.outcomes[condition]]


@dataclass(frozen=True, slots=True)
class Summary:
    """One condition over some items. Scores run from 0 to 1. What the run cannot tell is None."""

    performance: Interval
    solved: float
    """The share of conversations with a perfect score."""
    aptitude: Interval | None
    unreliability: Interval | None
    gain_over_sharded: Interval | None
    share_of_full: Interval | None
    last_turn_tokens: float
    total_tokens: float
    cut_off: float
    """The share of last replies that reached the token limit."""


def means(items: Sequence[Item], condition: Condition) -> list[float]:
    return [fmean(item.scores(condition)) for item in items]


def gain(items: Sequence[Item], condition: Condition, baseline: Condition) -> Interval:
    return paired_interval(means(items, condition), means(items, baseline))


def summarize(items: Sequence[Item], condition: Condition) -> Summary:
    present = items[0].outcomes
    outcomes = [outcome for item in items for outcome in item.outcomes[condition]]
    repeated = len(present[condition]) > 1
    best = [percentile(item.scores(condition), 0.9) for item in items]
    spread = [top - percentile(item.scores(condition), 0.1) for item, top in zip(items, best, strict=True)]
    return Summary(
        performance=mean_interval(means(items, condition)),
        solved=fmean(outcome.score == 1 for outcome in outcomes),
        aptitude=mean_interval(best) if repeated else None,
        unreliability=mean_interval(spread) if repeated else None,
        gain_over_sharded=gain(items, condition, "sharded") if condition != "sharded" else None,
        share_of_full=_share_of_full(items, condition) if "full" in present and condition != "full" else None,
        last_turn_tokens=fmean(outcome.conversation.last_turn_tokens for outcome in outcomes),
        total_tokens=fmean(outcome.conversation.total_tokens for outcome in outcomes),
        cut_off=fmean(outcome.conversation.reply.cut_off for outcome in outcomes),
    )


def grouped(items: Sequence[Item], by: str) -> dict[str, list[Item]]:
    """The items under each value of their task's `kind` or `family`."""
    groups: dict[str, list[Item]] = {}
    for item in items:
        groups.setdefault(getattr(item.task, by), []).append(item)
    return groups


def _share_of_full(items: Sequence[Item], condition: Condition) -> Interval | None:
    """None where FULL scores so rarely that a resample holds no score to divide by."""
    pairs = list(zip(means(items, condition), means(items, "full"), strict=True))
    try:
        return bootstrap(pairs, lambda drawn: sum(score for score, _ in drawn) / sum(full for _, full in drawn))
    except ZeroDivisionError:
        return None
