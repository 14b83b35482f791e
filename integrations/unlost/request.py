"""The last stage before the model, for every framework: consolidate, fit, render, adapt, and report."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from operator import is_
from typing import Any, Generic, TypeVar

from unlost.consolidation.applying import consolidated
from unlost.consolidation.policy import Consolidator
from unlost.copying import altered
from unlost.errors import BudgetError
from unlost.messages import Message
from unlost.prompt.fitting import Rules, fit
from unlost.prompt.prompt import Change, Origin, Prompt
from unlost.prompt.receiving import Receiver
from unlost.prompt.rendering import render
from unlost.prompt.transit import Format, Reference, hand_over, lacking, last_reference
from unlost.providers.anthropic import with_opening_thinking
from unlost.providers.in_place import InPlace
from unlost.providers.learning import Learned, Lessons, Receipt
from unlost.providers.rules import adapted, left_as_stored
from unlost.providers.target import UNKNOWN, Target
from unlost.retry import Attempts
from unlost.tokens import TokenCounter, counter_for
from unlost.tokens.budget import Budget, largest_result

T = TypeVar("T")
Sent = TypeVar("Sent")

MEMORY_EVENT = "unlost.memory"
REQUEST_EVENT = "unlost.request"

_LATEST = 16  # The messages by which a conversation that has no memory is known again.


@dataclass(frozen=True, slots=True)
class Prepared(Generic[T]):
    """The messages to send, and what was done to them."""

    messages: list[T]
    """One that did not change is the app's own object, or a shallow copy of it."""
    prompt: Prompt
    changes: tuple[Change, ...]
    changed: bool
    traced: bool
    """Whether there is anything to explain: a change, or a budget that the request was held to."""
    rendered: Sequence[Message] = field(repr=False)
    moved: bool = False
    """Whether the adapter is to take off the request's automatic cache breakpoint."""

    @property
    def receipt(self) -> Receipt:
        """Of this request, or of what a later stage has made of it."""
        origin = self.prompt.origin
        receipt: Receipt = (origin.sent if origin and origin.sent else self.prompt).receipt
        return receipt

    @property
    def tokens(self) -> int:
        """The size of the whole request, with its tools."""
        prompt = self.prompt
        if prompt.limit is not None:
            return prompt.tokens
        return sum(prompt.outside.values()) + sum(map(prompt.counter.message, self.rendered))

    def to_dict(self) -> dict[str, Any]:
        """The explanation as plain data for a trace. It holds no message text."""
        origin = self.prompt.origin
        return {
            "conversation": origin and origin.conversation,
            "user": origin and origin.user,
            "tokens": self.tokens,
            "changes": [{"action": one.action, "part": one.part, "tokens": one.tokens} for one in self.changes],
        }


