"""One call of an LLM's method, with its request built by the core."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from llama_index.core.llms import LLM, ChatMessage

from llama_index_unlost.events import RequestEvent, report
from llama_index_unlost.message_format import MESSAGES
from llama_index_unlost.predict_relay import relayed
from llama_index_unlost.providers import is_blank, read
from llama_index_unlost.react_steps import as_tool_steps
from unlost.api.adapters import AppRequest, RetryingCall, build_request, find_retry_state

T = TypeVar("T")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]


class Call:
    """
    Args:
        arguments: turns the built messages, or None if nothing changed, into the arguments of the LLM's method.
        options: for the model, where the method takes none.
    """

    def __init__(
        self,
        messages: Sequence[ChatMessage],
        request: AppRequest,
        arguments: Callable[[list[ChatMessage] | None], Arguments],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._messages = as_tool_steps(messages)
        self._request = replace(request, attempts=find_retry_state(self._messages, MESSAGES))
        self._arguments = arguments
        self._options = options or {}
        self._retrying = RetryingCall(self._request.attempts, self._build, read, is_blank)

    def predictor(self, llm: LLM, method: str) -> Callable[..., Any]:
        """The LLM's `predict` or the like, made to tell this call of the model's reply."""
        return relayed(llm, method, self._options, self._retrying.seen)

    def send(self, method: Callable[..., T]) -> T:
        return self._retrying.call(lambda sent: method(*sent[0], **sent[1]))

    async def asend(self, method: Callable[..., Awaitable[T]]) -> T:
        return await self._retrying.acall(lambda sent: method(*sent[0], **sent[1]))

    def stream(self, method: Callable[..., Generator[T, None, None]]) -> Generator[T, None, None]:
        return self._retrying.stream(lambda sent: method(*sent[0], **sent[1]))

    async def astream(self, method: Callable[..., Awaitable[AsyncGenerator[T, None]]]) -> AsyncGenerator[T, None]:
        return await self._retrying.astream(lambda sent: method(*sent[0], **sent[1]))

    def _build(self) -> Arguments:
        built = build_request(self._messages, MESSAGES, self._request)
        if built.pending.is_worth_tracing:
            report(RequestEvent, built.pending.explain)
        return self._arguments(list(map(MESSAGES.sendable, built.messages)) if built.changed else None)
