"""Head-and-tail placement for LangChain documents."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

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
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSerializable
from pydantic import ConfigDict, Field, field_validator

from unlost.calls import offload
from unlost.errors import ConfigurationError
from unlost.placement.explanation import EVENT, Placement
from unlost.placement.options import PlacementOptions
from unlost.placement.passages import RANK_KEY, Passage
from unlost.placement.placer import arrange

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

    def wrap(self, retriever: Runnable[str, list[Document]]) -> BaseRetriever:
        """A retriever like `retriever | self`, which also passes the query on, as a scorer needs."""
        if not isinstance(retriever, Runnable):
            raise ConfigurationError(
                f"wrap() got a {type(retriever).__name__}. Pass a retriever, such as vector_store.as_retriever()."
            )
        return _RerankedRetriever(retriever=retriever, reranker=self)

    def explain(self, documents: Sequence[Document], query: str | None = None) -> Placement:
        """What becomes of each of these documents, and why."""
        return self._run(documents, query)[1]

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
        self, documents: Sequence[Document], run_manager: CallbackManagerForChainRun, **kwargs: Any
    ) -> list[Document]:
        results, placement = self._run(documents, kwargs["query"])
        child = run_manager.get_child()
        child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        child.on_chain_start(None, kwargs, name=EVENT).on_chain_end(placement.to_dict())
        return results

    async def _atraced(
        self, documents: Sequence[Document], run_manager: AsyncCallbackManagerForChainRun, **kwargs: Any
    ) -> list[Document]:
        results, placement = await offload(self._run, documents, kwargs["query"])
        child = run_manager.get_child()
        await child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        await (await child.on_chain_start(None, kwargs, name=EVENT)).on_chain_end(placement.to_dict())
        return results

    def _run(self, given: Sequence[Document], query: str | None) -> tuple[list[Document], Placement]:
        documents = _checked(given)
        passages = [
            Passage(document.page_content, document.metadata.get(self.score_key), partial(self._render, document, rank))
            for rank, document in enumerate(documents, 1)
        ]
        placement = arrange(self, passages, query, how_to_pass_query=_HOW_TO_PASS_QUERY)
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


class _RerankedRetriever(BaseRetriever):
    retriever: Runnable[str, list[Document]]
    reranker: HeadTailReranker

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        documents = self.retriever.invoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
        return self.reranker.compress_documents(documents, query, run_manager.get_child())

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        documents = await self.retriever.ainvoke(query, {"callbacks": run_manager.get_child()}, **kwargs)
        return await self.reranker.acompress_documents(documents, query, run_manager.get_child())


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
