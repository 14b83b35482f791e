"""The consolidation policy: its settings, when it fires, and what it then does to a conversation."""

import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, get_args

from pydantic import Field, field_validator, model_validator

from unlost.consolidation import strategies
from unlost.consolidation.auto import LOOK_BACK, Piece, candidates, may_add, pieces_by_rules, restatement
from unlost.consolidation.rewriting import Asker, Replies, Rewriter, numbered
from unlost.consolidation.statements import (
    Statement,
    exchanges_in,
    is_restated,
    listed,
    phrases_of,
    replaceable,
    statements_of,
    with_answers,
)
from unlost.consolidation.strategies import Material
from unlost.consolidation.wording import DEFAULT_STRATEGY, SHIPPED, Strategy, Wording, fill, phrases_for, phrases_in
from unlost.prompt.parts import Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.support.calls import call
from unlost.support.settings import Settings, plain_function
from unlost.tasks.exchanges import Exchange
from unlost.tasks.tracking import Related, Tasks
from unlost.tokens import TokenCounter, Tokenizer
from unlost.tokens.budget import Budget, counter_of

logger = logging.getLogger("unlost")

Predicate = Callable[[list[dict[str, Any]]], bool | Awaitable[bool]]
When = Literal["always", "on_request"] | int | Predicate

DEFAULT_TIMEOUT = 30.0
_RUNNING_TURNS = 1024

_requested: ContextVar[tuple["Consolidator", ...]] = ContextVar("unlost_requested", default=())


class Consolidator(Settings, title="Consolidation"):
    """The settings of `unlost.consolidate`, which describes them. `build_request` applies it."""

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
        return () if pinned is None else (pinned,) if isinstance(pinned, str) else pinned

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
        return self  # Immutable; a framework's copy of a callback must still answer to `once`.

    @cached_property
    def counter(self) -> TokenCounter:
        return counter_of(self.budget, self.tokenizer)

    @property
    def replaces_turns(self) -> bool:
        return self.strategy in ("restart", "rewrite")

    @contextmanager
    def once(self) -> Iterator[None]:
        """Fire for the calls made in this block, in this thread or task, whatever `when` says."""
        token = _requested.set((*_requested.get(), self))
        try:
            yield
        finally:
            _requested.reset(token)

    @property
    def _is_requested(self) -> bool:
        return any(policy is self for policy in _requested.get())

    def pinned_lines(self) -> list[str]:
        """The line of pinned constraints in each language, the one that suits them first."""
        said = [" ".join(constraint.split()) for constraint in self.pinned if constraint.strip()]
        if not said:
            return []
        text = " ".join([*(one + ";" * one[-1].isalnum() for one in said[:-1]), said[-1]])
        choices = [phrases_for(self.wording, text), *(phrases_in(self.wording, language) for language in SHIPPED)]
        return [fill(phrases.pinned, constraints=text) for phrases in choices]

    def due(self, prompt: Prompt) -> list[bool]:
        """For each turn, whether it is to restate those before it. Empty if this policy does not fire."""
        count = len(prompt.turns)
        if self.when == "always" or self._is_requested:
            return [True] * count
        if isinstance(self.when, int):
            spoken = count - (prompt.turns[0].user is None)
            last = max(spoken, prompt.memory.turn if prompt.memory else 0)  # Memory also counts the evicted ones.
            due = [number % self.when == 0 for number in range(last - count + 1, last + 1)]
            return due if due[-1] or (self.strategy == "snowball" and any(due[1:])) else []
        if isinstance(self.when, str):
            return []
        messages = [message.to_dict() for message in render(layout_of(prompt))]
        verdict = self.when(messages)  # In the caller's context, unlike a model.
        return [True] * count if call(lambda: verdict) else []

    @cached_property
    def _replies(self) -> OrderedDict[object, Replies]:
        return OrderedDict()

    def _replies_in(self, prompt: Prompt, rewrites: Replies) -> Replies:
        """The later steps of a tool loop get what its first got."""
        turn, replies = prompt.turns[-1], self._replies
        key = (prompt.memory and prompt.memory.conversation, turn.user and (turn.user.seq or hash(turn.words)))
        known = (replies.get(key) if turn.rest else None) or rewrites
        replies[key] = known
        with suppress(KeyError):
            replies.move_to_end(key)
            if len(replies) > _RUNNING_TURNS:
                replies.popitem(last=False)
        return known

    def plan(self, prompt: Prompt, due: Sequence[bool], cap: int, rewrites: Replies) -> "Plan":
        """Read the turns, and ask any rewriter for what it has not yet said in `rewrites`."""
        turns, counter = prompt.turns, prompt.counter
        asker = self.rewriter and Asker(self.rewriter, self.timeout, self._replies_in(prompt, rewrites))
        if self.strategy == "auto":
            pieces = self._pieces(prompt, asker)
            return Plan("auto", Material(turns, (), (), self.wording, counter), (), cap, pieces=tuple(pieces))

        exchanges = exchanges_in(turns, self.pinned_lines(), prompt.left_out)
        if is_restated(exchanges):
            cap = 0
        statements = statements_of(exchanges)
        tasks = Tasks(exchanges, _related_in(prompt))
        members = [tasks.turns(index) for index in range(len(exchanges))]
        if callable(self.when) or self._is_requested:
            # An app that picks the turn to consolidate has judged that it belongs to the task.
            members[-1] = tasks.turns_if_it_goes_on(tasks.last)
        request = None
        if self.replaces_turns:
            members[-1] = replaceable(members[-1], tasks.readings)
            replaced = statements[members[-1][0] :]
            if asker and any(statement.text for statement in replaced[:-1]):
                request = self._request(asker, replaced, cap, counter)
            statements = with_answers(statements, tasks.readings, members[-1][0])

        material = Material(turns, tuple(statements), tuple(members), self.wording, counter)
        attachments = tuple(material.attachments) if self.replaces_turns else ()
        plan = Plan(self.strategy, material, tuple(due), cap, attachments, request)
        if request and not strategies.rewritten(material, cap, (), request):
            logger.warning("The rewritten request exceeds the cap of %d tokens, so this turn uses restart.", cap)
            return replace(plan, request=None)
        return plan

    def _pieces(self, prompt: Prompt, asker: Asker | None) -> list[Piece]:
        """What auto restates: the rewriter's choice if there is one, or else that of the rules."""
        if asker is None and not may_add(Exchange(prompt.turns[-1].words.strip())):
            return []
        exchanges = exchanges_in(prompt.turns[-LOOK_BACK:], self.pinned_lines(), prompt.left_out)
        if asker and len(offered := candidates(exchanges)) > 1:
            question = fill(phrases_in(self.wording, "en").auto_prompt, messages=numbered(offered))
            if (picked := asker.picked(question, offered)) is not None:
                return picked
        return pieces_by_rules(exchanges, _related_in(prompt))

    def _request(self, asker: Asker, statements: Sequence[Statement], cap: int, counter: TokenCounter) -> str | None:
        phrases = phrases_of(statements, self.wording)
        if not (said := listed(statements, phrases, cap + min(cap, counter.text(statements[-1].text) + 4), counter)):
            return None
        return asker.merged(fill(phrases.rewrite_prompt, messages=said), [one.text for one in statements])


