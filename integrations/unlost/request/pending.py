"""A request before and after it is built.

- `AppRequest` is what an adapter knows before the build.
- `PendingRequest` is the built request, which waits for its reply.
- `RetryState` is shared by all the builds of one model call.

The three refer to each other, so they share this file.
"""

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
from unlost.support.values import value_class
from unlost.tokens.budget import Budget
from unlost.tokens.counter import FULL_PRICE, guessed_tokens

logger = logging.getLogger("unlost")

# The names under which the adapters report to a tracer.
MEMORY_EVENT = "unlost.memory"
REQUEST_EVENT = "unlost.request"

_INVALID_REQUEST_STATUSES = (400, 422)


class History(Protocol):
    """What a build needs from memory. Memory's `MemoryTurn` is the one implementation."""

    @property
    def calibration(self) -> TokenCalibration:
        """What this conversation has learned of how its model counts."""

    @property
    def budget(self) -> Budget | None:
        """Memory's own budget."""

    @property
    def passages(self) -> Passages:
        """The passages that the last assembly made room for."""

    def window_for(self, request: "AppRequest") -> int | None:
        """Returns memory's limit on the whole request, or None if the app's text comes on top of memory's limit."""

    def assemble(
        self, request: "AppRequest", frame: Frame, window: int | None, calibration: TokenCalibration, wanted: int
    ) -> Prompt:
        """Returns the history inside the frame, with room for `wanted` more tokens. It may still be too large."""

    def record(self, prompt: Prompt, *, is_whole_request: bool) -> None:
        """Keeps the prompt, so that it can be stored with its reply."""


@dataclass(eq=False)
class RetryState:
    """The tries of one model call. Every plugin that the call passes shares it, so a refusal is retried only once."""

    latest: "PendingRequest | None" = None
    """The request that was built last."""
    is_answered: bool = False
    """Whether the latest request has had its reply. If so, a later error in a chain comes from another request."""
    retries: int = 0
    retried_by: object = None
    """The RetryingCall that is trying again. It may wrap a whole chain, which holds other model calls."""
    overflow: Exception | None = None
    """The error with which the provider refused the request as too long."""
    limit: int | None = None
    """The size to keep to after that refusal."""
    omissions: Omissions = field(default_factory=Omissions)
    """What else the provider has refused, which the next build leaves off."""
    rewrites: Replies = field(default_factory=dict)
    """The rewriter's replies so far, so that a retry does not ask it again."""

    def begin(self, pending: "PendingRequest") -> None:
        """Notes that this request is about to be sent."""
        self.latest = pending
        self.is_answered = False

    def release(self) -> None:
        """Lets go of the latest request. The two refer to each other, so both would wait for the garbage collector."""
        self.latest = None

    def allows_retry(self, error: Exception, call: object) -> bool:
        """Says whether another build can mend what the provider refused. If so, it notes the remedy for that build."""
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
        elif self._may_refuse_our_marks(self.latest, error):
            logger.warning("The endpoint refused a request with unlost's cache marks. Sending it without them.")
            self.omissions = self.omissions._replace(marks=True)
        else:
            return False
        self.retries += 1
        self.retried_by = call
        return True

    def accepted(self, call: object) -> None:
        """Notes that the provider has answered. Every plugin calls this, but only the one that retried ends a retry."""
        self.is_answered = True
        if self.retried_by is not None and self.retried_by is not call:
            return
        if self.latest:
            self.latest.learn()
        self.retried_by = None
        self.overflow = None
        self.limit = None
        self.omissions = Omissions()

    def _may_refuse_our_marks(self, sent: "PendingRequest", error: Exception) -> bool:
        """A proxy may refuse cache marks in any words, so any invalid request that had ours is tried without them."""
        return sent.adapted.has_our_marks and not self.omissions.marks and status_of(error) in _INVALID_REQUEST_STATUSES


@value_class()
class AppRequest:
    """What an adapter knows of a request, apart from its messages."""

    consolidators: tuple[Consolidator, ...] = ()
    """The consolidation policies. Only the first one that is due restates anything."""
    budget: Budget | None = None
    tools: Sequence[Mapping[str, Any]] = ()
    """The JSON schemas of the request's tools."""
    target: Target = UNKNOWN
    """The model that will get the request."""
    question: str | None = None
    """The user's own words, if the current turn may hold a template's text around them."""
    examples: int = 0
    """How many leading user turns are a template's few-shot examples."""
    passages_in_system: bool = True
    """False if the system message holds only instructions, and so must never be cut."""
    calls_tools: bool = False
    """Whether the request is a step of an agent's tool loop, whose earlier steps follow the history."""
    memory: History | None = None
    frame: Frame | None = None
    """What stands around memory's history. Without a frame, the given messages are the whole request."""
    history_only: bool = False
    """Whether this is only the history that memory hands to a framework, which will put its own text around it."""
    attempts: RetryState = field(default_factory=RetryState)

    @property
    def own_budget(self) -> Budget | None:
        """The first budget that a plugin other than memory was given."""
        if self.budget:
            return self.budget
        return next((policy.budget for policy in self.consolidators if policy.budget), None)

    def after(self, earlier: "AppRequest") -> "AppRequest":
        """Returns this request, completed with what an earlier plugin knew of the same request."""
        earlier_ids = {id(policy) for policy in earlier.consolidators}
        new_policies = [policy for policy in self.consolidators if id(policy) not in earlier_ids]
        knows_model = self.target.model or self.target.window
        return replace(
            self,
            consolidators=(*earlier.consolidators, *new_policies),
            budget=self.budget or earlier.budget,
            tools=self.tools or earlier.tools,
            target=self.target if knows_model else earlier.target,
            question=earlier.question or self.question,
            passages_in_system=self.passages_in_system and earlier.passages_in_system,
            memory=earlier.memory,
        )


