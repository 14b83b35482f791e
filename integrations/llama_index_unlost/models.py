"""Turns LlamaIndex's models into the plain functions and settings that the core takes."""

from collections.abc import Callable
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation.dispatcher import (  # type: ignore[attr-defined]
    active_instrument_tags,
    instrument_tags,
)
from llama_index.core.llms import LLM, ChatMessage

from llama_index_unlost.providers import untracked_options, window_of
from llama_index_unlost.wrapped_llm import WrappedLLM
from unlost import Budget, ConfigurationError
from unlost.api.adapters import model_budget
from unlost.providers.endings import finished
from unlost.search.embedding import AsymmetricEmbedder
from unlost.support.calls import callers_context


def summarizer_from(llm: LLM, /) -> Callable[[str], str]:
    """Turns a LlamaIndex LLM into a function from a prompt to text, for `summarizer=` or `rewriter=`.

    The app's usage callbacks count the function's calls, but its tokens never appear in the app's streams. The function
    raises an error if the reply was cut off, so that half a summary is not kept.

    Args:
        llm: Any LlamaIndex LLM. It may be the app's own, wrapped or not.

    ```python
    import unlost
    from llama_index_unlost import summarizer_from

    summarize = summarizer_from(llm)
    memory = unlost.Memory("chat.db", max_tokens=8000, summarizer=summarize)
    print(type(summarize("Summarize: Ada wants to see Norway.")).__name__)
    ```

    ```output
    str
    ```
    """
    model = _unwrapped(llm, "summarizer_from")

    def summarize(prompt: str) -> str:
        is_chat = model.metadata.is_chat_model
        messages = [ChatMessage(prompt)]
        request: dict[str, Any] = {EventPayload.MESSAGES: messages} if is_chat else {EventPayload.PROMPT: prompt}
        payload = {**request, EventPayload.SERIALIZED: {"model": model.metadata.model_name}}
        callers_tags = callers_context().get(active_instrument_tags) or {}
        with (
            instrument_tags(callers_tags),
            _manager_for_missed_handlers(model).event(CBEventType.LLM, payload) as event,
        ):
            if is_chat:
                reply = model.chat(messages, **untracked_options(model))
                event.on_end({**request, EventPayload.RESPONSE: reply})
                return finished(reply.message.content or "", reply.raw, reply.message.additional_kwargs)
            completion = model.complete(prompt)
            event.on_end({**request, EventPayload.COMPLETION: completion})
            return finished(completion.text, completion.raw)

    return summarize


def embedder_from(embed_model: BaseEmbedding, /) -> Callable[[list[str]], list[list[float]]]:
    """Turns a LlamaIndex embedding model into a function from texts to vectors, for `embedder=`.

    Args:
        embed_model: Any embedding model. Messages are embedded as texts, and questions as queries.

    ```python
    from llama_index_unlost import embedder_from

    embedder = embedder_from(embed_model)  # For unlost.Memory(embedder=embedder).
    vectors = embedder(["I am Ada.", "I prefer trains."])
    print(len(vectors), "vectors")
    ```

    ```output
    2 vectors
    ```
    """
    if not isinstance(embed_model, BaseEmbedding):
        raise ConfigurationError(
            f"embedder_from takes a LlamaIndex embedding model, not a {type(embed_model).__name__}. A plain function "
            "from texts to vectors needs no conversion: pass it as it is."
        )
    return AsymmetricEmbedder(embed_model.get_text_embedding_batch, embed_model.get_query_embedding)


def budget_from(llm: LLM, /, *, reply: int, **budget_settings: Any) -> Budget:
    """Returns an `unlost.Budget` for the window that an LLM declares: its input limit, or Ollama's `num_ctx`.

    Args:
        llm: An LLM whose `context_window` is right. LlamaIndex reports 3,900 for one that was never told its window.
        reply: The tokens to keep free for the LLM's reply.
        budget_settings: Any other setting of `unlost.Budget`. `tokenizer` defaults to the model's name.

    ```python
    from llama_index_unlost import budget_from

    budget = budget_from(llm, reply=1000)
    print(budget.window - budget.max_tokens, "tokens are kept free")
    ```

    ```output
    1000 tokens are kept free
    ```
    """
    model = _unwrapped(llm, "budget_from")
    name = model.metadata.model_name.strip() or "unknown"
    return model_budget(window_of(model), name, reply, budget_settings)


def _manager_for_missed_handlers(model: LLM) -> CallbackManager:
    """Returns the handlers in Settings that the model lacks, as it does if it was made before they were set."""
    manager = CallbackManager([])  # A manager that is given no handlers takes those in Settings.
    manager.handlers = [handler for handler in manager.handlers if handler not in model.callback_manager.handlers]
    return manager


def _unwrapped(llm: LLM, function: str) -> LLM:
    if not isinstance(llm, LLM):
        raise ConfigurationError(f"{function} takes a LlamaIndex LLM, not a {type(llm).__name__}. Pass the LLM itself.")
    return llm.llm if isinstance(llm, WrappedLLM) else llm
