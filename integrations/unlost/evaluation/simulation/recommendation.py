"""Which strategy the results support, if any."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from unlost.consolidation.wording import Strategy
from unlost.evaluation.simulation.conditions import STRATEGIES, Condition
from unlost.evaluation.simulation.outcomes import Item, Summary, gain, grouped

FEWEST_ITEMS = 8
"""With fewer, a bootstrap interval is too narrow to be trusted."""

_TIE = 0.01


@dataclass(frozen=True, slots=True)
class Recommendation:
    strategy: Strategy | None
    reason: str


def recommend(items: Sequence[Item], summaries: Mapping[Condition, Summary]) -> Recommendation:
    """The best of the strategies that beat SHARDED beyond noise; of those within a point of it, the cheapest.

    One that scores below SHARDED on some kind of task is chosen only if they all do, and the reason then says so.
    """
    tried = [strategy for strategy in STRATEGIES if strategy in summaries]
    if not tried:
        return Recommendation(None, "No strategy was run, so none is recommended.")
    if len(items) < FEWEST_ITEMS:
        return Recommendation(None, f"Too few items for a recommendation: run at least {FEWEST_ITEMS}.")
    gains = {strategy: gain(items, strategy, "sharded") for strategy in tried}
    helpful = [strategy for strategy in tried if gains[strategy].low > 0]
    if not helpful:
        return Recommendation(None, "No strategy beats SHARDED by more than noise here, so none is recommended.")
    weak = {strategy: _weak_kinds(items, strategy) for strategy in helpful}
    candidates = [strategy for strategy in helpful if not weak[strategy]] or helpful
    top = max(gains[strategy].value for strategy in candidates)
    tied = [strategy for strategy in candidates if gains[strategy].value >= top - _TIE]
    chosen = min(tied, key=lambda strategy: summaries[strategy].last_turn_tokens)

    reason = [f"Use {chosen}: it scores {gains[chosen].show(signed=True)} points against SHARDED."]
    if weak[chosen]:
        reason.append(f"It scores below SHARDED on {', '.join(weak[chosen])} tasks, so choose when it fires.")
    for other in helpful:
        if other not in candidates and gains[other].value > gains[chosen].value:
            reason.append(f"{other} scores higher overall, but below SHARDED on {', '.join(weak[other])} tasks.")
    if close := [other for other in candidates if other != chosen and not gain(items, chosen, other).excludes_zero]:
        reason.append(f"Its difference from {' and '.join(close)} is within noise.")
    return Recommendation(chosen, " ".join(reason))


def _weak_kinds(items: Sequence[Item], strategy: Strategy) -> list[str]:
    return [kind for kind, group in grouped(items, "kind").items() if gain(group, strategy, "sharded").value < -1e-9]
