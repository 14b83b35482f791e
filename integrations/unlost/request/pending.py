"""A request before and after it is built, and what the plugins that it passes share."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from unlost.consolidation.policy import Consolidator
from unlost.consolidation.rewriting import Replies
from unlost.messages.message import Message
from unlost.prompt.framing import Frame
from unlost.prompt.passages import NO_PASSAGES, Passages
from unlost.prompt.prompt import Change, Prompt
from unlost.prompt.rendering import Layout
from unlost.providers.anthropic import refuses_thinking, signature
from unlost.providers.calibration import TokenCalibration
from unlost.providers.overflow import is_overflow, smaller_limit
from unlost.providers.rules import Adapted, Omissions
from unlost.providers.target import UNKNOWN, Target
from unlost.support.client_errors import status_of
from unlost.tokens.budget import Budget
from unlost.tokens.counter import FULL_PRICE, guessed_tokens

logger = logging.getLogger("unlost")

MEMORY_EVENT = "unlost.memory"
REQUEST_EVENT = "unlost.request"

_INVALID_REQUEST = (400, 422)


class History(Protocol):
    """Memory's part in one turn's requests."""

    @property
    def calibration(self) -> TokenCalibration: ...

    @property
    def budget(self) -> Budget | None: ...

    @property
    def passages(self) -> Passages:
        """Those that the last assembly made room for."""

    def window_for(self, request: "AppRequest") -> int | None:
        """Memory's limit on the whole request. None if the app's text comes on top of its limit."""

    def assemble(
        self, request: "AppRequest", frame: Frame, window: int | None, calibration: TokenCalibration, wanted: int
    ) -> Prompt:
        """The history within the frame, with room for `wanted` more tokens. It may still be too large."""

    def record(self, prompt: Prompt, *, is_whole_request: bool) -> None:
        """Keep the prompt, to be stored with its reply."""


@dataclass(eq=False)
class RetryState:
    """The tries of one model call. The plugins that it passes share them, so a refusal is answered only once."""

    latest: "PendingRequest | None" = None
    is_answered: bool = False
    """Whether the latest request has had its reply. A chain's later error is then of another request."""
    retries: int = 0
    retried_by: object = None
    """The plugin's call that is trying again. It may be a whole chain, which holds other model calls."""
    overflow: Exception | None = None
    """The provider's refusal of the request's length."""
    limit: int | None = None
    """The size to keep to after that refusal."""
    omissions: Omissions = field(default_factory=Omissions)
    rewrites: Replies = field(default_factory=dict)

    def begin(self, pending: "PendingRequest") -> None:
        self.latest, self.is_answered = pending, False

    def allows_retry(self, error: Exception, call: object) -> bool:
        """Whether the next build can mend what the provider refused. If so, it will."""
        if self.latest is None:
            return False
        if is_overflow(error):
            if self.overflow:
                return False
            self.overflow = error
            self.limit = smaller_limit(error, self.latest.tokens_at_full_price)
        elif refuses_thinking(error) and not self.omissions.thinking:
            logger.warning("The model refused earlier thinking, as its prefix has changed. Sending it without.")
            self.omissions = self.omissions._replace(thinking=True)
        elif self.latest.adapted.has_our_marks and not self.omissions.marks and status_of(error) in _INVALID_REQUEST:
            logger.warning("The endpoint refused a request with unlost's cache marks. Sending it without them.")
            self.omissions = self.omissions._replace(marks=True)
        else:
            return False
        self.retries += 1
        self.retried_by = call
        return True

    def accepted(self, call: object) -> None:
        """The provider has answered. Each plugin that the request passed says so, but only one can end its retry."""
        self.is_answered = True
        if self.retried_by is not None and self.retried_by is not call:
            return
        if self.latest:
            self.latest.learn()
        self.retried_by, self.overflow, self.limit, self.omissions = None, None, None, Omissions()


@dataclass(frozen=True)
class AppRequest:
    """What an adapter knows of a request, apart from its messages."""

    consolidators: tuple[Consolidator, ...] = ()
    """The first that fires acts."""
    budget: Budget | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    target: Target = UNKNOWN
    question: str | None = None
    """The user's own words, if the current turn may hold a template's text around them."""
    examples: int = 0
    """How many leading user turns are a template's examples."""
    passages_in_system: bool = True
    """False if the system message holds instructions alone, and so must never be cut."""
    calls_tools: bool = False
    """Whether it is a step of an agent's tool loop, whose earlier steps follow the history."""
    memory: History | None = None
    frame: Frame | None = None
    """What stands around memory's history. Without one, the messages are the whole request."""
    history_only: bool = False
    """Whether this is the history that memory hands to a framework, which will put its own text around it."""
    attempts: RetryState = field(default_factory=RetryState)

    @property
    def own_budget(self) -> Budget | None:
        """The budget of a plugin other than memory."""
        return self.budget or next((policy.budget for policy in self.consolidators if policy.budget), None)

    def after(self, earlier: "AppRequest") -> "AppRequest":
        """With all that an earlier plugin knew of the same request."""
        added = [policy for policy in self.consolidators if all(policy is not one for one in earlier.consolidators)]
        return replace(
            self,
            consolidators=(*earlier.consolidators, *added),
            budget=self.budget or earlier.budget,
            tools=self.tools or earlier.tools,
            target=self.target if self.target.model or self.target.window else earlier.target,
            question=earlier.question or self.question,
            passages_in_system=self.passages_in_system and earlier.passages_in_system,
            memory=earlier.memory,
        )


