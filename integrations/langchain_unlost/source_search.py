"""The search behind `retriever=`, for chains and agents alike. It finds a turn's passages for memory to place."""

from collections.abc import Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.runnables import Runnable

from langchain_unlost.history_aware_retriever import takes_history
from langchain_unlost.reranker import HeadTailReranker, text_in_prompt
from langchain_unlost.retriever import history_aware, split_off_reranker
from unlost import ConfigurationError, Conversation
from unlost.messages.message import Message

SOURCES = "sources"
"""The key under which the app gets the documents that the model was sent. The first is passage [1]."""


class SourceSearch:
    """A retriever with `history_aware` and a `HeadTailReranker`. It keeps the app's own, and adds whichever is missing.

    Args:
        plugin_name: The plugin that was given the retriever, for error messages.
    """

    def __init__(self, retriever: Runnable[Any, list[Document]], plugin_name: str) -> None:
        if not isinstance(retriever, Runnable):
            raise ConfigurationError(
                f"{plugin_name}: retriever is a {type(retriever).__name__}. Pass one such as "
                "vector_store.as_retriever()."
            )
        retriever, reranker = split_off_reranker(retriever)
        if not takes_history(retriever):
            retriever = history_aware(retriever)
        # Memory decides where the passages stand, so the reranker only selects and ranks them.
        self._reranker = (reranker or HeadTailReranker()).model_copy(update={"order": "best-first", "profile": None})
        self.runnable: Runnable[Any, list[Document]] = retriever | self._reranker
        """Takes what `conversation_for_search` returns, and searches for its last user message."""

    def texts(self, documents: Sequence[Document]) -> list[str]:
        """Returns each document as it is to appear in the prompt."""
        return [text_in_prompt(self._reranker, document) for document in documents]


def conversation_for_search(
    chat: Conversation, new: Sequence[Message], replacing: Message | None = None
) -> list[dict[str, Any]]:
    """Returns the latest stored messages followed by the new ones, or nothing if none is the user's. It may block.

    Args:
        replacing: The question, if it is stored already. It is left out, with all that was stored after it.
    """
    recent = chat.recent()
    if replacing is not None:
        recent = _before_question(recent, replacing.text)
    messages = [*recent, *(message.to_dict() for message in new)]
    has_question = any(message["role"] == "user" for message in messages)
    return messages if has_question else []


def _before_question(messages: list[dict[str, Any]], question: str) -> list[dict[str, Any]]:
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "user" and Message.parse(messages[index]).text == question:
            return messages[:index]
    return messages
