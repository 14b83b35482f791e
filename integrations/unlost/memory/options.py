"""A Memory's settings, and the sizes that follow from them."""

import re
from collections.abc import Awaitable, Callable
from datetime import timedelta, tzinfo
from functools import cached_property, lru_cache
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import Field, InstanceOf, ValidationInfo, field_validator

from unlost.errors import BudgetError, ConfigurationError
from unlost.memory.wording import MemoryWording
from unlost.prompt.passages import PassageLayout
from unlost.storage.entries import from_stamp
from unlost.support.settings import Settings, plain_function
from unlost.tokens import TokenCounter
from unlost.tokens.budget import Budget, largest_result
from unlost.tokens.counter import fingerprint

Summarizer = Callable[[str], str | Awaitable[str]]
Scope = Literal["conversation", "user"]
Selection = Literal["recent", "relevant"]
Speaker = Literal["user", "assistant", "tool"]
Zone = tzinfo | str | Callable[[str | None], tzinfo | str | None]

PRESSURE = 0.7
"""How full the queue is when the model is warned, and when background work starts."""
KEPT = 0.53
"""How full the queue is after an eviction."""
SUMMARIZER_CALLS = 16
"""The most calls for one eviction. Of a longer backlog, as after an import, only the newest part is summarized."""

_LARGE_WINDOW = 8000
_MOST_RECALLED_IN_SMALL_WINDOW = 2000
_MOST_RECALLED_IN_LARGE_WINDOW = 1200
"""These hold unless `recall` sets a share. No provider can cache recalled tokens, so each costs as much as ten in the
prefix. A large window needs fewer, since it holds more of the history by itself."""

_LONG_TEXT = 1000
"""A text of this many characters is counted line by line, since most of its lines were in the last prompt too."""
_LINE_START = re.compile(r"(?<=\n)(?=[\w\[<])")
"""No token of a tiktoken encoding reaches across these places, so lines that were counted apart add up."""


