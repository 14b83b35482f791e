"""What the callbacks and the middleware of both adapters share."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from unlost.consolidation.policy import DEFAULT_TIMEOUT, Consolidator, When
from unlost.consolidation.rewriting import Rewriter
from unlost.consolidation.wording import DEFAULT_STRATEGY, Strategy, Wording
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget


class ConsolidationPlugin:
    """Takes the settings of `unlost.consolidate`. Name it before the framework's base class."""

    def __init__(
        self,
        strategy: Strategy = DEFAULT_STRATEGY,
        *,
        when: When = "always",
        max_tokens: int | None = None,
        pinned: str | Sequence[str] = (),
        wording: Wording | None = None,
        rewriter: Rewriter | None = None,
        timeout: float = DEFAULT_TIMEOUT,
        examples: int = 0,
        budget: Budget | None = None,
        tokenizer: Tokenizer = None,
    ) -> None:
        self._policy = Consolidator(
            strategy,
            when=when,
            max_tokens=max_tokens,
            pinned=pinned,
            wording=wording,
            rewriter=rewriter,
            timeout=timeout,
            examples=examples,
            budget=budget,
            tokenizer=tokenizer,
        )
        super().__init__()

    def once(self) -> AbstractContextManager[None]:
        """Fire for the calls made in this `with` block, whatever `when` says."""
        return self._policy.once()


def policy_of(plugin: ConsolidationPlugin) -> Consolidator:
    return plugin._policy
