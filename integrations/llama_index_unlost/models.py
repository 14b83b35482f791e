"""Turns LlamaIndex's models into the plain functions and settings that the core takes."""

from collections.abc import Callable
from typing import Any

from llama_index.core.base.embeddings.base import BaseEmbedding
from llama_index.core.llms import LLM, ChatMessage

from llama_index_unlost.wrapper import WrappedLLM
from unlost import Budget, ConfigurationError
from unlost.budget.shares import model_budget


def summarizer_from(llm: LLM, /) -> Callable[[str], str]:
    """Make a `summarizer=` or a `rewriter=` of an LLM. Its tokens never show in the user's stream."""
    model = _bare(llm, "summarizer_from")

    def summarize(prompt: str) -> str:
        if model.metadata.is_chat_model:
            return model.chat([ChatMessage(prompt)]).message.content or ""
        return model.complete(prompt).text

    return summarize


def embedder_from(embed_model: BaseEmbedding, /) -> Callable[[list[str]], list[list[float]]]:
    """Make an `embedder=` of a LlamaIndex embedding model."""
    if not isinstance(embed_model, BaseEmbedding):
        raise ConfigurationError(
            f"embedder_from takes a LlamaIndex embedding model, not a {type(embed_model).__name__}. A plain function "
            "from texts to vectors needs no conversion: pass it as it is."
        )
    return embed_model.get_text_embedding_batch


def budget_from(llm: LLM, /, *, reply: int, **budget_settings: Any) -> Budget:
    """A Budget whose window is read from the LLM's metadata.

    Args:
        llm: an LLM whose `context_window` is right. LlamaIndex reports 3,900 for one that was never told.
        reply: the tokens kept free for the reply.
        budget_settings: any other setting of Budget. `tokenizer` defaults to the model's name.
    """
    metadata = _bare(llm, "budget_from").metadata
    return model_budget(metadata.context_window, metadata.model_name.strip() or "unknown", reply, budget_settings)


def _bare(llm: LLM, function: str) -> LLM:
    if not isinstance(llm, LLM):
        raise ConfigurationError(f"{function} takes a LlamaIndex LLM, not a {type(llm).__name__}. Pass the LLM itself.")
    return llm.llm if isinstance(llm, WrappedLLM) else llm
