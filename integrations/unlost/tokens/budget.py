"""`Budget`: the size of a model's context window, and the shares of it that passages and restated turns may take."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pydantic import Field, model_validator

from unlost.errors import ConfigurationError
from unlost.support.settings import Settings
from unlost.tokens.counter import TokenCounter, Tokenizer, counter_for

QUESTION_SHARE = 0.1
"""The share of the prompt that is left free for the question, when its size is not known yet."""

_TOOL_RESULT_GROWTH = 1.25  # Passages are larger as a tool's result, because the tool also writes out their sources.
_MIN_RESULT_TOKENS = 50


class Budget(Settings):
    """The token budget of a whole prompt. Give the same one to each plugin as `budget=`.

    Neither `passages` nor `recap` reserves room, so the history can use whatever they leave.

    Args:
        window: The model's context window in tokens, or the size that your server was started with.
        reply: The tokens to keep free for the model's reply, including its reasoning. unlost does not set this limit
            on the model.
        tokenizer: How the model counts tokens. It takes any form that `TokenCounter` does, or a `TokenCounter`. The
            default is OpenAI's `o200k_base`.
        passages: The share of the prompt that retrieved passages are cut to when they do not all fit. The default is
            0.4. They fit if they leave room for the history, and a tenth of the prompt for the question.
        recap: The largest share of the prompt that consolidation may use to restate earlier turns. The default is 0.15.

    Raises:
        ConfigurationError: `reply` fills the window, `passages` and `recap` add up to 1 or more, or the tokenizer
            cannot be used.

    ```python
    import unlost

    budget = unlost.Budget(8192, reply=1024)
    print(budget.max_tokens)
    print(budget.counter.text("How long is the refund window?"))
    ```

    ```output
    7168
    7
    ```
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
        """Gives every setting whose type is Budget the same helpful error for `budget=8192`."""
        if isinstance(given, Mapping):
            return given
        return checked_budget(given)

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
        """The most tokens that a prompt may hold, which is `window` minus `reply`."""
        return self.window - self.reply

    @cached_property
    def counter(self) -> TokenCounter:
        """The `TokenCounter` that this budget counts with."""
        return counter_for(self.tokenizer)


def largest_result(budget: Budget | None, limit: int) -> int:
    """Returns the size above which a tool result counts as oversized, in a prompt of `limit` tokens.

    That is a third of the prompt, or more if a retriever tool needs it for passages that were cut to their share.
    """
    passage_tokens = 0
    if budget:
        passage_tokens = int(budget.passages * budget.max_tokens * _TOOL_RESULT_GROWTH)
    return max(_MIN_RESULT_TOKENS, limit // 3, min(passage_tokens, limit))


def checked_budget(budget: object) -> Budget | None:
    """Returns a `budget=` argument, or raises ConfigurationError if it is neither a Budget nor None."""
    if budget is None or isinstance(budget, Budget):
        return budget
    given = budget if isinstance(budget, int) else f"a {type(budget).__name__}"
    raise ConfigurationError(
        f"budget is {given}. Pass unlost.Budget(window, reply=...), or budget_from(model, reply=...)."
    )


def model_budget(window: int, name: str, reply: int, settings: Mapping[str, Any]) -> Budget:
    """Returns the Budget of a model that reports this window and name. A window of 0 or less means unknown."""
    if "window" in settings:
        raise ConfigurationError("budget_from reads the window itself. To set it, use unlost.Budget(window, reply=).")
    if window <= 0:
        raise ConfigurationError(
            f"{name} does not report its window. Give it yourself: unlost.Budget(window, reply={reply})."
        )
    return Budget(window, reply=reply, **{"tokenizer": name, **settings})


def counter_of(budget: Budget | None, tokenizer: Tokenizer) -> TokenCounter:
    """Returns the counter of a plugin that takes both `budget=` and `tokenizer=`."""
    if budget is None:
        return counter_for(tokenizer)
    if tokenizer is not None:
        raise ConfigurationError("Both budget= and tokenizer= were given. Put the tokenizer in the Budget alone.")
    return budget.counter
