"""Changes a chain's prompt from a callback.

A handler cannot change what `on_chat_model_start` is given. It can replace the messages of the fresh value that a
chat prompt template has just made.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import MESSAGES
from langchain_unlost.providers import read
from langchain_unlost.template_run import TemplateRun
from langchain_unlost.tracing import reported
from unlost.api.adapters import AppRequest, PendingRequest, build_request, find_retry_state, find_tag, record_sent
from unlost.support.calls import in_event_loop, offload


class ReplyReader(BaseCallbackHandler):
    """Reads the replies to built requests, which a chain may parse before anything else sees them."""

    run_inline = True

    def __init__(self) -> None:
        super().__init__()
        self._pending: dict[UUID, PendingRequest] = {}

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        pending = find_tag(messages[0][-2:], MESSAGES)
        if pending and not pending.request.history_only:
            self._pending[kwargs["run_id"]] = pending

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **kwargs: Any) -> None:
        if pending := self._pending.get(run_id):
            read(getattr(chunk, "message", None), pending)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if pending := self._pending.pop(run_id, None):
            read(response, pending)
            attempts = pending.request.attempts
            attempts.is_answered = attempts.is_answered or attempts.latest is pending

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._pending.pop(run_id, None)


class PromptHook(ReplyReader, ABC):
    raise_error = True

    def __init__(self) -> None:
        super().__init__()
        self._running: dict[UUID, TemplateRun] = {}
        self._chains: set[UUID | None] = set()
        """The running chains in which a template has run."""

    @abstractmethod
    def _formatted(self, run: TemplateRun, value: Any) -> None:
        """Called with each value that a prompt template makes. It may block."""

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "prompt":
            self._running[run_id] = TemplateRun.of(serialized, inputs)
            self._chains.update(filter(None, [kwargs.get("parent_run_id")]))

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """A coroutine function on an event loop, which a rewriter must not block, and else a plain one."""
        return self._aend if self._running and in_event_loop() else self._end

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._ended(run_id)

    def _ended(self, run_id: UUID) -> TemplateRun | None:
        self._chains.discard(run_id)
        return self._running.pop(run_id, None)

    def _end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._ended(run_id):
            self._formatted(run, outputs)

    async def _aend(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._ended(run_id):
            await offload(self._formatted, run, outputs)


class MemoryHook(PromptHook):
    """Builds the request of each template that is given memory's history."""

    def __init__(self, history: PendingRequest, history_key: str, request: AppRequest, config: RunnableConfig) -> None:
        super().__init__()
        self._history = history
        self._history_key = history_key
        self._request = request
        self._config = config

    def _formatted(self, run: TemplateRun, value: Any) -> None:
        if not isinstance(value, ChatPromptValue):
            return
        # A first turn's history is empty, so under another name it has no message to be known by.
        is_given = run.uses(self._history_key) or (not self._history.messages and run.has_empty_history)
        earlier = self._own_tag(value.messages) or (self._history if is_given else None)
        # A ConsolidationCallback may have built it already.
        if earlier and not earlier.serves(replace(self._request, question=earlier.request.question)):
            build_in_place(value, run, self._request, self._config, earlier)

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        if earlier := self._own_tag(messages[0]):
            record_sent(messages[0], MESSAGES, earlier)

    def _own_tag(self, messages: Sequence[BaseMessage]) -> PendingRequest | None:
        tag = find_tag(messages, MESSAGES)
        return tag if tag and tag.request.memory is self._history.request.memory else None


def build_in_place(
    value: ChatPromptValue,
    run: TemplateRun,
    request: AppRequest,
    config: RunnableConfig,
    earlier: PendingRequest | None = None,
) -> None:
    given = value.messages
    attempts = earlier.request.attempts if earlier else find_retry_state(given, MESSAGES)
    request = replace(request, question=run.question(given), examples=run.examples(given), attempts=attempts)
    value.messages = reported(build_request(given, MESSAGES, request, earlier), config)
