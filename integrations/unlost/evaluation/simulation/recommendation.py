"""Chooses the strategy that a simulation's results support, if there is one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unlost.consolidation.wording import Strategy
from unlost.evaluation.simulation.conditions import STRATEGIES, Condition
from unlost.evaluation.simulation.outcomes import PlayedTask, Summary, gain, grouped

FEWEST_TASKS = 8
"""With fewer tasks, a bootstrap interval is too narrow to be trusted."""

_TIE = 0.01
_ROUNDING_ERROR = 1e-9


@dataclass(frozen=True, slots=True)
class Recommendation:
    strategy: Strategy | None
    reason: str


def recommend(tasks: Sequence[PlayedTask], summaries: Mapping[Condition, Summary]) -> Recommendation:
    """Chooses a strategy in three steps.

    1. Keep the strategies that beat "sharded" by more than noise.
    2. Drop those that score below "sharded" on some kind of task, unless they all do.
    3. Of those within a point of the best, take the one that uses the fewest tokens.
    """
    tried = [strategy for strategy in STRATEGIES if strategy in summaries]
    if not tried:
        return Recommendation(None, "No strategy was run, so none is recommended.")
    if len(tasks) < FEWEST_TASKS:
        return Recommendation(None, f"Too few items for a recommendation: run at least {FEWEST_TASKS}.")

    gains = {strategy: gain(tasks, strategy, "sharded") for strategy in tried}
    helpful = [strategy for strategy in tried if gains[strategy].low > 0]
    if not helpful:
        return Recommendation(None, "No strategy beats SHARDED by more than noise here, so none is recommended.")

    harmed_kinds = {strategy: _harmed_kinds(tasks, strategy) for strategy in helpful}
    harmless = [strategy for strategy in helpful if not harmed_kinds[strategy]]
    candidates = harmless or helpful

    best_gain = max(gains[strategy].value for strategy in candidates)
    tied = [strategy for strategy in candidates if gains[strategy].value >= best_gain - _TIE]
    chosen = min(tied, key=lambda strategy: summaries[strategy].last_turn_tokens)

    sentences = [f"Use {chosen}: it scores {gains[chosen].show(signed=True)} points against SHARDED."]
    if harmed_kinds[chosen]:
        kinds = ", ".join(harmed_kinds[chosen])
        sentences.append(f"It scores below SHARDED on {kinds} tasks, so choose when it fires.")
    for other in helpful:
        if other not in candidates and gains[other].value > gains[chosen].value:
            kinds = ", ".join(harmed_kinds[other])
            sentences.append(f"{other} scores higher overall, but below SHARDED on {kinds} tasks.")
    close = [other for other in candidates if other != chosen and not gain(tasks, chosen, other).excludes_zero]
    if close:
        sentences.append(f"Its difference from {' and '.join(close)} is within noise.")
    return Recommendation(chosen, " ".join(sentences))


def _harmed_kinds(tasks: Sequence[PlayedTask], strategy: Strategy) -> list[str]:
    """Returns the kinds of task on which a strategy scores below "sharded"."""
    groups = grouped(tasks, "kind")
    return [kind for kind, group in groups.items() if gain(group, strategy, "sharded").value < -_ROUNDING_ERROR]
