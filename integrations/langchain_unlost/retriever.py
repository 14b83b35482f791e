"""A retriever that follows the conversation."""

from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable, RunnableSequence

from langchain_unlost.history_aware_retriever import HistoryAwareRetriever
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
    """Wraps a retriever, so that a follow-up such as "Is it expensive?" finds passages on the conversation's subject.

    The question is always searched for as it is. If it depends on earlier turns, up to two more searches combine it
    with them, and the results are merged. No model is called unless you pass a `rewriter`.

    Args:
        retriever: Any runnable from a query to documents. It gets the config of each call.
        rewriter: A model, or a sync or async function from a prompt to text, that rewrites the question so that it
            stands alone.
        input_key: The question's key in the input. By default it is `"input"`, `"question"` or `"messages"`.
        history_key: The history's key in the input. By default it is `"history"`, `"chat_history"` or `"messages"`.
        k: The most documents to return. By default it returns all that the question itself finds, and at most as many
            again from the other searches.
        parallel: Whether the searches may run at the same time. Turn it off for a retriever that is tied to one thread.
        rewriter_timeout: The seconds to wait for the rewriter before going on without it.

    Returns:
        A runnable that returns documents. It takes a chain's input dict, an agent's state or a list of messages.

    ```python
    from langchain_core.runnables import RunnableLambda

    from langchain_unlost import history_aware


    def search(query):
        print("Searching for:", query)
        return []


    following = history_aware(RunnableLambda(search), parallel=False)
    history = [("user", "Tell me about the Oslo ferry."), ("assistant", "It sails daily.")]
    following.invoke({"history": history, "input": "Is it expensive?"})
    ```

    ```output
    Searching for: Is it expensive?
    Searching for: Is it expensive? Tell me about the Oslo ferry.
    Searching for: Is it expensive? Tell me about the Oslo ferry. It sails daily.
    ```
    """
    if not isinstance(retriever, Runnable):
        raise ConfigurationError(
            f"history_aware got a {type(retriever).__name__}. Pass a retriever, such as vector_store.as_retriever()."
        )
    if isinstance(rewriter, Runnable):
        rewriter = summarizer_from(rewriter)
    search = HistoryAwareSearch(rewriter=rewriter, rewriter_timeout=rewriter_timeout, k=k, parallel=parallel)
    retriever, reranker = split_off_reranker(retriever)
    wrapped = HistoryAwareRetriever(retriever, search, input_key, history_key)
    return wrapped if reranker is None else wrapped | reranker


def split_off_reranker(
    retriever: Runnable[str, list[Document]],
) -> tuple[Runnable[str, list[Document]], HeadTailReranker | None]:
    """Separates a retriever from the HeadTailReranker at its end, if it has one.

    The reranker has to run after the searches have been merged. Its limit is for all of their results, and its order is
    not a ranking that could be merged.
    """
    if isinstance(retriever, RerankedRetriever):
        return retriever.retriever, retriever.reranker
    if isinstance(retriever, RunnableSequence) and isinstance(retriever.last, HeadTailReranker):
        steps = retriever.steps[:-1]
        without_reranker = steps[0] if len(steps) == 1 else RunnableSequence(*steps)
        return without_reranker, retriever.last
    return retriever, None
