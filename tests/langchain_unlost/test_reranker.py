import copy
import importlib
import threading

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import BaseDocumentCompressor, Document
from langchain_core.prompts import PromptTemplate
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

from langchain_unlost import HeadTailReranker
from tests.unlost.placement.scorers import loop_bound_scorers, mentions
from unlost import ConfigurationError

TOPICS = ["alpha apples", "bravo bridges", "charlie cellos", "delta deserts"]
PLACED = [TOPICS[index] for index in (0, 2, 3, 1)]


class Retriever(BaseRetriever):
    k: int = 4

    def _get_relevant_documents(self, query, *, run_manager, k=None):
        return [Document(text, id=text[0], metadata={"source": "s"}) for text in TOPICS[: k or self.k]]

    async def _aget_relevant_documents(self, query, *, run_manager, k=None):
        return self._get_relevant_documents(query, run_manager=None, k=k)


def classic(name):
    for package in ("langchain_classic", "langchain"):
        try:
            return importlib.import_module(f"{package}.{name}")
        except ImportError:
            continue
    return pytest.skip("needs langchain-classic or langchain 0.3")


def texts(documents):
    return [document.page_content for document in documents]


async def test_in_a_pipe():
    chain = Retriever() | HeadTailReranker()
    results = [chain.invoke("q"), *chain.batch(["q", "r"]), *chain.stream("q"), await chain.ainvoke("q")]
    results += [chunk async for chunk in chain.astream("q")]
    assert [texts(result) for result in results] == [PLACED] * 6


async def test_as_a_compressor():
    reranker = HeadTailReranker(scorer=mentions, max_gap=0.5)
    assert isinstance(reranker, BaseDocumentCompressor)
    retriever = classic("retrievers").ContextualCompressionRetriever(
        base_compressor=reranker, base_retriever=Retriever()
    )
    assert texts(retriever.invoke("cellos")) == texts(await retriever.ainvoke("cellos")) == ["charlie cellos"]


async def test_a_scorer_in_a_pipe_names_the_way_that_works():
    reranker = HeadTailReranker(scorer=mentions, max_gap=0.5)
    with pytest.raises(ConfigurationError, match=r"reranker\.wrap\(retriever\)"):
        (Retriever() | reranker).invoke("cellos")
    wrapped = reranker.wrap(Retriever())
    assert texts(wrapped.invoke("cellos")) == texts(await wrapped.ainvoke("cellos")) == ["charlie cellos"]


def test_wrapped_in_a_retrieval_chain():
    wrapped = HeadTailReranker(scorer=mentions, max_gap=0).wrap(Retriever())
    chain = classic("chains").create_retrieval_chain(wrapped, RunnableLambda(lambda inputs: texts(inputs["context"])))
    assert chain.invoke({"input": "bravo"})["answer"] == ["bravo bridges"]


async def test_the_loop_runs_while_a_scorer_works_and_an_async_scorer_stays_on_it():
    for scorer in loop_bound_scorers():
        assert texts(await HeadTailReranker(scorer=scorer).wrap(Retriever()).ainvoke("delta"))[0] == "delta deserts"


def test_results_are_copies_that_record_the_original_rank():
    documents = [Document("Cats purr. Dogs bark loudly at night.", id="d", metadata={"source": "pets.md"})]
    before = copy.deepcopy(documents)
    (result,) = HeadTailReranker(max_tokens=15, tokenizer=len).invoke(documents)
    assert result == Document("Cats purr. …", id="d", metadata={"source": "pets.md", "original_rank": 1})
    assert documents == before
    assert [d.metadata["original_rank"] for d in (Retriever() | HeadTailReranker()).invoke("q")] == [1, 3, 4, 2]


def test_scores_come_from_the_named_metadata():
    pairs = zip(TOPICS, (0.2, 0.9, 0.5), strict=False)
    documents = [Document(text, metadata={"relevance_score": score, "d": score}) for text, score in pairs]
    assert texts(HeadTailReranker().invoke(documents)) == [TOPICS[1], TOPICS[0], TOPICS[2]]
    assert texts(HeadTailReranker(score_key="d", scores="distance").invoke(documents)) == TOPICS[:3]


@pytest.mark.parametrize(
    "prompt",
    [
        "From {source}: {page_content}",
        PromptTemplate.from_template("From {source}: {page_content}"),
        lambda document: f"From {document.metadata['source']}: {document.page_content}",
    ],
)
def test_metadata_that_is_sent_is_counted(prompt):
    documents = [Document(text, metadata={"source": "s", "unsent": "x" * 99}) for text in ("a {b}", "ccccc")]
    for limit, kept in ((28, 2), (27, 1)):
        assert len(HeadTailReranker(max_tokens=limit, tokenizer=len, document_prompt=prompt).invoke(documents)) == kept