class Options(Settings, title="Memory"):
    """The arguments of `Memory`, which documents them, once they have been checked."""

    max_tokens: int = Field(ge=50)
    has_size: bool = True
    """False if the app gave none. `max_tokens` then holds only where no model declares its window."""
    budget: Budget | None = None
    counter: TokenCounter
    summarizer: Callable[..., Any] | None
    embedder: Callable[..., Any] | None
    recall: float | None = Field(ge=0, le=0.95)
    recall_scope: Scope
    system: str | None
    summarizer_tokens: int | None = Field(ge=200)
    result_tokens: int | None = Field(ge=50)
    keep_tool_traffic: bool
    background: bool
    timeout: float | None = Field(gt=0)
    recall_roles: tuple[Speaker, ...] = ("user", "assistant")
    recall_tools: tuple[str, ...] = ()
    recall_age: timedelta | None = Field(None, gt=timedelta(0), le=timedelta(days=10**6), strict=True)
    scorer: Callable[..., Any] | None = None
    notes: bool = True
    keep_results: int | None = Field(None, ge=1)
    timezone: InstanceOf[tzinfo] | Callable[..., Any] | None = None
    wording: MemoryWording = MemoryWording()
    cache_breakpoints: bool = True
    select: Selection = "recent"
    passage_layout: PassageLayout = "tail"

    @field_validator("summarizer", "embedder", mode="before")
    @classmethod
    def _a_function(cls, value: object, field: ValidationInfo) -> object:
        return plain_function(value, str(field.field_name), f"{field.field_name}_from(model)")

    @field_validator("scorer", mode="before")
    @classmethod
    def _a_scorer(cls, value: object) -> object:
        return plain_function(value, "scorer", "unlost.CrossEncoderScorer()")

    @field_validator("recall_roles", "recall_tools", mode="before")
    @classmethod
    def _one_or_more(cls, value: object) -> object:
        return (value,) if isinstance(value, str) else value

    @field_validator("timezone", mode="before")
    @classmethod
    def _a_zone(cls, value: object) -> object:
        return value if value is None or callable(value) else _zone(value)

    def for_window(self, max_tokens: int) -> "Options":
        """Returns these options for a model of that size. The summarizer may be another model, so its limit stays."""
        settings = {name: getattr(self, name) for name in Options.model_fields}
        settings.update(max_tokens=max_tokens, summarizer_tokens=self.summarizer_limit)
        return Options(**settings)

    def offset(self, stamp: int, user: str | None) -> int:
        """Returns how many seconds the user's clock is ahead of UTC at this time."""
        zone = self.timezone(user) if callable(self.timezone) else self.timezone
        offset = None if zone is None else from_stamp(stamp).astimezone(_zone(zone)).utcoffset()
        return int(offset.total_seconds()) if offset else 0

    @cached_property
    def recalled_kinds(self) -> tuple[str, ...]:
        """The roles that recall searches. Naming any tool in `recall_tools` adds tool results."""
        roles = [*self.recall_roles, "tool"] if self.recall_tools else self.recall_roles
        return tuple(dict.fromkeys(roles))

    @cached_property
    def counted_by(self) -> str | None:
        """Identifies the token counter, so that a count that was stored with a message can be trusted later."""
        return fingerprint(self.counter)

    @cached_property
    def framing(self) -> int:
        """The tokens that a prompt takes besides its messages."""
        return self.counter.prompt([])

    @cached_property
    def measure(self) -> Callable[[str], int]:
        """Counts the tokens of a text, with a cache. Use it for text that recurs from prompt to prompt."""
        count = self.counter.text
        short = lru_cache(maxsize=2048)(count)

        @lru_cache(maxsize=64)
        def long(text: str) -> int:
            lines = _LINE_START.split(text) if self.counted_by else [text]
            return sum([short(line) if len(line) < _LONG_TEXT else count(line) for line in lines])

        return lambda text: short(text) if len(text) < _LONG_TEXT else long(text)

    @cached_property
    def summarizer_limit(self) -> int:
        """The most tokens in one call to the summarizer, counting its reply."""
        return self.summarizer_tokens or max(self.max_tokens, 300, self._least_for_summarizer)

    @cached_property
    def result_limit(self) -> int:
        """The size above which a tool result is cut, once the prompt is full."""
        return self.result_tokens or largest_result(self.budget, self.max_tokens)

    @property
    def passages_share(self) -> float:
        share: float = self.budget.passages if self.budget else Budget.model_fields["passages"].default
        return share

    @cached_property
    def loaded_tokens(self) -> int:
        """How much of a backlog is ever read at once. What is older is only found by search."""
        return 2 * self.max_tokens + 2 * SUMMARIZER_CALLS * self.summarizer_limit

    @property
    def _least_for_summarizer(self) -> int:
        """The summarizer's instruction, a summary and some messages must all fit in one call."""
        return self.counter.text(self.wording.summarize) * 2 + 20

    def check_sizes(self) -> None:
        if self.summarizer and self.summarizer_limit < self._least_for_summarizer:
            raise ConfigurationError(
                f"Memory: summarizer_tokens leaves no room for messages. Raise it to {self._least_for_summarizer}."
            )
        if self.system:
            tokens = self.counter.text(self.system)
            if tokens + 2 * self.framing > self.max_tokens:
                raise BudgetError(self.max_tokens, {"system prompt": tokens, "framing": 2 * self.framing})

    def recall_limits(self, room: int) -> tuple[int, int]:
        """Returns the tokens that are kept free for recall, and the most that it may take if more is free anyway."""
        if not self.recalled_kinds:
            return 0, 0
        if self.recall is not None:
            share = int(self.recall * room)
            return share, share
        is_large = self.max_tokens >= _LARGE_WINDOW
        most = _MOST_RECALLED_IN_LARGE_WINDOW if is_large else _MOST_RECALLED_IN_SMALL_WINDOW
        return min(room // 3, most), min(room * 3 // 5, most)


def _zone(value: object) -> tzinfo:
    try:
        return value if isinstance(value, tzinfo) else ZoneInfo(value)  # type: ignore[arg-type]
    except (KeyError, ValueError, TypeError, OSError):
        raise ConfigurationError(
            f"timezone is {value!r:.40}. Pass a tzinfo or a name such as 'Europe/Madrid', which may need tzdata."
        ) from None