@dataclass(slots=True)
class Usage:
    """What the reply has reported so far."""

    input_tokens: int = 0
    """Cached ones included."""
    includes_server_tools: bool = False
    """Whether the server ran tools of its own, whose results are in that figure."""
    is_stamped: bool = False


@dataclass(frozen=True, eq=False)
class PendingRequest:
    """A request that is built and awaits its reply. It is the tag by which a later plugin knows the messages."""

    request: AppRequest
    prompt: Prompt
    layout: Layout | None
    """None if the app's messages go as they came."""
    adapted: Adapted
    changes: tuple[Change, ...]
    consolidated: bool
    """Whether a consolidation has fired on the current turn, so that no other will."""
    attempt: int
    usage: Usage = field(default_factory=Usage)

    @property
    def messages(self) -> Sequence[Message]:
        return self.adapted.messages

    @property
    def tokens(self) -> int:
        """The size of the whole request, with its tools."""
        prompt = self.prompt
        if prompt.limit is not None:
            return prompt.tokens
        return sum(prompt.outside.values()) + sum(map(prompt.counter.message, self.messages))

    @property
    def tokens_at_full_price(self) -> int:
        """The same, if all that cannot be sized is as large as it looks."""
        counter = self.prompt.counter
        return self.tokens + sum(guessed_tokens(counter, one, FULL_PRICE) for one in self.messages)

    @property
    def owed_passages(self) -> Passages:
        """Those that a history was handed out without, since they go with a question that it did not have."""
        memory = self.request.memory
        return memory.passages if memory and self.request.history_only and self.prompt.incoming else NO_PASSAGES

    @property
    def is_worth_tracing(self) -> bool:
        """Whether there is anything to explain: a change, or a budget that the request was held to."""
        memory = self.request.memory
        return bool(self.changes or self.request.own_budget or (memory and memory.budget))

    def serves(self, request: AppRequest) -> bool:
        """Whether a later plugin knows nothing that this request was not built with."""
        own = self.request
        if own.history_only or own.attempts.retries != self.attempt:
            return False
        return replace(request.after(own), examples=own.examples, frame=own.frame, attempts=own.attempts) == own

    def explain(self) -> dict[str, Any]:
        """Plain data for a trace. It holds no message text."""
        memory = self.prompt.memory
        return {
            "conversation": memory and memory.conversation,
            "user": memory and memory.user,
            "tokens": self.tokens,
            "changes": [{"action": one.action, "part": one.part, "tokens": one.tokens} for one in self.changes],
        }

    def report_usage(self, input_tokens: int, *, includes_server_tools: bool) -> None:
        self.usage.input_tokens = max(self.usage.input_tokens, input_tokens)
        self.usage.includes_server_tools |= includes_server_tools

    @property
    def stamp(self) -> Callable[[], str] | None:
        """Notes what came before the reply. None if the provider will hold no later request to that."""
        return self.adapted.stamp

    def stamp_for(self, reply: Message, *, is_stored: bool) -> str | None:
        """For the first chunk that has signed thinking or, if the server has stored the reply, that says so."""
        needs_one = signature(reply) or (is_stored and self.request.target.keeps_history)
        if self.stamp is None or self.usage.is_stamped or not needs_one:
            return None
        self.usage.is_stamped = True
        return self.stamp()

    def learn(self) -> None:
        """Tell the conversation what this request has shown of its model. Without memory nothing is kept."""
        request = self.request
        if request.memory is None:
            return
        calibration, attempts = request.memory.calibration, request.attempts
        calibration.use_model(request.target.model)
        calibration.ceiling = attempts.limit or calibration.ceiling
        calibration.binds_thinking |= attempts.omissions.thinking
        calibration.refuses_marks |= attempts.omissions.marks
        if request.history_only:  # The usage is that of a larger request.
            return
        calibration.head = self.adapted.head
        if self.prompt.limit and self.usage.input_tokens and not self.usage.includes_server_tools:
            calibration.learn(self.prompt, self.messages, self.usage.input_tokens, request.target)
