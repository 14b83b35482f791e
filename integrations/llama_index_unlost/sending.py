"""One call of an LLM's method, through the core's last stage."""

import weakref
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llama_index.core.llms import LLM, ChatMessage

from llama_index_unlost.convert import all_to_core
from llama_index_unlost.events import RequestEvent, report
from llama_index_unlost.messages import MESSAGES
from llama_index_unlost.providers import read, untracked
from llama_index_unlost.relay import relayed
from llama_index_unlost.scratchpad import reassembled
from llama_index_unlost.session import Session
from llama_index_unlost.steps import as_tool_steps
from unlost import Budget
from unlost.consolidation.policy import Consolidator
from unlost.prompt.prompt import Prompt
from unlost.prompt.transit import last_reference
from unlost.providers.learning import Lessons
from unlost.providers.target import Target
from unlost.request import Prepared, Request
from unlost.retry import Attempts

T = TypeVar("T")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]

last_asked: "ContextVar[weakref.ref[Session] | None]" = ContextVar("unlost_last_asked", default=None)
"""The memory that this thread or task last got a prompt from. An empty history has no message to say so."""


@dataclass
class Call:
    """`arguments` turns the prepared messages, or None if nothing changed, into the LLM method's first arguments."""

    messages: Sequence[ChatMessage]
    arguments: Callable[[list[ChatMessage] | None], Arguments]
    policies: Sequence[Consolidator]
    budget: Budget | None
    target: Target
    lessons: Lessons
    schemas: Sequence[Mapping[str, Any]] = ()
    question: str | None = None
    passages_in_system: bool = False
    calls_tools: bool = False
    _tried: list[Prepared[Any]] = field(default_factory=list, init=False)

    def predictor(self, llm: LLM, method: str) -> Callable[..., Any]:
        """The LLM's `predict` or the like, made to tell this call of the model's reply."""

        def heard(reply: T) -> T:
            read(reply, self._tried[-1].receipt)
            return reply

        return relayed(llm, method, stateless(llm, self.messages, {}), heard)

    def send(self, method: Callable[..., T]) -> T:
        return self._attempts().call(lambda sent: method(*sent[0], **sent[1]))

    async def asend(self, method: Callable[..., Awaitable[T]]) -> T:
        return await self._attempts().acall(lambda sent: method(*sent[0], **sent[1]))

    def stream(self, method: Callable[..., Generator[T, None, None]]) -> Generator[T, None, None]:
        return self._attempts().stream(lambda sent: method(*sent[0], **sent[1]))

    async def astream(self, method: Callable[..., Awaitable[AsyncGenerator[T, None]]]) -> AsyncGenerator[T, None]:
        return await self._attempts().astream(lambda sent: method(*sent[0], **sent[1]))

    def _attempts(self) -> Attempts[Arguments]:
        tried = self._tried

        def build(limit: int | None) -> Arguments:
            messages = reassembled(self.messages, self.schemas) if self.calls_tools else self.messages
            shown = as_tool_steps(messages)
            settings = self.policies, self.budget, self.schemas, self.question, 0, self.passages_in_system
            request = Request(shown, MESSAGES, *settings, self._opening(), self.target, self.lessons)
            tried.append(prepared := request.prepare(limit, tried[-1].receipt.learned if tried else None))
            if prepared.traced:
                report(RequestEvent, prepared.to_dict)
            changed = prepared.changed or messages is not self.messages
            return self.arguments(list(map(MESSAGES.sendable, prepared.messages)) if changed else None)

        return Attempts(build, lambda: tried[-1].tokens, bool, lambda: tried[-1].receipt, read)

    def _opening(self) -> Prompt | None:
        """The prompt of a conversation's first turn, if this is the request for it."""
        prompt = _unanswered()
        if prompt is None or prompt.shown or prompt.leading or prompt.trailing or not prompt.turns[-1].user:
            return None
        asked = self.question or "".join(message.text for message in all_to_core(self.messages[-1:]))
        return prompt if asked == prompt.turns[-1].user.whole.message.text else None


def stateless(llm: LLM, messages: Sequence[ChatMessage], options: Mapping[str, Any]) -> dict[str, Any]:
    """With the server's own history off, if this request is part of a turn whose history memory gives."""
    off = untracked(llm)
    return {**off, **options} if off and (_unanswered() or last_reference(messages, MESSAGES)) else dict(options)


def _unanswered() -> Prompt | None:
    session = (reference := last_asked.get()) and reference()
    return session.unanswered if session else None
