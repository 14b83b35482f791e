"""Changes a chain's prompt from a callback.

A handler cannot change the messages that `on_chat_model_start` is given. But `on_chain_end` is given the very value
that a chat prompt template has just made, before the next step gets it, and a handler can replace its messages.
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
from langchain_unlost.providers import read_reply
from langchain_unlost.template_run import TemplateRun
from langchain_unlost.tracing import traced_messages
from unlost.api.adapters import AppRequest, PendingRequest, build_request, find_retry_state, find_tag, record_sent
from unlost.support.calls import in_event_loop, offload


class ReplyReader(BaseCallbackHandler):
    """Reads the usage in the model's replies, which a chain may parse into a string before unlost sees them."""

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
            read_reply(getattr(chunk, "message", None), pending)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **kwargs: Any) -> None:
        if pending := self._pending.pop(run_id, None):
            read_reply(response, pending)
            attempts = pending.request.attempts
            if attempts.latest is pending:
                attempts.is_answered = True

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._pending.pop(run_id, None)


class PromptHook(ReplyReader, ABC):
    """Calls `_on_template_output` whenever a prompt template has run."""

    raise_error = True

    def __init__(self) -> None:
        super().__init__()
        self._running_templates: dict[UUID, TemplateRun] = {}
        self._chains_with_template: set[UUID | None] = set()
        """The running chains in which a template has run."""

    @abstractmethod
    def _on_template_output(self, run: TemplateRun, value: Any) -> None:
        """Is called with each value that a prompt template makes. It may block."""

    def on_chain_start(self, serialized: dict[str, Any] | None, inputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if kwargs.get("run_type") == "prompt":
            self._running_templates[run_id] = TemplateRun.of(serialized, inputs)
            if parent_run_id := kwargs.get("parent_run_id"):
                self._chains_with_template.add(parent_run_id)

    @property
    def on_chain_end(self) -> Callable[..., Any]:
        """On an event loop the handler is a coroutine function, so that a rewriter does not block the loop."""
        return self._aon_chain_end if self._running_templates and in_event_loop() else self._on_chain_end

    def on_chain_error(self, error: BaseException, *, run_id: UUID, **kwargs: Any) -> None:
        self._pop_template(run_id)

    def _pop_template(self, run_id: UUID) -> TemplateRun | None:
        self._chains_with_template.discard(run_id)
        return self._running_templates.pop(run_id, None)

    def _on_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._pop_template(run_id):
            self._on_template_output(run, outputs)

    async def _aon_chain_end(self, outputs: Any, *, run_id: UUID, **kwargs: Any) -> None:
        if run := self._pop_template(run_id):
            await offload(self._on_template_output, run, outputs)


class MemoryHook(PromptHook):
    """Builds the request of each template that is given memory's history."""

    def __init__(self, history: PendingRequest, history_key: str, request: AppRequest, config: RunnableConfig) -> None:
        super().__init__()
        self._history = history
        self._history_key = history_key
        self._request = request
        self._config = config

    def _on_template_output(self, run: TemplateRun, value: Any) -> None:
        if not isinstance(value, ChatPromptValue):
            return
        earlier = self._own_tag(value.messages)
        if earlier is None and self._is_given_history(run):
            earlier = self._history
        if earlier is None:
            return
        # A ConsolidationCallback may have built the request already.
        is_built = earlier.serves(replace(self._request, question=earlier.request.question))
        if not is_built:
            build_in_place(value, run, self._request, self._config, earlier)

    def _is_given_history(self, run: TemplateRun) -> bool:
        if run.uses(self._history_key):
            return True
        # The chain may have renamed the history. On a first turn it is empty, so no message of it carries the tag.
        return not self._history.messages and run.has_empty_history

    def on_chat_model_start(self, serialized: Any, messages: list[list[BaseMessage]], **kwargs: Any) -> None:
        super().on_chat_model_start(serialized, messages, **kwargs)
        if earlier := self._own_tag(messages[0]):
            record_sent(messages[0], MESSAGES, earlier)

    def _own_tag(self, messages: Sequence[BaseMessage]) -> PendingRequest | None:
        """Returns the request that these messages are tagged with, if it belongs to this hook's turn."""
        tag = find_tag(messages, MESSAGES)
        return tag if tag and tag.request.memory is self._history.request.memory else None


def build_in_place(
    value: ChatPromptValue,
    run: TemplateRun,
    request: AppRequest,
    config: RunnableConfig,
    earlier: PendingRequest | None = None,
) -> None:
    """Builds the request from a template's output, and replaces that output's messages with the result."""
    messages = value.messages
    attempts = earlier.request.attempts if earlier else find_retry_state(messages, MESSAGES)
    request = replace(request, question=run.question(messages), examples=run.examples(messages), attempts=attempts)
    value.messages = traced_messages(build_request(messages, MESSAGES, request, earlier), config)
