"""The app that a replay plays the conversations in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from unlost.consolidation.policy import Consolidator
from unlost.providers.billing import CachePrices
from unlost.tokens.budget import Budget

_PLACEHOLDER = "(retrieved text) "


@dataclass(frozen=True)
class App:
    """What the caller has told the replay about the app, its provider and the settings of unlost to try."""

    budget: Budget
    system: str | None
    tools: Sequence[Mapping[str, Any]]
    passage_tokens: int
    strategy: str | None
    consolidators: tuple[Consolidator, ...]
    memory_settings: Mapping[str, Any]
    """The keywords for `Memory`, apart from its budget."""
    cache_prices: CachePrices
    cache_minutes: float

    @cached_property
    def tokens_outside_messages(self) -> int:
        """The tokens that the tool schemas and the chat template add to every request."""
        return self.budget.counter.prompt([], self.tools)

    @cached_property
    def placeholder_passages(self) -> str:
        """About `passage_tokens` of text, which takes the room of passages that the history did not record."""
        if not self.passage_tokens:
            return ""
        tokens_each = self.budget.counter.text(_PLACEHOLDER * 100) / 100
        return _PLACEHOLDER * round(self.passage_tokens / tokens_each) + "\n\n"
