"""A Memory's settings, and the sizes that follow from them."""

from collections.abc import Awaitable, Callable
from functools import cached_property, lru_cache
from typing import Any, Literal

from pydantic import Field, ValidationInfo, field_validator

from unlost.budget.shares import Budget
from unlost.errors import BudgetError, ConfigurationError
from unlost.memory import wording
from unlost.settings import Settings, plain_function
from unlost.tokens import TokenCounter
from unlost.tokens.counter import fingerprint

Summarizer = Callable[[str], str | Awaitable[str]]
Scope = Literal["conversation", "user"]

PRESSURE = 0.7
"""How full the queue is when the model is warned, and when background work starts."""
KEPT = 0.53
"""How full the queue is after an eviction."""
SUMMARIZER_CALLS = 16
"""The most calls for one eviction. A longer backlog, as after an import, is first condensed without a model."""


class Options(Settings, title="Memory"):
    max_tokens: int = Field(ge=50)
    budget: Budget | None = None
    counter: TokenCounter
    summarizer: Callable[..., Any] | None
    embedder: Callable[..., Any] | None
    recall: float = Field(ge=0, le=0.95)
    recall_scope: Scope
    system: str | None
    summarizer_tokens: int | None = Field(ge=200)
    result_tokens: int | None = Field(ge=50)
    keep_tool_traffic: bool
    background: bool
    timeout: float | None = Field(gt=0)

    @field_validator("summarizer", "embedder", mode="before")
    @classmethod
    def _a_function(cls, value: object, field: ValidationInfo) -> object:
        return plain_function(value, str(field.field_name), f"{field.field_name}_from(model)")

    @cached_property
    def counted_by(self) -> str | None:
        return fingerprint(self.counter)

    @cached_property
    def framing(self) -> int:
        return self.counter.prompt([])

    @cached_property
    def measure(self) -> Callable[[str], int]:
        """Counts text that recurs from prompt to prompt."""
        short, long = (lru_cache(maxsize=size)(self.counter.text) for size in (2048, 64))
        return lambda text: short(text) if len(text) < 1000 else long(text)

    @cached_property
    def summarizer_limit(self) -> int:
        return self.summarizer_tokens or max(self.max_tokens, 300, self._least_for_summarizer)

    @cached_property
    def result_limit(self) -> int:
        return self.result_tokens or max(50, self.max_tokens // 3)

    @cached_property
    def loaded_tokens(self) -> int:
        """How much of a backlog is ever read at once. What is older is only found by search."""
        return 2 * self.max_tokens + 2 * SUMMARIZER_CALLS * self.summarizer_limit

    @property
    def _least_for_summarizer(self) -> int:
        """Its instruction, the old summary and some messages must fit."""
        return self.counter.text(wording.SUMMARIZE) * 5 // 2

    def check_sizes(self) -> None:
        if self.summarizer and self.summarizer_limit < self._least_for_summarizer:
            raise ConfigurationError(
                f"Memory: summarizer_tokens leaves no room for messages. Raise it to {self._least_for_summarizer}."
            )
        if self.system and (tokens := self.counter.text(self.system)) + 2 * self.framing > self.max_tokens:
            raise BudgetError(self.max_tokens, {"system prompt": tokens, "framing": 2 * self.framing})

    def summary_limit(self, room: int) -> int:
        return max(16, min(int(room * min(0.2, 0.4 * (1 - self.recall))), self.summarizer_limit // 3, 1500))
