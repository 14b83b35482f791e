"""Consolidation in an agent."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import cached_property

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from langchain_unlost.agent_requests import last_stage, sendable, waiting, with_waiting
from langchain_unlost.providers import read
from unlost.consolidation.plugin import Consolidating, policy_of
from unlost.providers.learning import Lessons
from unlost.retry import Attempts


class ConsolidationMiddleware(Consolidating, AgentMiddleware):
    """Restates the user's earlier turns in each model request. The settings are those of `unlost.consolidate`.

    The agent's state is left as it is. It may stand before or after MemoryMiddleware.
    """

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        deferred = self._deferred(request)
        return handler(deferred) if deferred else self._attempts(request).call(handler)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        deferred = self._deferred(request)
        return await (handler(deferred) if deferred else self._attempts(request).acall(handler))

    def _deferred(self, request: ModelRequest) -> ModelRequest | None:
        """The request with this policy left for a MemoryMiddleware further in, if there is one."""
        earlier = waiting(request)
        return None if earlier is None else with_waiting(request, (*earlier, policy_of(self)))

    def _attempts(self, request: ModelRequest) -> Attempts[ModelRequest]:
        policies = [policy_of(self)]
        stage = replace(last_stage(request, policies), lessons=self._lessons)
        return stage.attempts(lambda prepared: sendable(request, prepared, policies), read)

    @cached_property
    def _lessons(self) -> Lessons:
        return Lessons()