@dataclass(frozen=True, slots=True)
class Request(Generic[T]):
    """What an app is about to send. A request may pass several plugins, and each finds what the last one did."""

    messages: Sequence[T]
    format: Format[T]
    consolidators: Sequence[Consolidator] = ()
    """The first that fires acts."""
    budget: Budget | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    question: str | None = None
    """The user's own words, if the current turn may hold a template's text around them."""
    examples: int = 0
    """How many leading user turns are a template's examples."""
    passages_in_system: bool = True
    """False if the system message holds instructions alone, and so must never be cut."""
    opening: Prompt | None = None
    """Memory's prompt, where it rendered as no messages at all, so that none can refer to it."""
    target: Target = UNKNOWN
    lessons: Lessons | None = None
    """The plugin's own, for conversations that have no memory."""

    def prepare(self, limit: int | None = None, learned: Learned | None = None) -> Prepared[T]:
        """The arguments are for the retry after a provider refused the request."""
        in_place = InPlace(self.messages, self.format, self.target)
        if not in_place.messages:
            return self._prepared(limit, learned, 0)
        reserve = sum(map(self._counter().message, in_place.messages))
        prepared = replace(self, messages=in_place.rest)._prepared(limit, learned, reserve)
        return replace(prepared, messages=in_place.restored(prepared.messages))

    def attempts(
        self,
        then: Callable[[Prepared[T]], Sent],
        read: Callable[[Any, Receipt], None],
        acted: Callable[[], bool] = bool,
    ) -> Attempts[Sent]:
        """Its tries. `then` makes what is sent of each."""
        tried: list[Prepared[T]] = []

        def build(limit: int | None) -> Sent:
            tried.append(self.prepare(limit, tried[-1].receipt.learned if tried else None))
            return then(tried[-1])

        return Attempts(build, lambda: tried[-1].tokens, acted, lambda: tried[-1].receipt, read)

    def _prepared(self, limit: int | None, learned: Learned | None, reserve: int) -> Prepared[T]:
        source = self._source()
        origin = source[1].prompt.origin if source else None
        known, keep = (origin.learned if origin else None), None
        if known is None and self.lessons:
            ends = list(map(self.format.to_core, [*self.messages[:2], *self.messages[2:][-_LATEST:]]))
            known, keep = self.lessons.before(ends), partial(self.lessons.keep, ends)
        learned = learned or known or Learned()
        try:
            prepared = self._within(source, limit, learned, reserve, learned)
        except BudgetError:
            if learned.ratio == 1 and not learned.ceiling:
                raise
            # The correction is an estimate, so the model is left to refuse.
            prepared = self._within(source, limit, learned, reserve, Learned())
        if keep:
            prepared.receipt.keep = partial(keep, learned)
        return prepared

    def _within(
        self, source: tuple[int, Reference] | None, limit: int | None, learned: Learned, reserve: int, by: Learned
    ) -> Prepared[T]:
        """`by` corrects the limits."""
        was = source[1].prompt if source else None
        origin = was.origin if was else None
        own = self.budget or next((policy.budget for policy in self.consolidators if policy.budget), None)
        budget = own or (origin.budget if origin else None)
        limits = (
            limit,
            by.limit(own.max_tokens) if own else None,
            by.ceiling,
            origin.limit if origin and origin.whole else None,
        )
        window = min(filter(None, limits), default=None)
        counter = own.counter if own else was.counter if was and origin else self._counter()

        counting = bool(window or origin) or any(policy.replaces_turns for policy in self.consolidators)
        receiver = Receiver(self.format, counter, counting)
        examples = max([self.examples, *(policy.examples for policy in self.consolidators)])
        received = receiver.receive(self.messages, source, question=self.question, examples=examples)
        received = self._limited(with_opening_thinking(received, self.target.model), was, window, reserve)

        # Memory has fitted its prompt and sized its tool results, so without a window only what is added needs room.
        largest = max(window // 2, largest_result(budget, window)) if window else received.limit or 0
        batch = 1 if origin else max(1, (window or 0) // 4)
        rules = Rules(largest, batch, self.passages_in_system and window is not None)
        prompt, changes = consolidated(received, self.consolidators, rules, budget, window)
        prompt, given_up = fit(prompt, rules)

        given = receiver.originals(rendered := render(prompt))
        as_given = len(rendered) == len(self.messages) and all(
            self.format.to_core(self.messages[index]).parts == rendered[index].parts and not (changes or given_up)
            for index in lacking(given)
        )
        # With nothing to do, a request goes as it came, unrepaired. Merging a user's messages is consolidation.
        acts = changes or window or origin or (self.consolidators and (as_given or _merges(prompt, receiver)))

        def untouched() -> int:
            if origin:
                return left_as_stored(prompt)
            if not acts:
                return len(rendered)
            same = map(is_, given, self.messages)
            return next((position for position, kept in enumerate(same) if not kept), len(rendered))

        sent, receipt, moved = adapted(prompt, rendered, self.tools, self.target, learned, untouched)
        prompt = altered(prompt, receipt=receipt)
        if origin:
            _report(origin, prompt, window, limit)
        edited = not all(map(is_, sent, rendered))
        if not (acts or edited):
            return Prepared(list(self.messages), prompt, (), False, False, rendered)
        messages = hand_over(prompt, self.format, sent, receiver.originals(sent) if edited else given)
        traced = not as_given or bool(budget)
        return Prepared(messages, prompt, (*changes, *given_up), edited or not as_given, traced, rendered, moved)

    def _source(self) -> tuple[int, Reference] | None:
        found, opening = last_reference(self.messages, self.format), self.opening
        if opening is None or (found and found[1].prompt.origin):
            return found
        if found:
            return found[0], found[1]._replace(prompt=replace(found[1].prompt, origin=opening.origin))
        asked = [index for index, one in enumerate(self.messages) if self.format.to_core(one).role == "user"]
        return (asked[-1], Reference(opening, (), 0)) if asked else None

    def _counter(self) -> TokenCounter:
        return self.consolidators[0].counter if self.consolidators else counter_for(None)

    def _limited(self, prompt: Prompt, was: Prompt | None, window: int | None, reserve: int) -> Prompt:
        framing = prompt.counter.prompt(())
        # A stage that sees a template's value does not see the tools that an earlier one was told of.
        tools = prompt.counter.prompt((), self.tools) - framing if self.tools else prompt.outside.get("tools", 0)
        prompt = altered(prompt, outside={"tools": tools, "framing": framing + reserve}, limit=window)
        if was is None or was.origin is None or was.limit is None:
            return prompt
        growth = prompt.tokens - was.tokens
        return altered(prompt, added=was.added + growth, limit=window or was.limit + max(growth, -was.added))


def _merges(prompt: Prompt, receiver: Receiver[T]) -> bool:
    return bool(lacking(receiver.originals([turn.user.message for turn in prompt.turns if turn.user])))


def _report(origin: Origin, prompt: Prompt, window: int | None, retried: int | None) -> None:
    """Tell memory what was sent, and ask for the room that was lacking, leaving it a quarter of the window."""
    origin.sent = prompt
    if prompt.turns and not any(item.seq == 0 for item in prompt.turns[-1].rest):  # The next turn will not have those.
        next_limit = min(origin.limit, retried or origin.limit)  # Memory learns a retry's limit for itself.
        short = prompt.wanted + (0 if window is None else max(0, prompt.added) + next_limit - window)
        origin.claimed = max(origin.claimed, min(short, origin.limit - min(origin.limit, window or origin.limit) // 4))
