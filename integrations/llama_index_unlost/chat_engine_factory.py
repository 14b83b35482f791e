"""`as_chat_engine`, which checks its arguments and chooses the engine."""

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
    """Returns a chat engine that searches with the conversation in mind. Use it in place of `index.as_chat_engine()`.

    Memory fits the passages and the history into one request. A reply's `source_nodes` are the passages that were sent,
    and the model saw the first of them as `[1]`.

    Args:
        retriever: An index, or any retriever.
        memory: A `TieredMemory`. With one of LlamaIndex's own memories, the result is a `ContextChatEngine` whose
            retriever is wrapped in `history_aware`.
        llm: The LLM that answers. The default is `Settings.llm`. It may be wrapped by `with_callbacks`, but need not
            be.
        system_prompt: The instructions for the model.
        prefix_messages: Further messages that stand before the history, such as few-shot examples.
        node_postprocessors: Post-processors that select and rank the passages, best first. Memory decides where the
            passages stand in the prompt.
        rewriter: An LLM, or a function from a prompt to text, that rewrites each question so that it stands alone. By
            default no model is called for that. See `history_aware`.
        chat_history: Messages that become the memory's history.
        options: Keyword arguments for an index's `as_retriever`, such as `similarity_top_k` and `filters`.

    ```python
    import unlost
    from llama_index_unlost import TieredMemory, as_chat_engine

    memory = TieredMemory(unlost.Memory("chat.db", max_tokens=8000).conversation("c1"))
    engine = as_chat_engine(index, memory, llm=llm, similarity_top_k=2)
    reply = engine.chat("How long is the refund window?")
    print("[1]", reply.source_nodes[0].text)
    ```

    ```output
    [1] The refund window is 14 days.
    ```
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
    retriever = _with_history(_retriever_of(retriever, options), memory, rewriter)
    if chat_history:
        memory.set(chat_history)
    llm = llm or Settings.llm
    if isinstance(memory, TieredMemory):
        prefix = [*_system_messages(llm.system_prompt, system_prompt), *prefix_messages]
        return TieredChatEngine(retriever, memory, llm, prefix, node_postprocessors)
    # A ContextChatEngine adds the LLM's own system prompt by itself.
    prefix = [*_system_messages(system_prompt), *prefix_messages]
    return ContextChatEngine.from_defaults(
        retriever, memory=memory, llm=llm, prefix_messages=prefix, node_postprocessors=list(node_postprocessors)
    )


def _system_messages(*instructions: str | None) -> list[ChatMessage]:
    """Returns a list of one message with all the instructions, or an empty list if there are none."""
    text = "\n\n".join(filter(None, instructions))
    return [ChatMessage(role="system", content=text)] if text else []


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


def _with_history(retriever: BaseRetriever, memory: BaseMemory, rewriter: Rewriter | LLM | None) -> BaseRetriever:
    if not isinstance(retriever, HistoryAwareRetriever):
        return history_aware(retriever, memory, rewriter)
    if rewriter is not None:
        raise ConfigurationError("This retriever is history_aware already. Pass rewriter= to history_aware.")
    return retriever