def _related_in(prompt: Prompt) -> Related | None:
    return prompt.memory.related if prompt.memory else None


@dataclass(frozen=True, slots=True)
class Plan:
    """A consolidation that can be carried out again with less room, without another call to a model."""

    strategy: Strategy
    material: Material
    due: tuple[bool, ...]
    cap: int
    attachments: tuple[Any, ...] = ()
    request: str | None = None
    pieces: tuple[Piece, ...] = ()

    def smaller(self, current: Turn, excess: int) -> "Plan":
        """The next plan to try after this one made the `current` turn and `excess` tokens too many."""
        if self.attachments:
            return replace(self, attachments=self.attachments[1:])
        count = self.material.counter.text
        cap = min(self.cap, count(current.edits.before + current.edits.after))
        if self.strategy == "snowball" and any(self.due[:-1]):
            return replace(self, cap=cap, due=(*(False for _ in self.due[:-1]), self.due[-1]))
        return replace(self, cap=cap - excess)

    def carry_out(self) -> tuple[tuple[Turn, ...], Literal["restated", "rewritten"]]:
        if self.strategy == "auto":
            material = self.material
            current = material.turns[-1]
            if text := restatement(self.pieces, material.wording, self.cap, material.counter):
                current = current.with_edits(material.counter, before=text.before, after=text.after)
            return (*material.turns[:-1], current), "restated"
        if self.strategy == "recap":
            return strategies.recap(self.material, self.cap), "restated"
        if self.strategy == "snowball":
            return strategies.snowball(self.material, self.cap, self.due), "restated"
        if self.request and (turns := strategies.rewritten(self.material, self.cap, self.attachments, self.request)):
            return turns, "rewritten"
        return strategies.restart(self.material, self.cap, self.attachments), "restated"
