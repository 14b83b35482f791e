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

from langchain_unlost.history_aware_retriever import FoundDocuments, HistoryAwareRetriever, takes_history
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

    Use it as `retriever | reranker`, or as the compressor of a compression retriever. A `scorer` needs the query, so
    with one use `reranker.wrap(retriever)`. The reranker returns copies of the documents. Each has its place in the
    input, counted from 1, as `metadata["original_rank"]`.

    Args:
        options: Any of the attributes below, as keyword arguments.

    Attributes:
        max_tokens: The most tokens that the passages may take, with their metadata and the blank lines between them.
            By default there is no limit.
        budget: The `unlost.Budget` that the other plugins have. If the passages fit in it beside the history and the
            question, all are kept. Otherwise they are cut to its `passages` share. `max_tokens` holds in both cases.
        tokenizer: How to count tokens when there is no budget. See `unlost.TokenCounter`.
        order: Where the best passages stand: `"head-and-tail"` (the default), `"best-first"` or `"best-last"`.
        profile: An `unlost.PositionProfile` that was measured for your model, or the path of its file. The best
            passages then take the positions that the model reads best. Pass it in place of `order`.
        scores: What the retriever's scores mean: `"similarity"`, `"distance"` or `"ignore"`. The default, `"auto"`,
            reads scores that only rise as distances, and any others as similarities.
        scorer: A sync or async function `(query, texts) -> scores`, where higher is better. Its ranking replaces the
            retriever's. `unlost.CrossEncoderScorer()` is one.
        scorer_timeout: The seconds to wait for the scorer before going on without it. The default is 60.
        max_gap: Passages that score more than this below the best are dropped. It is in the units of the scores.
        prune: Sentences that score more than this below the best sentence of all the passages are dropped. It needs a
            `scorer`.
        deduplicate: Whether to drop a passage that has the same words and source as a better one. It is on by default.
        trim: Whether to fill the last of the room with sentences from the first passage that does not fit. It needs
            `max_tokens` or `budget`.
        favor_facts: Whether, among passages of similar relevance, those dense in numbers, limits and exceptions get the
            better positions.
        score_key: The metadata key that holds a document's score. The default is `"relevance_score"`.
        document_prompt: How your chain writes a document into the prompt, so that its metadata is counted too. It is a
            template such as `"{source}: {page_content}"`, or a function of a `Document`. By default only the text
            counts.

    ```python
    from langchain_core.documents import Document

    from langchain_unlost import HeadTailReranker

    documents = [Document(text) for text in ("best", "second", "third", "fourth", "fifth")]
    print([document.page_content for document in HeadTailReranker().invoke(documents)])
    ```

    ```output
    ['best', 'third', 'fifth', 'fourth', 'second']
    ```
    """

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    score_key: str = Field(default="relevance_score", frozen=True)
    """The metadata key that holds a document's score, if it has one."""
    document_prompt: BasePromptTemplate[Any] | Callable[[Document], str] | str | None = Field(default=None, frozen=True)
    """How the chain writes a document into the prompt, so that metadata is counted. None is the text alone."""

    @field_validator("document_prompt", mode="plain")
    @classmethod
    def _check_document_prompt(cls, given: Any) -> Any:
        given = PromptTemplate.from_template(given) if isinstance(given, str) else given
        if isinstance(given, BasePromptTemplate):
            if "page_content" not in given.input_variables:
                raise ValueError("document_prompt leaves out the text; add {page_content}")
        elif given is not None and not callable(given):
            raise ValueError(f"document_prompt is {given!r:.60}; pass a template or a function of a Document")
        return given

    @overload
    def wrap(self, retriever: HistoryAwareRetriever) -> Runnable[Any, list[Document]]: ...
    @overload
    def wrap(self, retriever: Runnable[str, list[Document]]) -> BaseRetriever: ...
    def wrap(self, retriever: Runnable[Any, list[Document]]) -> Runnable[Any, list[Document]]:
        """Returns a retriever that reranks what `retriever` finds.

        Unlike `retriever | reranker`, it passes the query to the reranker. A `scorer` needs that, and trimming uses it.

        Args:
            retriever: Any runnable from a query to documents, or a `history_aware` retriever.

        ```python
        from langchain_unlost import HeadTailReranker


        def shortest_first(query, texts):
            return [-len(text) for text in texts]


        reranked = HeadTailReranker(scorer=shortest_first).wrap(retriever)
        print(reranked.invoke("When does the shop open?")[0].page_content)
        ```

        ```output
        The shop opens at 9.
        ```
        """
        if not isinstance(retriever, Runnable):
            raise ConfigurationError(
                f"wrap() got a {type(retriever).__name__}. Pass a retriever, such as vector_store.as_retriever()."
            )
        if takes_history(retriever):
            return retriever | self  # Chains give a BaseRetriever the question without its history.
        return RerankedRetriever(retriever=retriever, reranker=self)

    def explain(self, documents: Sequence[Document], query: str | None = None) -> Placement:
        """Returns an `unlost.Placement` that says what would become of each document, and why. Print it to see a table.

        Args:
            documents: The retrieved documents, in the retriever's order.
            query: The question. A `scorer` needs it, and trimming uses it.

        ```python
        from langchain_core.documents import Document

        from langchain_unlost import HeadTailReranker

        texts = ["Refunds take 14 days.", "Parcels travel by sea.", "Refunds take 14 days."]
        placement = HeadTailReranker().explain([Document(text) for text in texts])
        for passage in placement.passages:
            print(passage.original_rank, passage.fate, passage.text)
        ```

        ```output
        1 kept Refunds take 14 days.
        2 kept Parcels travel by sea.
        3 dropped Refunds take 14 days.
        ```
        """
        _, placement = self._arrange(documents, query, {})
        return placement

    def invoke(self, input: Sequence[Document], config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return self._call_with_config(self._rerank, input, config, query=kwargs.get("query"))

    async def ainvoke(
        self, input: Sequence[Document], config: RunnableConfig | None = None, **kwargs: Any
    ) -> list[Document]:
        return await self._acall_with_config(self._arerank, input, config, query=kwargs.get("query"))

    def compress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        return self.invoke(documents, {"callbacks": callbacks}, query=query)

    async def acompress_documents(
        self, documents: Sequence[Document], query: str, callbacks: Callbacks | None = None
    ) -> list[Document]:
        return await self.ainvoke(documents, {"callbacks": callbacks}, query=query)

    # Handlers and event streams get the placement as a custom event. Tracers record only runs, so they get a child run.
    def _rerank(
        self,
        documents: Sequence[Document],
        run_manager: CallbackManagerForChainRun,
        config: RunnableConfig,
        **kwargs: Any,
    ) -> list[Document]:
        results, placement = self._arrange(documents, kwargs["query"], config)
        child = run_manager.get_child()
        child.add_metadata(_run_ids(config))
        child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        child.on_chain_start(None, {}, name=EVENT).on_chain_end(placement.to_dict())
        return results

    async def _arerank(
        self,
        documents: Sequence[Document],
        run_manager: AsyncCallbackManagerForChainRun,
        config: RunnableConfig,
        **kwargs: Any,
    ) -> list[Document]:
        results, placement = await offload(self._arrange, documents, kwargs["query"], config)
        child = run_manager.get_child()
        child.add_metadata(_run_ids(config))
        await child.on_custom_event(EVENT, placement, run_id=run_manager.run_id)
        child_run = await child.on_chain_start(None, {}, name=EVENT)
        await child_run.on_chain_end(placement.to_dict())
        return results

    def _arrange(
        self, given: Sequence[Document], query: str | None, config: RunnableConfig
    ) -> tuple[list[Document], Placement]:
        documents = _checked_documents(given)
        searches: Sequence[int | None] = [None] * len(documents)
        if isinstance(given, FoundDocuments):
            query = given.question
            searches = [given.search_of(document) for document in documents]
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
        history_tokens = config.get("configurable", {}).get(HISTORY_TOKENS)
        placement = arrange(self, passages, query, how_to_pass_query=_HOW_TO_PASS_QUERY, history_tokens=history_tokens)
        results = [
            _ranked_copy(documents[row.original_rank - 1], row.original_rank, row.text) for row in placement.kept
        ]
        return results, placement

    def _render(self, document: Document, rank: int, text: str) -> str:
        """Returns a document as `document_prompt` writes it, with `text` in place of its own text."""
        prompt = self.document_prompt
        if callable(prompt):
            return prompt(_ranked_copy(document, rank, text))
        if not isinstance(prompt, BasePromptTemplate):
            return text
        values = {**document.metadata, RANK_KEY: rank, "page_content": text}
        if missing := [name for name in prompt.input_variables if name not in values]:
            raise ConfigurationError(
                f"document_prompt uses {missing}, which document {rank} lacks. Add that metadata, or change the prompt."
            )
        return str(prompt.format(**{name: values[name] for name in prompt.input_variables}))


class RerankedRetriever(BaseRetriever):
    """The retriever that `HeadTailReranker.wrap` returns."""

    retriever: Runnable[str, list[Document]]
    reranker: HeadTailReranker

    @property
    def config_specs(self) -> list[ConfigurableFieldSpec]:
        return self.retriever.config_specs

    # BaseRetriever passes on only a config's callbacks. The inner retriever may need the rest, for a tenant's filter.
    def invoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return super().invoke(input, config, calls_config=ensure_config(config), **kwargs)

    async def ainvoke(self, input: str, config: RunnableConfig | None = None, **kwargs: Any) -> list[Document]:
        return await super().ainvoke(input, config, calls_config=ensure_config(config), **kwargs)

    def _get_relevant_documents(
        self, query: str, *, run_manager: CallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        config = patch_config(kwargs.pop("calls_config", None), callbacks=run_manager.get_child())
        documents = self.retriever.invoke(query, config, **kwargs)
        return self.reranker.invoke(documents, config, query=query)

    async def _aget_relevant_documents(
        self, query: str, *, run_manager: AsyncCallbackManagerForRetrieverRun, **kwargs: Any
    ) -> list[Document]:
        config = patch_config(kwargs.pop("calls_config", None), callbacks=run_manager.get_child())
        documents = await self.retriever.ainvoke(query, config, **kwargs)
        return await self.reranker.ainvoke(documents, config, query=query)


def text_in_prompt(reranker: HeadTailReranker, document: Document) -> str:
    """Returns one of the reranker's results as its `document_prompt` writes it."""
    return reranker._render(document, document.metadata[RANK_KEY], document.page_content)


def _checked_documents(given: Any) -> list[Document]:
    if not isinstance(given, Iterable) or isinstance(given, str | dict | Document):
        raise _not_documents(given)
    documents = list(given)
    for item in documents:
        if not isinstance(item, Document):
            raise _not_documents(item)
    return documents


def _not_documents(given: object) -> ConfigurationError:
    return ConfigurationError(
        f"HeadTailReranker takes a list of Documents, but got a {type(given).__name__}. Put it straight after "
        "the retriever, and keep any score in a document's metadata."
    )


def _ranked_copy(document: Document, rank: int, text: str) -> Document:
    return document.model_copy(update={"page_content": text, "metadata": {**document.metadata, RANK_KEY: rank}})


def _run_ids(config: RunnableConfig) -> dict[str, str]:
    """A placement holds the passages' text, so an operator must be able to find one user's placements in the traces."""
    named = config.get("configurable") or {}
    return {key: str(named[key]) for key in ("thread_id", "session_id", "user_id") if named.get(key) is not None}
