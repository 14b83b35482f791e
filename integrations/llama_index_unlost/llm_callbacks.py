"""Attaches consolidation and a budget to an LLM."""

from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from llama_index_unlost.consolidation_callback import ConsolidationCallback, attached_policy
from llama_index_unlost.wrapped_llm import WrappedLLM, wrap_llm
from unlost import Budget, ConfigurationError
from unlost.api.adapters import checked_budget


def with_callbacks(llm: LLM, /, *callbacks: ConsolidationCallback, budget: Budget | None = None) -> LLM:
    """Wraps an LLM, so that every request to it is consolidated and fitted to a budget.

    If the provider refuses a request as too long, the wrapper shortens it and tries once more. In LlamaIndex's own
    engines and agents, only the LLM sees a whole request. So wrap it whenever you use `TieredMemory` with them.

    Args:
        llm: Any LlamaIndex LLM. It needs no chat API.
        callbacks: `ConsolidationCallback` objects. If there are several, the first whose `when` is met acts. With none,
            requests are only fitted and retried.
        budget: An `unlost.Budget` that each whole request, with its tool schemas, is made to fit. By default the limit
            is the LLM's own window.

    Returns:
        An LLM that goes wherever the original does: in a chat engine, in an agent or in `Settings.llm`.

    ```python
    from llama_index.core.llms import ChatMessage, MockLLM

    from llama_index_unlost import ConsolidationCallback, with_callbacks

    echo = with_callbacks(MockLLM(), ConsolidationCallback())  # MockLLM replies with the prompt that it is sent.
    messages = [
        ChatMessage(role="user", content="Plan a trip for me."),
        ChatMessage(role="assistant", content="Perhaps Spain."),
        ChatMessage(role="user", content="It must be in Norway."),
    ]
    print(echo.chat(messages).message.content)
    ```

    ```output
    user: Plan a trip for me.
    assistant: Perhaps Spain.
    user: Plan a trip for me. It must be in Norway.
    assistant:
    ```
    """
    if not isinstance(llm, LLM):
        raise ConfigurationError(
            f"with_callbacks wraps a LlamaIndex LLM, not a {type(llm).__name__}. Wrap the LLM, and give the result "
            "to the chat engine or agent as llm=."
        )
    budget = checked_budget(budget)
    if isinstance(llm, StructuredLLM):  # Synthesizers look for this class, so it stays outermost.
        return llm.model_copy(update={"llm": with_callbacks(llm.llm, *callbacks, budget=budget)})
    policies = tuple(map(attached_policy, callbacks))
    if isinstance(llm, WrappedLLM):  # Wrapping twice gives one wrapper with the settings of both.
        policies = (*policies, *llm.policies)
        budget = budget or llm.budget
        llm = llm.llm
    budget = budget or next((policy.budget for policy in policies if policy.budget), None)
    return wrap_llm(llm, policies, budget)
