"""Attaches consolidation and a budget to an LLM."""

from llama_index.core.llms import LLM
from llama_index.core.llms.structured_llm import StructuredLLM

from llama_index_unlost.consolidation_callback import ConsolidationCallback, attach
from llama_index_unlost.wrapped_llm import WrappedLLM, wrapped
from unlost import Budget, ConfigurationError
from unlost.api.adapters import checked_budget


def with_callbacks(llm: LLM, /, *callbacks: ConsolidationCallback, budget: Budget | None = None) -> LLM:
    """Wrap an LLM so that each request is consolidated, fitted, and retried once if it is refused as too long.

    The result goes wherever an LLM does: a chat engine, an agent or `Settings.llm`.

    Args:
        llm: any LlamaIndex LLM.
        callbacks: of several, the first that fires acts. With none, requests are only fitted and retried.
        budget: the limit on each whole request, with its tool schemas. By default it is the LLM's own window.
    """
    if not isinstance(llm, LLM):
        raise ConfigurationError(
            f"with_callbacks wraps a LlamaIndex LLM, not a {type(llm).__name__}. Wrap the LLM, and give the result "
            "to the chat engine or agent as llm=."
        )
    budget = checked_budget(budget)
    if isinstance(llm, StructuredLLM):  # Synthesizers look for this class, so it stays outermost.
        return llm.model_copy(update={"llm": with_callbacks(llm.llm, *callbacks, budget=budget)})
    policies = tuple(map(attach, callbacks))
    if isinstance(llm, WrappedLLM):
        policies, budget = (*policies, *llm.policies), budget or llm.budget
        llm = llm.llm
    budget = budget or next((policy.budget for policy in policies if policy.budget), None)
    return wrapped(llm, policies, budget)
