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
from llama_index_unlost.memory import TieredMemory, question_in_hand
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
    """A retriever that returns all that `retriever` finds for the turn, and adds what the conversation calls for.

    Args:
        retriever: any retriever.
        memory: the engine's memory, a TieredMemory or the framework's own. It is only read.
        rewriter: an LLM, or a sync or async function from a prompt to text, that writes a standalone question.
        k: the most nodes to return. By default, those of the plain search and at most as many again.
        parallel: whether the searches may run at once. Turn it off for a retriever that is tied to one thread.
        rewriter_timeout: the seconds to wait for the rewriter before going on without it.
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
    follower = HistoryAwareSearch(rewriter=rewriter, rewriter_timeout=rewriter_timeout, k=k, parallel=parallel)
    return HistoryAwareRetriever(retriever, memory, follower)


class HistoryAwareRetriever(BaseRetriever):
    """A memory's `get` builds a prompt, which may evict, summarize or search, so this reads the stored messages."""

    def __init__(self, retriever: BaseRetriever, memory: BaseMemory, follower: HistoryAwareSearch) -> None:
        super().__init__(callback_manager=getattr(retriever, "callback_manager", None))
        self._retriever, self._memory, self._follower = retriever, memory, follower

    def _retrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        memory, turn = self._memory, query_bundle.query_str
        try:
            history = memory.chat.recent() if isinstance(memory, TieredMemory) else memory.get_all()
        except Exception as error:
            history = _unread(error)
        plan = self._follower.plan(Exchange(turn), self._earlier(turn, history))
        results = self._follower.search(plan, lambda query: self._retriever.retrieve(_asking(query_bundle, query)))
        return self._fused(plan, results)

    async def _aretrieve(self, query_bundle: QueryBundle) -> list[NodeWithScore]:
        memory, turn = self._memory, query_bundle.query_str
        try:
            history = await memory.chat.arecent() if isinstance(memory, TieredMemory) else await memory.aget_all()
        except Exception as error:
            history = _unread(error)
        plan = await self._follower.aplan(Exchange(turn), self._earlier(turn, history))
        results = await self._follower.asearch(
            plan, lambda text: self._retriever.aretrieve(_asking(query_bundle, text))
        )
        return self._fused(plan, results)

    def _earlier(self, turn: str, history: Sequence[Any]) -> list[Exchange]:
        """The turns that may bear on this one. None do if the engine has made it a standalone question."""
        asked = question_in_hand(self._memory) if isinstance(self._memory, TieredMemory) else None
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
            for one in fuse(plan, results, key=_identity, text=_text, limit=self._follower.k)
        ]


def _asking(bundle: QueryBundle, query: str) -> QueryBundle:
    """A bundle's embedding is that of its own text."""
    same = query == bundle.query_str
    return bundle if same else replace(bundle, query_str=query, embedding=None, custom_embedding_strs=None)


def _newest_first(history: Sequence[Any]) -> Iterable[Message]:
    return (to_core(one) if isinstance(one, ChatMessage) else Message.parse(one) for one in reversed(history))


def _unread(error: Exception) -> list[Any]:
    logger.warning(
        "history_aware cannot read the memory (%s), so it searches for the turn alone.", type(error).__name__
    )
    return []


def _text(found: NodeWithScore) -> str:
    return found.node.get_content(MetadataMode.NONE)


def _identity(found: NodeWithScore) -> Hashable:
    node = found.node
    if isinstance(node, ImageNode) or not _text(found):
        return node.node_id
    return _text(found), node.ref_doc_id, source_of(node.metadata)
