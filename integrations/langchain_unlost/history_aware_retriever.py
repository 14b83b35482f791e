"""The runnable that `history_aware` returns."""

import logging
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ConfigurableFieldSpec, Runnable, RunnableConfig

from langchain_unlost.convert import MESSAGES, is_summary
from unlost.api.adapters import written_newest_first
from unlost.errors import ConfigurationError
from unlost.messages.message import Message, name_of
from unlost.placement.passages import source_of
from unlost.search.history_aware import HistoryAwareSearch
from unlost.search.query_plan import QueryPlan
from unlost.search.rank_fusion import fuse
from unlost.tasks.exchanges import Exchange, exchanges_before

logger = logging.getLogger("unlost")

_INPUT_KEYS = ("input", "question", "messages")
_HISTORY_KEYS = ("history", "chat_history")


class FoundDocuments(list[Document]):
    """A list of the retriever's own documents, with what a reranker needs to know of the searches that found them."""

    def __init__(self, plan: QueryPlan, results: Sequence[Sequence[Document]], limit: int | None) -> None:
        fused = fuse(plan, results, key=_identity, text=lambda document: document.page_content, limit=limit)
        super().__init__(one.item for one in fused)
        self.question = plan.question
        self._searches = {id(one.item): one.search for one in fused}

    def search_of(self, document: Document) -> int | None:
        """Returns the number of the search that found a document."""
        return self._searches.get(id(document))

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles and copies are plain lists, since the searches are noted by the identity of each document."""
        return list, (list(self),)


class HistoryAwareRetriever(Runnable[Any, list[Document]]):
    """It is not a BaseRetriever, because chains give one of those the question alone, without the history."""

    name = "history_aware"

    def __init__(
        self,
        retriever: Runnable[str, list[Document]],
        search: HistoryAwareSearch,
        input_key: str | None,
        history_key: str | None,
    ) -> None:
        self._retriever = retriever
        self._search = search
        self._input_keys = (input_key,) if input_key else _INPUT_KEYS
        self._history_keys = (history_key,) if history_key else _HISTORY_KEYS
        self._warned = False

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self._retriever.config_specs

    @property
    def InputType(self) -> Any:
        return dict[str, Any]

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        def body(given: Any, run_manager: Any, config: RunnableConfig) -> list[Document]:
            search = self._search_for(config)
            plan = search.plan(*self._turn_and_earlier(given))
            results = search.search(plan, lambda query: self._retriever.invoke(query, config, **kwargs))
            return FoundDocuments(plan, _checked_results(results), search.k)

        return self._call_with_config(body, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        async def body(given: Any, run_manager: Any, config: RunnableConfig) -> list[Document]:
            search = self._search_for(config)
            plan = await search.aplan(*self._turn_and_earlier(given))
            results = await search.asearch(plan, lambda query: self._retriever.ainvoke(query, config, **kwargs))
            return FoundDocuments(plan, _checked_results(results), search.k)

        return await self._acall_with_config(body, input, config)

    def _search_for(self, config: RunnableConfig) -> HistoryAwareSearch:
        """There may be three searches, so they run one by one if the config allows fewer at a time."""
        if config.get("max_concurrency") in (1, 2):
            return self._search.model_copy(update={"parallel": False})
        return self._search

    def _turn_and_earlier(self, given: Any) -> tuple[Exchange, list[Exchange]]:
        """Returns the turn to search for, and the turns before it."""
        question, history = self._question_and_history(given) if isinstance(given, Mapping) else (given, ())
        if isinstance(given, str):
            self._warn("Pass it the chain's whole input, with no itemgetter before it.")
        if isinstance(question, str):
            return Exchange(question), exchanges_before(question, _newest_first(history))

        # The question is one message or a whole conversation, and the turn is the last user message in it.
        new_messages = question if isinstance(question, list | tuple) else [question]
        remaining = _newest_first([*history, *new_messages])
        turn = next((message for message in remaining if message.role == "user"), None)
        if turn is None:
            raise ConfigurationError("history_aware found no user message in its input. Pass the user's question.")
        return Exchange(turn.text, speaker=name_of(turn)), exchanges_before(None, remaining)

    def _question_and_history(self, given: Mapping[str, Any]) -> tuple[Any, Sequence[Any]]:
        question_key = next((key for key in self._input_keys if given.get(key) is not None), None)
        if question_key is None:
            raise ConfigurationError(
                f"history_aware needs the question under {self._input_keys[0]!r}, and the input has {list(given)}. "
                "Name the question's key with input_key=."
            )
        others = {key: value for key, value in given.items() if key != question_key}
        history_key = next((key for key in (*self._history_keys, "messages") if key in others), None)
        if history_key is None:
            likely_key = next((key for key, value in others.items() if _is_history(value)), None)
            if likely_key:
                self._warn(f"If {likely_key!r} is the history, pass history_key={likely_key!r}.")
            return given[question_key], ()

        history = given[history_key] or ()
        if not isinstance(history, list | tuple):
            raise ConfigurationError(
                f"history_aware got a {type(history).__name__} as {history_key!r}. Pass a list of messages; a classic "
                "memory gives one with return_messages=True."
            )
        return given[question_key], history

    def _warn(self, fix: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("history_aware was given no history, so it searches for the last turn alone. %s", fix)


def takes_history(retriever: object) -> bool:
    """Whether a runnable is a `history_aware` retriever, or begins with one."""
    if isinstance(retriever, HistoryAwareRetriever):
        return True
    inner = getattr(retriever, "bound", None) or getattr(retriever, "first", None)
    return isinstance(inner, Runnable) and takes_history(inner)


def _newest_first(history: Sequence[Any]) -> Iterator[Message]:
    """Yields the messages as they were written, without what memory or a summarizer has added."""
    return written_newest_first([message for message in history if not is_summary(message)], MESSAGES)


def _is_history(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[-1], BaseMessage)


def _identity(document: Document) -> Hashable:
    return document.page_content, source_of(document.metadata)


def _checked_results(results: list[list[Document]]) -> list[list[Document]]:
    for found in results:
        items = found if isinstance(found, list | tuple) else [found]
        for item in items:
            if not isinstance(item, Document):
                raise ConfigurationError(
                    f"history_aware needs a list of Documents from its retriever, and got a {type(item).__name__}. "
                    "Put any formatting after it: history_aware(retriever) | format_documents."
                )
    return results
