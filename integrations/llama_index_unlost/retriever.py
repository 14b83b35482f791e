"""A retriever that follows the conversation."""

import logging
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from llama_index.core.llms import LLM, ChatMessage
from llama_index.core.memory.types import BaseMemory
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import ImageNode, MetadataMode, NodeWithScore, QueryBundle
from pydantic import Field

from llama_index_unlost.convert import to_core
from llama_index_unlost.memory import TieredMemory, unstored_question
from llama_index_unlost.models import summarizer_from
from unlost.errors import ConfigurationError
from unlost.messages.message import Message
from unlost.placement.passages import source_of
from unlost.search.history_aware import HistoryAwareSearch, Rewriter
from unlost.search.query_plan import QueryPlan
from unlost.search.rank_fusion import fuse
from unlost.tasks.exchanges import Exchange, exchanges_before

logger = logging.getLogger("unlost")


class FoundNode(NodeWithScore):
    """A result, with what a post-processor needs to know of the searches. Neither field is serialized."""

    question: str = Field(exclude=True, repr=False)
    search: int | None = Field(exclude=True, repr=False)


def history_aware(
    retriever: BaseRetriever,
    memory: BaseMemory,
    rewriter: Rewriter | LLM | None = None,
    *,
    k: int | None = None,
    parallel: bool = True,
    rewriter_timeout: float = 30.0,
) -> BaseRetriever:
    """Wraps a retriever, so that a follow-up such as "Is it expensive?" finds passages on the conversation's subject.

    The question is always searched for as it is. If it depends on earlier turns, up to two more searches combine it
    with them, and the results are merged. No model is called unless you pass a `rewriter`.

    Args:
        retriever: Any LlamaIndex retriever.
        memory: The same memory that the engine has: a `TieredMemory`, or one of LlamaIndex's own. It is only read.
        rewriter: An LLM, or a sync or async function from a prompt to text, that rewrites the question so that it
            stands alone.
        k: The most nodes to return. By default it returns all that the question itself finds, and at most as many
            again from the other searches.
        parallel: Whether the searches may run at the same time. Turn it off for a retriever that is tied to one thread.
        rewriter_timeout: The seconds to wait for the rewriter before going on without it.

    ```python
    from llama_index.core.retrievers import BaseRetriever

    import unlost
    from llama_index_unlost import TieredMemory, history_aware


    class PrintingRetriever(BaseRetriever):
        def _retrieve(self, query_bundle):
            print("Searching for:", query_bundle.query_str)
            return []


    chat = unlost.Memory().conversation("c1")
    chat.add({"role": "user", "content": "Tell me about the Oslo ferry."})
    chat.add({"role": "assistant", "content": "It sails daily."})
    history_aware(PrintingRetriever(), TieredMemory(chat), parallel=False).retrieve("Is it expensive?")
    ```

    ```output
    Searching for: Is it expensive?
    Searching for: Is it expensive? Tell me about the Oslo ferry.
    Searching for: Is it expensive? Tell me about the Oslo ferry. It sails daily.
    ```
    """
    if not isinstance(retriever, BaseRetriever):
        raise ConfigurationError(
            f"history_aware got a {type(retriever).__name__}. Pass a retriever, such as index.as_retriever()."
        )
    if not isinstance(memory, BaseMemory):
        raise ConfigurationError(
            f"history_aware got a {type(memory).__name__} as the memory. Pass the same object as the engine's memory=, "
            "such as TieredMemory(chat)."
        )
    rewriter = summarizer_from(rewriter) if isinstance(rewriter, LLM) else rewriter
    search = HistoryAwareSearch(rewriter=rewriter, rewriter_timeout=rewriter_timeout, k=k, parallel=parallel)
    return HistoryAwareRetriever(retriever, memory, search)


class HistoryAwareRetriever(BaseRetriever):
    """It reads the stored messages, and not the memory's `get`, which builds a prompt and may evict or summarize."""

    def __init__(self, retriever: BaseRetriever, memory: BaseMemory, search: HistoryAwareSearch) -> None:
        super().__init__(callback_manager=getattr(retriever, "callback_manager", None))
        self._retriever = retriever
        self._memory = memory
        self._search = search

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        memory = self._memory
        turn = query_bundle.query_str
        try:
            history = memory.chat.recent() if isinstance(memory, TieredMemory) else memory.get_all()
        except Exception as error:
            _warn_of_unreadable_memory(error)
            history = []
        plan = self._search.plan(Exchange(turn), self._earlier(turn, history))
        results = self._search.search(plan, lambda query: self._retriever.retrieve(_with_query(query_bundle, query)))
        return self._fused(plan, results)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        memory = self._memory
        turn = query_bundle.query_str
        try:
            history = await memory.chat.arecent() if isinstance(memory, TieredMemory) else await memory.aget_all()
        except Exception as error:
            _warn_of_unreadable_memory(error)
            history = []
        plan = await self._search.aplan(Exchange(turn), self._earlier(turn, history))
        results = await self._search.asearch(
            plan, lambda text: self._retriever.aretrieve(_with_query(query_bundle, text))
        )
        return self._fused(plan, results)

    def _earlier(self, turn: str, history: Sequence[Any]) -> list[Exchange]:
        """Returns the turns that may bear on this one. None do if the engine has rewritten it to stand alone."""
        asked = unstored_question(self._memory) if isinstance(self._memory, TieredMemory) else None
        if asked is not None and asked != turn:
            return []
        return exchanges_before(turn, _newest_first(history))

    def _fused(self, plan: QueryPlan, results: list[list[NodeWithScore]]) -> list[NodeWithScore]:
        return [
            FoundNode(
                node=one.item.node,
                score=one.scored_as.score,
                question=plan.question,
                search=one.search,
            )
            for one in fuse(plan, results, key=_identity, text=_text, limit=self._search.k)
        ]


def _with_query(bundle: QueryBundle, query: str) -> QueryBundle:
    """Returns the bundle for another query. Its embedding is dropped, since that belongs to its own text."""
    if query == bundle.query_str:
        return bundle
    return replace(bundle, query_str=query, embedding=None, custom_embedding_strs=None)


def _newest_first(history: Sequence[Any]) -> Iterable[Message]:
    return (to_core(one) if isinstance(one, ChatMessage) else Message.parse(one) for one in reversed(history))


def _warn_of_unreadable_memory(error: Exception) -> None:
    logger.warning(
        "history_aware cannot read the memory (%s), so it searches for the turn alone.", type(error).__name__
    )


def _text(found: NodeWithScore) -> str:
    return found.node.get_content(MetadataMode.NONE)


def _identity(found: NodeWithScore) -> Hashable:
    node = found.node
    if isinstance(node, ImageNode) or not _text(found):
        return node.node_id
    return _text(found), node.ref_doc_id, source_of(node.metadata)
