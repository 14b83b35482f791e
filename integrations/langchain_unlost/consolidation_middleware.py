"""Consolidation in an agent."""

from collections.abc import Awaitable, Callable

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse

from langchain_unlost.agent_requests import pending_of, rebuild, waiting_policies, with_waiting_policies
from langchain_unlost.providers import read_reply
from unlost.api.adapters import ConsolidationPlugin, RetryingCall, RetryState, policy_of


class ConsolidationMiddleware(ConsolidationPlugin, AgentMiddleware):
    """Middleware for `create_agent` that restates a task which the user gave over several turns.

    It changes only the request that goes to the model, never the agent's state. It may be listed before or after
    `MemoryMiddleware`, and needs `langchain` 1.x. `unlost.consolidate` describes the settings in more detail.

    Args:
        strategy: How to restate. `"auto"` restates the open task in the newest user message, if that message adds to
            the task. `"recap"` restates the earlier user turns there, and `"snowball"` does so in every user message.
            `"restart"` replaces the turns with one user message, and `"rewrite"` has the `rewriter` merge them first.
        when: When to act. It is `"always"`, `"on_request"` for only inside `once()`, a number n for every n-th user
            turn, or a sync or async function from the messages to a bool.
        max_tokens: The most tokens that restated text may take. The default is a share of the budget, or 4,000 if
            there is no budget.
        pinned: Constraints to put in a line at the end of the newest user message, in every request.
        wording: An `unlost.Wording` that replaces the words around the restated turns, or fixes their language.
        rewriter: A sync or async function from a prompt to text, such as `summarizer_from(model)`. With `"auto"` it
            picks the turns to restate. `"rewrite"` needs one.
        timeout: The seconds to wait for the rewriter before going on without it.
        examples: How many of the first user turns are few-shot examples, which are never restated or replaced.
        budget: An `unlost.Budget` to fit each whole request to.
        tokenizer: How to count tokens when there is no budget. See `unlost.TokenCounter`.

    ```python
    from langchain.agents import create_agent
    from langchain_core.language_models import ParrotFakeChatModel

    from langchain_unlost import ConsolidationMiddleware

    parrot = ParrotFakeChatModel()  # It replies with the last message that it is sent.
    agent = create_agent(parrot, middleware=[ConsolidationMiddleware()])
    messages = [("user", "Plan a trip for me."), ("assistant", "Perhaps Spain."), ("user", "It must be in Norway.")]
    print(agent.invoke({"messages": messages})["messages"][-1].content)
    ```

    ```output
    Plan a trip for me. It must be in Norway.
    ```
    """

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        if deferred := self._left_for_memory(request):
            return handler(deferred)
        return self._retrying_call(request).call(handler)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        if deferred := self._left_for_memory(request):
            return await handler(deferred)
        return await self._retrying_call(request).acall(handler)

    def _left_for_memory(self, request: ModelRequest) -> ModelRequest | None:
        """If a MemoryMiddleware follows, returns the request with this policy attached for that one to apply."""
        waiting = waiting_policies(request)
        if waiting is None:
            return None
        return with_waiting_policies(request, (*waiting, policy_of(self)))

    def _retrying_call(self, request: ModelRequest) -> RetryingCall[ModelRequest]:
        earlier = pending_of(request)
        attempts = earlier.request.attempts if earlier else RetryState()
        return RetryingCall(attempts, lambda: rebuild(request, (policy_of(self),), attempts, earlier), read_reply)
