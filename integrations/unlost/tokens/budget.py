"""The model's window and how it is shared out."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import Field, model_validator

from unlost.errors import ConfigurationError
from unlost.support.settings import Settings
from unlost.tokens.counter import TokenCounter, Tokenizer, counter_for

QUESTION_SHARE = 0.1
"""What memory leaves free for a question that its host does not show it."""
_AS_A_RESULT = 1.25  # A tool also writes out its passages' sources.


class Budget(Settings):
    """One budget for a whole prompt. Give the same one to each plugin as `budget=`.

    Args:
        window: the model's context window, in tokens.
        reply: the tokens kept free for the reply.
        tokenizer: how the model counts; see TokenCounter.
        passages: the share of the prompt that retrieved passages are cut to when they do not all fit. They fit if
            they leave room for the history, and a tenth of the prompt for the question.
        recap: the largest share of the prompt that restated turns take.
    """

    window: int = Field(gt=0)
    reply: int = Field(ge=0)
    tokenizer: Tokenizer = None
    passages: float = Field(0.4, gt=0, lt=1)
    recap: float = Field(0.15, gt=0, lt=1)

    def __init__(self, window: int, *, reply: int, **settings: Any) -> None:
        super().__init__(window=window, reply=reply, **settings)

    @model_validator(mode="before")
    @classmethod
    def _not_a_bare_number(cls, given: object) -> object:
        """Words the fault for every setting whose type is Budget."""
        return given if isinstance(given, Mapping) else checked_budget(given)

    @model_validator(mode="after")
    def _leaves_room(self) -> "Budget":
        if self.reply >= self.window:
            raise ValueError(f"reply ({self.reply}) leaves no room in a window of {self.window}; lower it")
        if self.passages + self.recap >= 1:
            raise ValueError("passages and recap together take the whole prompt; lower one so that they sum below 1")
        self.counter  # noqa: B018 - a bad tokenizer is reported now
        return self

    @property
    def max_tokens(self) -> int:
        """The most that a prompt may hold."""
        return self.window - self.reply

    @cached_property
    def counter(self) -> TokenCounter:
        return counter_for(self.tokenizer)


def largest_result(budget: Budget | None, limit: int) -> int:
    """The default size above which a tool result gives way. Passages that were cut to their share are below it."""
    passages = int(budget.passages * budget.max_tokens * _AS_A_RESULT) if budget else 0
    return max(50, limit // 3, min(passages, limit))


def checked_budget(budget: object) -> Budget | None:
    if budget is None or isinstance(budget, Budget):
        return budget
    given = budget if isinstance(budget, int) else f"a {type(budget).__name__}"
    raise ConfigurationError(
        f"budget is {given}. Pass unlost.Budget(window, reply=...), or budget_from(model, reply=...)."
    )


def model_budget(window: int, name: str, reply: int, settings: Mapping[str, Any]) -> Budget:
    """The Budget of a model that reports this window and name. A window that is not positive is unknown."""
    if "window" in settings:
        raise ConfigurationError("budget_from reads the window itself. To set it, use unlost.Budget(window, reply=).")
    if window <= 0:
        raise ConfigurationError(
            f"{name} does not report its window. Give it yourself: unlost.Budget(window, reply={reply})."
        )
    return Budget(window, reply=reply, **{"tokenizer": name, **settings})


def counter_of(budget: Budget | None, tokenizer: Tokenizer) -> TokenCounter:
    """The counter of a plugin that takes both `budget=` and `tokenizer=`."""
    if budget is None:
        return counter_for(tokenizer)
    if tokenizer is not None:
        raise ConfigurationError("Both budget= and tokenizer= were given. Put the tokenizer in the Budget alone.")
    return budget.counter
