"""`Consolidator`: the checked settings of one consolidation plugin, and the decision whether it acts on a turn."""

from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import Field, field_validator, model_validator

from unlost.consolidation.rewriting import Replies, Rewriter, RewriterClient
from unlost.consolidation.wording import DEFAULT_STRATEGY, SHIPPED, Strategy, Wording, fill, phrases_for, phrases_in
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.support.calls import call
from unlost.support.settings import Settings, plain_function
from unlost.tokens import TokenCounter, Tokenizer
from unlost.tokens.budget import Budget, counter_of

Predicate = Callable[[list[dict[str, Any]]], bool | Awaitable[bool]]
When = Literal["always", "on_request"] | int | Predicate

DEFAULT_TIMEOUT = 30.0
_REMEMBERED_TURNS = 1024  # The rewriter's replies are kept for this many running turns.

_requested: ContextVar[tuple["Consolidator", ...]] = ContextVar("unlost_requested", default=())
"""The policies whose `once` block this thread or task is in."""


class Consolidator(Settings, title="Consolidation"):
    """A consolidation policy. The docstring of `unlost.consolidate` describes its settings."""

    strategy: Strategy = DEFAULT_STRATEGY
    when: When = "always"
    max_tokens: int | None = Field(None, gt=0, strict=True)
    pinned: tuple[str, ...] = ()
    wording: Wording = Field(default_factory=Wording)
    rewriter: Rewriter | None = None
    timeout: float = Field(DEFAULT_TIMEOUT, gt=0)
    examples: int = Field(0, ge=0, strict=True)
    budget: Budget | None = None
    tokenizer: Tokenizer = None

    def __init__(self, strategy: Strategy = DEFAULT_STRATEGY, **settings: Any) -> None:
        super().__init__(strategy=strategy, **settings)

    @field_validator("strategy", mode="before")
    @classmethod
    def _known(cls, strategy: object) -> object:
        if not isinstance(strategy, str) or strategy not in get_args(Strategy):
            raise ValueError(f"unknown strategy {strategy!r:.40}; use one of: {', '.join(get_args(Strategy))}")
        return strategy

    @field_validator("when", mode="plain")
    @classmethod
    def _a_trigger(cls, when: object) -> object:
        if callable(when) or when in ("always", "on_request") or (type(when) is int and when > 0):
            return when
        raise ValueError(
            f'when is {when!r:.40}; pass "always", "on_request", a number n of 1 or more for every n-th turn, or a '
            "function from the messages to a bool"
        )

    @field_validator("rewriter", mode="before")
    @classmethod
    def _a_function(cls, rewriter: object) -> object:
        return plain_function(rewriter, "rewriter", "summarizer_from(model)")

    @field_validator("pinned", mode="before")
    @classmethod
    def _one_or_many(cls, pinned: object) -> object:
        if pinned is None:
            return ()
        return (pinned,) if isinstance(pinned, str) else pinned

    @field_validator("wording", mode="before")
    @classmethod
    def _a_wording(cls, wording: object) -> object:
        if wording is not None and not isinstance(wording, Wording):
            raise ValueError(f"wording is {wording!r:.40}; pass an unlost.Wording, such as Wording(language='zh')")
        return wording or Wording()

    @model_validator(mode="after")
    def _consistent(self) -> "Consolidator":
        if self.strategy == "rewrite" and self.rewriter is None:
            raise ValueError("rewrite needs a model; pass rewriter=, a function from a prompt to text, or use restart")
        if self.strategy not in ("auto", "rewrite") and self.rewriter is not None:
            raise ValueError(f'{self.strategy} never calls the rewriter; remove it, or use "auto" or "rewrite"')
        self.counter  # noqa: B018 - a bad tokenizer is reported now
        return self

    def __deepcopy__(self, memo: object = None) -> "Consolidator":
        return self  # It is immutable, and a framework's copy of a callback must still answer to `once`.

    @cached_property
    def counter(self) -> TokenCounter:
        return counter_of(self.budget, self.tokenizer)

    @property
    def replaces_turns(self) -> bool:
        """Whether the strategy puts one user turn in place of the task's turns."""
        return self.strategy in ("restart", "rewrite")

    @contextmanager
    def once(self) -> Iterator[None]:
        """Makes the policy act on the calls made in this block, in this thread or task, whatever `when` says."""
        token = _requested.set((*_requested.get(), self))
        try:
            yield
        finally:
            _requested.reset(token)

    @property
    def is_picked_by_app(self) -> bool:
        """Whether the app itself chooses the turns to consolidate, with a function or with `once`."""
        return callable(self.when) or self._is_requested

    def pinned_lines(self) -> list[str]:
        """Returns the line of pinned constraints to send, followed by that line in each shipped language.

        The others serve to recognise the line in a history that an app has stored as it was sent.
        """
        constraints = [" ".join(constraint.split()) for constraint in self.pinned if constraint.strip()]
        if not constraints:
            return []
        *earlier, last = constraints
        punctuated = [f"{constraint};" if constraint[-1].isalnum() else constraint for constraint in earlier]
        text = " ".join([*punctuated, last])
        wordings = [phrases_for(self.wording, text)]
        wordings += [phrases_in(self.wording, language) for language in SHIPPED]
        return [fill(phrases.pinned, constraints=text) for phrases in wordings]

    def due(self, prompt: Prompt) -> list[bool]:
        """Says for each turn whether it is to restate those before it. The list is empty if the policy does not act."""
        every_turn = [True] * len(prompt.turns)
        if self.when == "always" or self._is_requested:
            return every_turn
        if isinstance(self.when, int):
            return self._every_nth(prompt, self.when)
        if isinstance(self.when, str):  # It is "on_request", and nothing has requested it.
            return []
        messages = [message.to_dict() for message in render(layout_of(prompt))]
        # The function runs here, in the caller's context. `call` only waits for its result if that is awaitable.
        verdict = self.when(messages)
        return every_turn if call(lambda: verdict) else []

    def rewriter_for(self, prompt: Prompt, rewrites: Replies) -> RewriterClient | None:
        """Returns a client of the rewriter, if there is one. It reuses the replies of this turn's earlier requests."""
        if self.rewriter is None:
            return None
        turn = prompt.turns[-1]
        conversation = prompt.memory.conversation if prompt.memory else None
        question = (turn.user.seq or hash(turn.words)) if turn.user else None
        key = (conversation, question)

        by_turn = self._replies_by_turn
        replies = rewrites
        if turn.rest:  # This is a later step of a tool loop, which gets what the first step got.
            replies = by_turn.get(key) or rewrites
        by_turn[key] = replies
        with suppress(KeyError):  # Another thread may have removed the key.
            by_turn.move_to_end(key)
            if len(by_turn) > _REMEMBERED_TURNS:
                by_turn.popitem(last=False)
        return RewriterClient(self.rewriter, self.timeout, replies)

    @property
    def _is_requested(self) -> bool:
        return any(policy is self for policy in _requested.get())

    @cached_property
    def _replies_by_turn(self) -> OrderedDict[object, Replies]:
        return OrderedDict()

    def _every_nth(self, prompt: Prompt, interval: int) -> list[bool]:
        count = len(prompt.turns)
        current_number = count if prompt.turns[0].user else count - 1
        if prompt.memory:  # Memory also counts the turns that it has evicted.
            current_number = max(current_number, prompt.memory.turn)
        numbers = range(current_number - count + 1, current_number + 1)
        due = [number % interval == 0 for number in numbers]
        # Snowball keeps the restatements of finished turns, even when the current turn gets none.
        acts = due[-1] or (self.strategy == "snowball" and any(due[1:]))
        return due if acts else []
