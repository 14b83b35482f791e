"""Head-and-tail placement for LangChain documents."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, overload

from langchain_core.callbacks import (
    AsyncCallbackManagerForChainRun,
    AsyncCallbackManagerForRetrieverRun,
    CallbackManagerForChainRun,
    CallbackManagerForRetrieverRun,
    Callbacks,
)
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.prompts import BasePromptTemplate, PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import (
    ConfigurableFieldSpec,
    Runnable,
    RunnableConfig,
    RunnableSerializable,
    ensure_config,
    patch_config,
)
from pydantic import ConfigDict, Field, field_validator

from langchain_unlost.history_aware_retriever import Found, HistoryAware
from unlost.errors import ConfigurationError
from unlost.placement.explanation import EVENT, Placement
from unlost.placement.options import PlacementOptions
from unlost.placement.passages import RANK_KEY, Passage, chunk_position_of, source_of, title_of
from unlost.placement.placer import arrange
from unlost.support.calls import offload

HISTORY_TOKENS = "__unlost_history_tokens"
"""The key in a config's `configurable` under which `with_memory` gives the size of the history."""

_HOW_TO_PASS_QUERY = "Write `reranker.wrap(retriever)` in place of `retriever | reranker`."


class HeadTailReranker(
    PlacementOptions, RunnableSerializable[Sequence[Document], list[Document]], BaseDocumentCompressor
):
    """Selects retrieved documents, then puts the best first, the second best last and the weakest in the middle.

    Use it as `retriever | reranker`, as `reranker.wrap(retriever)`, which also passes it the query, or as a
    document compressor. It returns copies, each with its place in the input as `metadata["original_rank"]`.
    """

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    score_key: str = Field(default="relevance_score", frozen=True)
    """The metadata key that holds a document's score, if it has one."""
    document_prompt: BasePromptTemplate[Any] | Callable[[Document], str] | str | None = Field(default=None, frozen=True)
    """How the chain writes a document into the prompt, so that metadata is counted. None is the text alone."""

    @field_validator("document_prompt", mode="plain")
    @classmethod
    def _template(cls, given: Any) -> Any:
        given = PromptTemplate.from_template(given) if isinstance(given, str) else given
        if isinstance(given, BasePromptTemplate):
            if "page_content" not in given.input_variables:
                raise ValueError("document_prompt leaves out the text; add {page_content}")
        elif given is not None and not callable(given):
            raise ValueError(f"document_prompt is {given!r:.60}; pass a template or a function of a Document")
        return given

    @overload
    def wrap(self, retriever: HistoryAware) -> Runnable[Any, list[Document]]: ...
    @overload
    def wrap(self, retriever: Runnable[str, list[Document]]) -> BaseRetriever: ...
    def wrap(self, retriever: Runnable[Any, list[Document]]) -> Runnable[Any, list[Document]]:
        """A retriever like `retriever | self`, which also passes the query on, as a scorer needs."""
        if not isinstance(retriever, Runnable):
            raise ConfigurationError(
                f"wrap() got a {type(retriever).__name__}. Pass a retriever, such as vector_store.as_retriever()."
            )
        if takes_history(retriever):
            return retriever | self  # Chains give a BaseRetriever the question without its history.
        return RerankedRetriever(retriever=retriever, reranker=self)

    def explain(self, documents: Sequence[Document], query: str | None = None) -> Placement:
        """What becomes of each of these documents, and why."""
        return self._run(documents, query, {})[1]

    def invoke(self, input: Sequence[Document], config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return self._call_with_config(self._traced, input, config, query=kwargs.get("query"))

    async def ainvoke(
        self, input: Sequence[Document], config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        return await self._acall_with_config(self._atraced, input, config, query=kwargs.get("query"))

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        return self.invoke(documents, {"callbacks": callbacks}, query=query)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        return await self.ainvoke(documents, {"callbacks": callbacks}, query=query)

    # Event streams and handlers get the explanation as a custom event. Tracers record only runs, so it is one too.
    def _traced(
        self,
        documents: Sequence[Document],
        run_manager: CallbackManagerForChainRun,
        config: RunnableConfig,
        **kwargs: Any,
    ) -> list[Document]:
        results, placement = self._run(documents, kwargs["query"], config)
        child = run_manager.get_child()
        child.add_metadata(_whose(config))
        child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        child.on_chain_start(None, {}, name=EVENT).on_chain_end(placement.to_dict())
        return results

    async def _atraced(
        self,
        documents: Sequence[Document],
        run_manager: AsyncCallbackManagerForChainRun,
        config: RunnableConfig,
        **kwargs: Any,
    ) -> list[Document]:
        results, placement = await offload(self._run, documents, kwargs["query"], config)
        child = run_manager.get_child()
        child.add_metadata(_whose(config))
        await child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        await (await child.on_chain_start(None, {}, name=EVENT)).on_chain_end(placement.to_dict())
        return results

    def _run(
        self, given: Sequence[Document], query: str | None, config: RunnableConfig
    ) -> tuple[list[Document], Placement]:
        documents = _checked(given)
        searches: Sequence[int | None] = [None] * len(documents)
        if isinstance(given, Found):
            query, searches = given.question, [given.search_of(document) for document in documents]
        passages = [
            Passage(
                document.page_content,
                document.metadata.get(self.score_key),
                partial(self._render, document, rank),
                search=searches[rank - 1],
                source=source_of({key: value for key, value in document.metadata.items() if key != self.score_key}),
                place=chunk_position_of(document.metadata),
                title=title_of(document.metadata),
            )
            for rank, document in enumerate(documents, 1)
        ]
        history = config.get("configurable", {}).get(HISTORY_TOKENS)
        placement = arrange(self, passages, query, how_to_pass_query=_HOW_TO_PASS_QUERY, history_tokens=history)
        results = [_copy(documents[row.original_rank - 1], row.original_rank, row.text) for row in placement.kept]
        return results, placement

    def _render(self, document: Document, rank: int, text: str) -> str:
        prompt = self.document_prompt
        if callable(prompt):
            return prompt(_copy(document, rank, text))
        if not isinstance(prompt, BasePromptTemplate):
            return text
        values = {**document.metadata, RANK_KEY: rank, "page_content": text}
        if missing := [name for name in prompt.input_variables if name not in values]:
            raise ConfigurationError(
                f"document_prompt uses {missing}, which document {rank} lacks. Add that metadata, or change the prompt."
            )
        return str(prompt.format(**{name: values[name] for name in prompt.input_variables}))


class RerankedRetriever(BaseRetriever):
    retriever: Runnable[str, list[Document]]
    reranker: HeadTailReranker

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.retriever.config_specs

    # BaseRetriever hands its subclasses only the callbacks of a config, and a tenant's filter is in the rest.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, calls_config=ensure_config(config), **kwargs)

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, calls_config=ensure_config(config), **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        config = patch_config(kwargs.pop("calls_config", None), callbacks=run_manager.get_child())
        return self.reranker.invoke(self.retriever.invoke(query, config, **kwargs), config, query=query)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        config = patch_config(kwargs.pop("calls_config", None), callbacks=run_manager.get_child())
        return await self.reranker.ainvoke(await self.retriever.ainvoke(query, config, **kwargs), config, query=query)


def as_prompted(reranker: HeadTailReranker, document: Document) -> str:
    """One of the reranker's results, as its `document_prompt` writes it."""
    return reranker._render(document, document.metadata[RANK_KEY], document.page_content)


def takes_history(retriever: object) -> bool:
    inner = getattr(retriever, "bound", None) or getattr(retriever, "first", None)
    return isinstance(retriever, HistoryAware) or (isinstance(inner, Runnable) and takes_history(inner))


def _checked(given: Any) -> list[Document]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | dict | Document) else None
    strays = [given] if items is None else [item for item in items if not isinstance(item, Document)]
    if items is None or strays:
        raise ConfigurationError(
            f"HeadTailReranker takes a list of Documents, but got a {type(strays[0]).__name__}. Put it straight after "
            "the retriever, and keep any score in a document's metadata."
        )
    return items


def _copy(document: Document, rank: int, text: str) -> Document:
    return document.model_copy(update={"page_content": text, "metadata": {**document.metadata, RANK_KEY: rank}})


def _whose(config: RunnableConfig) -> dict[str, str]:
    """A placement holds passages, so an operator must be able to find a user's in the traces."""
    named = config.get("configurable") or {}
    return {key: str(named[key]) for key in ("thread_id", "session_id", "user_id") if named.get(key) is not None}
