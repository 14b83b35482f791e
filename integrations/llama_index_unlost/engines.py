"""A chat engine over an index, with retrieval that follows the conversation."""

from typing import Any

from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.indices.base import BaseIndex
from llama_index.core.llms import LLM
from llama_index.core.memory.types import BaseMemory

from llama_index_unlost.retriever import history_aware
from unlost.errors import ConfigurationError
from unlost.search.retrieving import Rewriter


def as_chat_engine(
    index: BaseIndex[Any], memory: BaseMemory, *, rewriter: Rewriter | LLM | None = None, **options: Any
) -> ContextChatEngine:
    """Like `index.as_chat_engine(chat_mode="context")`, with `history_aware` around the index's retriever.

    Args:
        index: any index.
        memory: a TieredMemory, or one of the framework's own.
        rewriter: an LLM, or a function from a prompt to text, that writes a standalone question. See `history_aware`.
        options: what `index.as_chat_engine` takes, such as `llm`, `similarity_top_k` and `node_postprocessors`.
    """
    if not isinstance(index, BaseIndex):
        raise ConfigurationError(
            f"as_chat_engine got a {type(index).__name__}. Pass an index, or give history_aware(retriever, memory) to "
            "ContextChatEngine.from_defaults."
        )
    if options.pop("chat_mode", "context") != "context":
        raise ConfigurationError(
            "as_chat_engine always makes a context engine. Remove chat_mode=, and pass rewriter=llm if a model is to "
            "condense each question."
        )
    retriever = history_aware(index.as_retriever(**options), memory, rewriter)
    return ContextChatEngine.from_defaults(retriever, memory=memory, **options)
