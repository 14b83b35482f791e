"""The search behind `retriever=`: it finds a turn's passages, best first, for memory to place."""

from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable

from langchain_unlost.reranker import HeadTailReranker, as_prompted, takes_history
from langchain_unlost.retriever import apart, history_aware
from unlost import ConfigurationError

SOURCES = "sources"
"""The key under which the app gets the documents that the model was sent. The first is passage [1]."""


class SourceSearch:
    """Keeps the app's own `history_aware` and `HeadTailReranker`, and supplies whichever is missing."""

    def __init__(self, retriever: Runnable[Any, list[Document]], taker: str) -> None:
        if not isinstance(retriever, Runnable):
            raise ConfigurationError(
                f"{taker}: retriever is a {type(retriever).__name__}. Pass one such as vector_store.as_retriever()."
            )
        searching, reranker = apart(retriever)
        following = searching if takes_history(searching) else history_aware(searching)
        self._reranker = (reranker or HeadTailReranker()).model_copy(update={"order": "best-first", "profile": None})
        self.runnable: Runnable[Any, list[Document]] = following | self._reranker
        """It takes a conversation's messages, and searches for the last user turn."""

    def texts(self, documents: Sequence[Document]) -> list[str]:
        return [as_prompted(self._reranker, document) for document in documents]
