"""One call of an LLM's method, with its request built by the core."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from llama_index.core.llms import LLM, ChatMessage

from llama_index_unlost.events import RequestEvent, report
from llama_index_unlost.message_format import MESSAGES
from llama_index_unlost.predict_relay import relayed_method
from llama_index_unlost.providers import is_blank, read_reply
from llama_index_unlost.react_steps import as_tool_steps
from unlost.api.adapters import AppRequest, RetryingCall, build_request, find_retry_state

T = TypeVar("T")
Arguments = tuple[tuple[Any, ...], dict[str, Any]]
"""The positional and keyword arguments for a method of the LLM."""


class LLMCall:
    """Builds a request and sends it through a method of the LLM. A refused request is built and sent again.

    Args:
        make_arguments: Turns the built messages into the method's arguments. It is given None if no message changed.
        options: Keyword arguments for the model, for a method such as `predict` that cannot pass any on.
    """

    def __init__(
        self,
        messages: Sequence[ChatMessage],
        request: AppRequest,
        make_arguments: Callable[[list[ChatMessage] | None], Arguments],
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self._messages = as_tool_steps(messages)
        self._request = replace(request, attempts=find_retry_state(self._messages, MESSAGES))
        self._make_arguments = make_arguments
        self._options = options or {}
        self._retrying = RetryingCall(self._request.attempts, self._build, read_reply, is_blank)

    def predictor(self, llm: LLM, method: str) -> Callable[..., Any]:
        """Returns the LLM's `predict` or a similar method, set up so that this call sees the model's full reply."""
        return relayed_method(llm, method, self._options, self._retrying.seen)

    def send(self, method: Callable[..., T]) -> T:
        return self._retrying.call(lambda arguments: _call_with(method, arguments))

    async def asend(self, method: Callable[..., Awaitable[T]]) -> T:
        return await self._retrying.acall(lambda arguments: _call_with(method, arguments))

    def stream(self, method: Callable[..., Generator[T, None, None]]) -> Generator[T, None, None]:
        return self._retrying.stream(lambda arguments: _call_with(method, arguments))

    async def astream(self, method: Callable[..., Awaitable[AsyncGenerator[T, None]]]) -> AsyncGenerator[T, None]:
        return await self._retrying.astream(lambda arguments: _call_with(method, arguments))

    def _build(self) -> Arguments:
        built = build_request(self._messages, MESSAGES, self._request)
        if built.pending.is_worth_tracing:
            report(RequestEvent, built.pending.explain)
        if not built.changed:
            return self._make_arguments(None)
        return self._make_arguments([MESSAGES.sendable(message) for message in built.messages])


def _call_with(method: Callable[..., T], arguments: Arguments) -> T:
    args, kwargs = arguments
    return method(*args, **kwargs)
