"""The conditions under which a task is given to the model.

"full" gives the whole request in one turn, and "concat" gives its shards in one turn, as a list. "sharded" gives one
shard a turn with no plugin. Each of the others gives one shard a turn with the consolidation strategy of that name.
"""

from collections.abc import Sequence
from typing import Literal, get_args

from unlost.consolidation.wording import Strategy

Condition = Literal["full", "concat", "sharded", "auto", "recap", "snowball", "restart", "rewrite"]
CONDITIONS: tuple[Condition, ...] = get_args(Condition)
STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)

_ASKING_ORDER = ("sharded", "auto", "recap", "snowball", "restart", "full", "concat", "rewrite")


def in_asking_order(conditions: Sequence[Condition]) -> list[Condition]:
    """Orders conditions so that each prompt shares a long prefix with the one before, which a server can cache."""
    return sorted(conditions, key=_ASKING_ORDER.index)
