"""Consolidation in an agent."""

from collections.abc import Awaitable, Callable

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from langchain_unlost.agent_requests import pending_of, rebuilt, waiting, with_waiting
from langchain_unlost.providers import read
from unlost.api.adapters import ConsolidationPlugin, RetryingCall, RetryState, policy_of


class ConsolidationMiddleware(ConsolidationPlugin, AgentMiddleware):
    """Restates the user's earlier turns in each model request. The settings are those of `unlost.consolidate`.

    The agent's state is left as it is. It may stand before or after MemoryMiddleware.
    """

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        deferred = self._deferred(request)
        return handler(deferred) if deferred else self._call(request).call(handler)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        deferred = self._deferred(request)
        return await (handler(deferred) if deferred else self._call(request).acall(handler))

    def _deferred(self, request: ModelRequest) -> ModelRequest | None:
        """The request with this policy left for a MemoryMiddleware further in, if there is one."""
        earlier = waiting(request)
        return None if earlier is None else with_waiting(request, (*earlier, policy_of(self)))

    def _call(self, request: ModelRequest) -> RetryingCall[ModelRequest]:
        earlier = pending_of(request)
        attempts = earlier.request.attempts if earlier else RetryState()
        return RetryingCall(attempts, lambda: rebuilt(request, (policy_of(self),), attempts, earlier), read)
