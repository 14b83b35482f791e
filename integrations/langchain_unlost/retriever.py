"""A retriever that follows the conversation."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableSequence

from langchain_unlost.history_aware_retriever import HistoryAware
from langchain_unlost.models import summarizer_from
from langchain_unlost.reranker import HeadTailReranker, RerankedRetriever
from unlost.errors import ConfigurationError
from unlost.search.history_aware import HistoryAwareSearch, Rewriter


def history_aware(
    retriever: Runnable[str, list[Document]],
    rewriter: Rewriter | Runnable[Any, Any] | None = None,
    *,
    input_key: str | None = None,
    history_key: str | None = None,
    k: int | None = None,
    parallel: bool = True,
    rewriter_timeout: float = 30.0,
) -> Runnable[Any, list[Document]]:
    """A runnable from a chain's `{"input", "history"}`, an agent's state or a list of messages to documents.

    It returns all that `retriever` finds for the turn, and adds what the conversation calls for.

    Args:
        retriever: any runnable from a query to documents. It gets the call's config.
        rewriter: a model, or a sync or async function from a prompt to text, that writes a standalone question.
        input_key: the question's key. By default "input", "question" or "messages".
        history_key: the history's key. By default "history", "chat_history" or "messages".
        k: the most documents to return. By default, those of the plain search and at most as many again.
        parallel: whether the searches may run at once. Turn it off for a retriever that is tied to one thread.
        rewriter_timeout: the seconds to wait for the rewriter before going on without it.
    """
    if not isinstance(retriever, Runnable):
        raise ConfigurationError(
            f"history_aware got a {type(retriever).__name__}. Pass a retriever, such as vector_store.as_retriever()."
        )
    if isinstance(rewriter, Runnable):
        rewriter = summarizer_from(rewriter)
    follower = HistoryAwareSearch(rewriter=rewriter, rewriter_timeout=rewriter_timeout, k=k, parallel=parallel)
    searching, reranker = apart(retriever)
    following = HistoryAware(searching, follower, input_key, history_key)
    return following if reranker is None else following | reranker


def apart(retriever: Runnable[str, list[Document]]) -> tuple[Runnable[str, list[Document]], HeadTailReranker | None]:
    """A reranker has to see the fused results: its limit is for them all, and its order is not a ranking."""
    if isinstance(retriever, RerankedRetriever):
        return retriever.retriever, retriever.reranker
    if isinstance(retriever, RunnableSequence) and isinstance(retriever.last, HeadTailReranker):
        before = retriever.steps[:-1]
        return before[0] if len(before) == 1 else RunnableSequence(*before), retriever.last
    return retriever, None
