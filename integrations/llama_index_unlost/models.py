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

from llama_index_unlost.providers import untracked, window_of
from llama_index_unlost.wrapped_llm import WrappedLLM
from unlost import Budget, ConfigurationError
from unlost.api.adapters import model_budget
from unlost.providers.endings import finished
from unlost.search.embedding import AsymmetricEmbedder
from unlost.support.calls import callers_context


def summarizer_from(llm: LLM, /) -> Callable[[str], str]:
    """Make a `summarizer=` or a `rewriter=` of an LLM. The app's usage callbacks see it, and its streams do not."""
    model = _bare(llm, "summarizer_from")

    def summarize(prompt: str) -> str:
        is_chat, messages = model.metadata.is_chat_model, [ChatMessage(prompt)]
        asked: dict[str, Any] = {EventPayload.MESSAGES: messages} if is_chat else {EventPayload.PROMPT: prompt}
        with (
            instrument_tags(callers_context().get(active_instrument_tags) or {}),
            _unheard(model).event(
                CBEventType.LLM, {**asked, EventPayload.SERIALIZED: {"model": model.metadata.model_name}}
            ) as event,
        ):
            if is_chat:
                reply = model.chat(messages, **untracked(model))
                event.on_end({**asked, EventPayload.RESPONSE: reply})
                return finished(reply.message.content or "", reply.raw, reply.message.additional_kwargs)
            completion = model.complete(prompt)
            event.on_end({**asked, EventPayload.COMPLETION: completion})
            return finished(completion.text, completion.raw)

    return summarize


def embedder_from(embed_model: BaseEmbedding, /) -> Callable[[list[str]], list[list[float]]]:
    """Make an `embedder=` of a LlamaIndex embedding model."""
    if not isinstance(embed_model, BaseEmbedding):
        raise ConfigurationError(
            f"embedder_from takes a LlamaIndex embedding model, not a {type(embed_model).__name__}. A plain function "
            "from texts to vectors needs no conversion: pass it as it is."
        )
    return AsymmetricEmbedder(embed_model.get_text_embedding_batch, embed_model.get_query_embedding)


def budget_from(llm: LLM, /, *, reply: int, **budget_settings: Any) -> Budget:
    """A Budget whose window is the LLM's input limit, or Ollama's `num_ctx`.

    Args:
        llm: an LLM whose `context_window` is right. LlamaIndex reports 3,900 for one that was never told.
        reply: the tokens kept free for the reply.
        budget_settings: any other setting of Budget. `tokenizer` defaults to the model's name.
    """
    model = _bare(llm, "budget_from")
    name = model.metadata.model_name.strip() or "unknown"
    return model_budget(window_of(model), name, reply, budget_settings)


def _unheard(model: LLM) -> CallbackManager:
    """The handlers in Settings that the model lacks, as it does if it was made before they were set."""
    manager = CallbackManager([])  # Given none, it takes those.
    manager.handlers = [handler for handler in manager.handlers if handler not in model.callback_manager.handlers]
    return manager


def _bare(llm: LLM, function: str) -> LLM:
    if not isinstance(llm, LLM):
        raise ConfigurationError(f"{function} takes a LlamaIndex LLM, not a {type(llm).__name__}. Pass the LLM itself.")
    return llm.llm if isinstance(llm, WrappedLLM) else llm
