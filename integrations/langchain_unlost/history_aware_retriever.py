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


class Found(list[Document]):
    """The retriever's own documents, with what a reranker needs to know of the searches that found them."""

    def __init__(self, plan: QueryPlan, results: Sequence[Sequence[Document]], limit: int | None) -> None:
        fused = fuse(plan, results, key=_identity, text=lambda document: document.page_content, limit=limit)
        super().__init__(one.item for one in fused)
        self.question = plan.question
        self._searches = {id(one.item): one.search for one in fused}

    def search_of(self, document: Document) -> int | None:
        return self._searches.get(id(document))

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


class HistoryAware(Runnable[Any, list[Document]]):
    name = "history_aware"

    def __init__(
        self,
        retriever: Runnable[str, list[Document]],
        follower: HistoryAwareSearch,
        input_key: str | None,
        history_key: str | None,
    ) -> None:
        self._retriever, self._follower = retriever, follower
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
            follower = self._follower_for(config)
            plan = follower.plan(*self._read(given))
            results = follower.search(plan, lambda query: self._retriever.invoke(query, config, **kwargs))
            return Found(plan, _checked(results), follower.k)

        return self._call_with_config(body, input, config)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        async def body(given: Any, run_manager: Any, config: RunnableConfig) -> list[Document]:
            follower = self._follower_for(config)
            plan = await follower.aplan(*self._read(given))
            results = await follower.asearch(plan, lambda query: self._retriever.ainvoke(query, config, **kwargs))
            return Found(plan, _checked(results), follower.k)

        return await self._acall_with_config(body, input, config)

    def _follower_for(self, config: RunnableConfig) -> HistoryAwareSearch:
        one_by_one = config.get("max_concurrency") in (1, 2)
        return self._follower.model_copy(update={"parallel": False}) if one_by_one else self._follower

    def _read(self, given: Any) -> tuple[Exchange, list[Exchange]]:
        """The turn is the last user message of the question, which may be a whole conversation."""
        question, history = self._parts(given) if isinstance(given, Mapping) else (given, ())
        if isinstance(given, str):
            self._warn("Pass it the chain's whole input, with no itemgetter before it.")
        if isinstance(question, str):
            return Exchange(question), exchanges_before(question, _newest_first(history))
        messages = _newest_first([*history, *(question if isinstance(question, list | tuple) else [question])])
        turn = next((message for message in messages if message.role == "user"), None)
        if turn is None:
            raise ConfigurationError("history_aware found no user message in its input. Pass the user's question.")
        return Exchange(turn.text, speaker=name_of(turn)), exchanges_before(None, messages)

    def _parts(self, given: Mapping[str, Any]) -> tuple[Any, Sequence[Any]]:
        asked = next((key for key in self._input_keys if given.get(key) is not None), None)
        if asked is None:
            raise ConfigurationError(
                f"history_aware needs the question under {self._input_keys[0]!r}, and the input has {list(given)}. "
                "Name the question's key with input_key=."
            )
        key = next((key for key in (*self._history_keys, "messages") if key in given and key != asked), None)
        history = (given[key] or ()) if key else ()
        if not isinstance(history, list | tuple):
            raise ConfigurationError(
                f"history_aware got a {type(history).__name__} as {key!r}. Pass a list of messages; a classic memory "
                "gives one with return_messages=True."
            )
        if key is None and (other := next((k for k, v in given.items() if k != asked and _is_history(v)), None)):
            self._warn(f"If {other!r} is the history, pass history_key={other!r}.")
        return given[asked], history

    def _warn(self, fix: str) -> None:
        if not self._warned:
            self._warned = True
            logger.warning("history_aware was given no history, so it searches for the last turn alone. %s", fix)


def _newest_first(history: Sequence[Any]) -> Iterator[Message]:
    """What was said, without what memory or a summarizer put around it."""
    return written_newest_first([message for message in history if not is_summary(message)], MESSAGES)


def _is_history(value: object) -> bool:
    return isinstance(value, list | tuple) and bool(value) and isinstance(value[-1], BaseMessage)


def _identity(document: Document) -> Hashable:
    return document.page_content, source_of(document.metadata)


def _checked(results: list[list[Document]]) -> list[list[Document]]:
    for found in results:
        for stray in found if isinstance(found, list | tuple) else [found]:
            if not isinstance(stray, Document):
                raise ConfigurationError(
                    f"history_aware needs a list of Documents from its retriever, and got a {type(stray).__name__}. "
                    "Put any formatting after it: history_aware(retriever) | format_documents."
                )
    return results