async def test_the_explanation_reaches_handlers_tracers_and_event_streams():
    heard = []

    class Listener(BaseCallbackHandler):
        def on_custom_event(self, name, data, **kwargs):
            heard.append((name, data))

    reranker, tracer = HeadTailReranker(max_tokens=30, tokenizer=len), RunCollectorCallbackHandler()
    chain, expected = Retriever() | reranker, reranker.explain(Retriever().invoke("q"))
    chain.invoke("q", {"callbacks": [Listener(), tracer]})
    await chain.ainvoke("q", {"callbacks": [Listener(), tracer]})
    events = chain.astream_events("q", version="v2")
    heard += [(event["name"], event["data"]) async for event in events if event["event"] == "on_custom_event"]
    assert heard == [("unlost.placement", expected)] * 3
    traced = [run.child_runs[1].child_runs[0] for run in tracer.traced_runs]
    assert [(run.name, run.outputs) for run in traced] == [("unlost.placement", expected.to_dict())] * 2
    reranker.invoke(Retriever().invoke("q"), {"callbacks": [tracer]}, query="My card is 4111.")
    assert "4111" not in str(tracer.traced_runs[-1].child_runs[0].inputs)


async def test_a_placement_is_traced_with_its_conversation_and_user():
    chain, tracer, whose = (
        Retriever() | HeadTailReranker(),
        RunCollectorCallbackHandler(),
        {"thread_id": "t", "user_id": "ada"},
    )
    chain.invoke("q", {"callbacks": [tracer], "configurable": whose})
    events = chain.astream_events("q", {"configurable": whose}, version="v2")
    [sent] = [event["metadata"] async for event in events if event["event"] == "on_custom_event"]
    for metadata in (sent, tracer.traced_runs[0].child_runs[1].child_runs[0].metadata):
        assert whose.items() <= metadata.items()


def test_options_can_be_configured_for_each_call():
    chain = Retriever() | HeadTailReranker().configurable_fields(order=ConfigurableField("order"))
    assert texts(chain.invoke("q", {"configurable": {"order": "best-last"}})) == TOPICS[::-1]


def test_one_reranker_serves_threads_at_once():
    together = threading.Barrier(4)

    def meets_the_others(query, passages):
        together.wait(60)
        return mentions(query, passages)

    results = HeadTailReranker(scorer=meets_the_others, max_gap=0).wrap(Retriever()).batch(TOPICS)
    assert [texts(result) for result in results] == [[topic] for topic in TOPICS]


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: HeadTailReranker(max_tokens=-1), "HeadTailReranker: max_tokens"),
        (lambda: HeadTailReranker(top_n=1), "no setting named 'top_n'"),
        (lambda: HeadTailReranker(document_prompt="{source}"), "add {page_content}"),
        (lambda: HeadTailReranker(document_prompt=3), "pass a template"),
        (lambda: HeadTailReranker(document_prompt="{page} {page_content}").invoke([Document("a")]), "1 lacks"),
        (lambda: HeadTailReranker().invoke("a question"), "got a str"),
        (lambda: HeadTailReranker().invoke([(Document("a"), 0.5)]), "got a tuple"),
        (lambda: HeadTailReranker().wrap(object()), "as_retriever"),
    ],
)
def test_bad_input(attempt, message):
    with pytest.raises(ConfigurationError, match=message):
        attempt()


if importlib.util.find_spec("langchain_tests"):
    from langchain_tests.integration_tests import RetrieversIntegrationTests

    class TestWrappedRetriever(RetrieversIntegrationTests):
        @property
        def retriever_constructor(self):
            return lambda **params: HeadTailReranker().wrap(Retriever(**params))

        @property
        def retriever_constructor_params(self):
            return {"k": 2}

        @property
        def retriever_query_example(self):
            return "q"


async def test_wrap_hands_the_whole_config_to_the_retriever():
    inner = Retriever().configurable_fields(k=ConfigurableField(id="k"))
    wrapped, config = HeadTailReranker().wrap(inner), {"configurable": {"k": 1}}
    results = [
        wrapped.invoke("q", config),
        await wrapped.ainvoke("q", config),
        wrapped.with_config(config).invoke("q"),
        (RunnableLambda(str) | wrapped).invoke("q", config),
        HeadTailReranker().wrap(wrapped).invoke("q", config),
        *wrapped.stream("q", config),
    ]
    assert [len(found) for found in results] == [1] * 6
    each_its_own = [config, {"configurable": {"k": 3}}]
    assert [len(found) for found in wrapped.batch(["q", "q"], each_its_own)] == [1, 3]
    assert [len(found) for found in await wrapped.abatch(["q", "q"], each_its_own)] == [1, 3]
    assert wrapped.config_specs == inner.config_specs


def test_sources_and_offsets_come_from_the_metadata():
    def chunk(text, source, start):
        return Document(text, metadata={"source": source, "start_index": start, "closeness": 1 - start / 100})

    documents = [
        chunk("then bake", "a", 10),
        chunk("then bake", "b", 10),
        chunk("then bake", "a", 50),
        chunk("first mix", "a", 0),
    ]
    placed = HeadTailReranker(score_key="closeness", scores="ignore").invoke(documents)
    assert [document.metadata["original_rank"] for document in placed] == [4, 1, 2]
