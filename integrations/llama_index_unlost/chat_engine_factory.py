"""A chat engine in one line: retrieval that follows the conversation, one budget, and the passages in their place."""

from collections.abc import Sequence
from typing import Any

from llama_index.core import Settings
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.chat_engine.types import BaseChatEngine
from llama_index.core.indices.base import BaseIndex
from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory.types import BaseMemory
from llama_index.core.postprocessor.types import BaseNodePostprocessor
from llama_index.core.retrievers import BaseRetriever

from llama_index_unlost.chat_engine import TieredChatEngine
from llama_index_unlost.memory import TieredMemory
from llama_index_unlost.retriever import HistoryAwareRetriever, history_aware
from unlost.errors import ConfigurationError
from unlost.search.history_aware import Rewriter


def as_chat_engine(
    retriever: BaseRetriever | BaseIndex[Any],
    memory: BaseMemory,
    *,
    llm: LLM | None = None,
    system_prompt: str | None = None,
    prefix_messages: Sequence[ChatMessage] = (),
    node_postprocessors: Sequence[BaseNodePostprocessor] = (),
    rewriter: Rewriter | LLM | None = None,
    chat_history: list[ChatMessage] | None = None,
    **options: Any,
) -> BaseChatEngine:
    """A chat engine that searches with the conversation in mind, and in which a TieredMemory places the passages.

    A reply's `source_nodes` are the passages that the model was sent, and the first is its passage [1].

    Args:
        retriever: any retriever, or an index.
        memory: a TieredMemory. With one of the framework's own memories, the result is a ContextChatEngine.
        llm: by default `Settings.llm`. It may be wrapped by `with_callbacks`.
        system_prompt: the instructions.
        prefix_messages: further messages that stand before the history.
        node_postprocessors: they select and rank the passages, best first.
        rewriter: an LLM, or a function from a prompt to text, that writes a standalone question. See `history_aware`.
        chat_history: it becomes the memory's history.
        options: for an index's `as_retriever`, such as `similarity_top_k` and `filters`.
    """
    if options.pop("chat_mode", "context") != "context":
        raise ConfigurationError(
            "as_chat_engine always makes a context engine. Remove chat_mode=, and pass rewriter=llm if a model is to "
            "condense each question."
        )
    if templates := [name for name in options if name.startswith("context_")]:
        raise ConfigurationError(
            f"as_chat_engine takes no {templates[0]}. Put instructions in system_prompt=, and set the passages' "
            "heading with unlost.Memory(wording=unlost.MemoryWording(passages=...))."
        )
    following = _following(_retriever_of(retriever, options), memory, rewriter)
    if chat_history:
        memory.set(chat_history)
    llm = llm or Settings.llm
    is_tiered = isinstance(memory, TieredMemory)
    # A ContextChatEngine adds the LLM's own system prompt by itself.
    instructions = "\n\n".join(filter(None, [llm.system_prompt if is_tiered else None, system_prompt]))
    prefix = [ChatMessage(role="system", content=instructions)] if instructions else []
    prefix += prefix_messages
    if isinstance(memory, TieredMemory):
        return TieredChatEngine(following, memory, llm, prefix, node_postprocessors)
    return ContextChatEngine.from_defaults(
        following, memory=memory, llm=llm, prefix_messages=prefix, node_postprocessors=list(node_postprocessors)
    )


def _retriever_of(given: object, options: dict[str, Any]) -> BaseRetriever:
    if isinstance(given, BaseIndex):
        return given.as_retriever(**options)
    if not isinstance(given, BaseRetriever):
        raise ConfigurationError(f"as_chat_engine got a {type(given).__name__}. Pass a retriever or an index.")
    if options:
        raise ConfigurationError(
            f"as_chat_engine has no use for {', '.join(options)} beside a retriever. Set that on the retriever, or "
            "pass the index."
        )
    return given


def _following(retriever: BaseRetriever, memory: BaseMemory, rewriter: Rewriter | LLM | None) -> BaseRetriever:
    if not isinstance(retriever, HistoryAwareRetriever):
        return history_aware(retriever, memory, rewriter)
    if rewriter is not None:
        raise ConfigurationError("This retriever is history_aware already. Pass rewriter= to history_aware.")
    return retriever