@dataclass(slots=True)
class Usage:
    """What the reply, or its chunks so far, have reported."""

    input_tokens: int = 0
    """The input tokens by the model's count, including cached ones."""
    includes_server_tools: bool = False
    """Whether the server ran tools of its own, whose results are then in `input_tokens`."""
    is_stamped: bool = False
    """Whether a chunk of the reply already has its stamp."""


@value_class(eq=False)
class PendingRequest:
    """A request that is built and waits for its reply. It is also the tag by which a later plugin recognises it."""

    request: AppRequest
    prompt: Prompt
    layout: Layout | None
    """What each message was made of. It is None if the app's messages go as they came."""
    adapted: Adapted
    changes: tuple[Change, ...]
    consolidated: bool
    """Whether a policy has acted on the current turn, so that no other will."""
    attempt: int
    """How many retries came before this build."""
    usage: Usage = field(default_factory=Usage)

    @property
    def messages(self) -> Sequence[Message]:
        """The messages as they are sent."""
        return self.adapted.messages

    @property
    def tokens(self) -> int:
        """The size of the whole request, including its tools."""
        prompt = self.prompt
        if prompt.limit is not None:
            return prompt.tokens
        # A prompt with no limit was never counted.
        return sum(prompt.outside.values()) + sum(map(prompt.counter.message, self.messages))

    @property
    def tokens_at_full_price(self) -> int:
        """The size of the request if every part of unknown size is as large as its estimate."""
        counter = self.prompt.counter
        return self.tokens + sum(guessed_tokens(counter, message, FULL_PRICE) for message in self.messages)

    @property
    def owed_passages(self) -> Passages:
        """The passages that a later build must add. They belong beside a question that this history did not have."""
        memory = self.request.memory
        if memory and self.request.history_only and self.prompt.incoming:
            return memory.passages
        return NO_PASSAGES

    @property
    def is_worth_tracing(self) -> bool:
        """Whether there is anything to explain: a change, or a budget that the request was held to."""
        memory = self.request.memory
        return bool(self.changes or self.request.own_budget or (memory and memory.budget))

    @property
    def stamp(self) -> Callable[[], str] | None:
        """A function that returns the stamp for the reply, or None if this provider needs none. See `STAMP`."""
        return self.adapted.stamp

    def serves(self, request: AppRequest) -> bool:
        """Says whether a later plugin can send this request as it is, because it knows nothing new."""
        own = self.request
        was_refused = own.attempts.retries != self.attempt
        if own.history_only or was_refused:
            return False
        combined = replace(request.after(own), examples=own.examples, frame=own.frame, attempts=own.attempts)
        return combined == own

    def explain(self) -> dict[str, Any]:
        """Returns plain data for a trace. It holds no message text."""
        memory = self.prompt.memory
        return {
            "conversation": memory.conversation if memory else None,
            "user": memory.user if memory else None,
            "tokens": self.tokens,
            "changes": [{"action": one.action, "part": one.part, "tokens": one.tokens} for one in self.changes],
        }

    def report_usage(self, input_tokens: int, *, includes_server_tools: bool) -> None:
        """Notes the usage that the reply, or one of its chunks, reports."""
        self.usage.input_tokens = max(self.usage.input_tokens, input_tokens)
        self.usage.includes_server_tools |= includes_server_tools

    def stamp_for(self, reply: Message, *, is_stored: bool) -> str | None:
        """Returns the stamp for a reply or a chunk, or None if it needs none. Only one chunk of a reply gets it.

        A reply needs a stamp if it has signed thinking, or if later requests will continue from the server's copy.

        Args:
            is_stored: Whether the reply says that the server has stored it.
        """
        needs_stamp = signature(reply) or (is_stored and self.request.target.keeps_history)
        if self.stamp is None or self.usage.is_stamped or not needs_stamp:
            return None
        self.usage.is_stamped = True
        return self.stamp()

    def learn(self) -> None:
        """Tells the conversation what this request has shown of its model. Without memory, nothing is kept."""
        request = self.request
        if request.memory is None:
            return
        calibration = request.memory.calibration
        attempts = request.attempts
        calibration.use_model(request.target.model)
        calibration.ceiling = attempts.limit or calibration.ceiling
        calibration.binds_thinking |= attempts.omissions.thinking
        calibration.refuses_marks |= attempts.omissions.marks
        if request.history_only:  # The reported usage belongs to a larger request than this one.
            return
        calibration.head = self.adapted.head
        if self.prompt.limit and self.usage.input_tokens and not self.usage.includes_server_tools:
            calibration.learn(self.prompt, self.messages, self.usage.input_tokens, request.target)
