import copy
import pickle

import pytest
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import MockLLM
from llama_index.core.query_engine import RetrieverQueryEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import Document, ImageNode, MetadataMode, NodeWithScore, TextNode

from llama_index_unlost import HeadTailPostprocessor
from tests.unlost.placement.scorers import loop_bound_scorers, mentions
from unlost import ConfigurationError, PositionProfile

TOPICS = ["alpha apples", "bravo bridges", "charlie cellos", "delta deserts"]
PLACED = [TOPICS[index] for index in (0, 2, 3, 1)]


def found(scores=(None,) * 4, **fields):
    return [NodeWithScore(node=TextNode(text=t, **fields), score=s) for t, s in zip(TOPICS, scores, strict=True)]


class Retriever(BaseRetriever):
    def _retrieve(self, query_bundle):
        return found()


def texts(nodes):
    return [node.get_content() for node in nodes]


@pytest.mark.parametrize(
    "scores", [(None,) * 4, (1, 1, 1, 1), (-1, -2, -3, -4), (0.1, 0.2, 0.3, 0.4), (0.9, float("nan"), None, 0.1)]
)
def test_the_retrievers_best_comes_first_whatever_its_scores(scores):
    assert texts(HeadTailPostprocessor().postprocess_nodes(found(scores))) == PLACED


async def test_engines_send_the_order_and_not_the_rank():
    parts = {"llm": MockLLM(), "node_postprocessors": [HeadTailPostprocessor()]}  # MockLLM echoes its prompt.
    querying = RetrieverQueryEngine.from_args(Retriever(), **parts)
    responses = [querying.query("q"), await querying.aquery("q")]
    for kind in (ContextChatEngine, CondensePlusContextChatEngine):
        responses.append(kind.from_defaults(Retriever(), **parts).chat("q"))
        responses.append(await kind.from_defaults(Retriever(), **parts).achat("q"))
    for response in responses:
        assert "\n\n".join(PLACED) in str(response) and "original_rank" not in str(response)
        assert [node.metadata["original_rank"] for node in response.source_nodes] == [1, 3, 4, 2]


@pytest.mark.parametrize("kind", [TextNode, Document])
def test_a_trimmed_copy_keeps_its_source_and_the_input_is_untouched(kind):
    node = kind(text="Cats purr. Dogs bark. Fish swim about.", id_="n", metadata={"file": "pets.md"})
    nodes = [NodeWithScore(node=node, score=0.5)]
    before = copy.deepcopy(nodes)
    (result,) = HeadTailPostprocessor(max_tokens=33, tokenizer=len).postprocess_nodes(nodes, query_str="dogs")
    assert (result.node_id, result.score, result.metadata) == ("n", 0.5, {"file": "pets.md", "original_rank": 1})
    for mode in (MetadataMode.LLM, MetadataMode.EMBED):
        assert result.node.get_content(mode) == "file: pets.md\n\n… Dogs bark. …"
    assert nodes == before


def test_only_the_metadata_that_is_sent_counts():
    nodes = found(metadata={"a": "b", "hidden": "x" * 99}, excluded_llm_metadata_keys=["hidden"])
    both = len("a: b\n\nalpha apples\n\na: b\n\nbravo bridges")
    assert len(HeadTailPostprocessor(max_tokens=both, tokenizer=len).postprocess_nodes(nodes)) == 2
    assert len(HeadTailPostprocessor(max_tokens=both - 1, tokenizer=len).postprocess_nodes(nodes)) == 1


def test_images_are_priced_as_images_and_are_not_duplicates():
    nodes = [NodeWithScore(node=ImageNode(text="A chart.", image=letter * 99_999)) for letter in "ABC"]
    results = HeadTailPostprocessor(max_tokens=2000).postprocess_nodes(nodes)
    assert [result.node.image[0] for result in results] == ["A", "B"]


def test_a_scorer_gives_the_results_its_scores_and_needs_the_query():
    postprocessor, nodes = HeadTailPostprocessor(scorer=mentions, max_gap=0.5), found((9, 8, 7, 6))
    (result,) = postprocessor.postprocess_nodes(nodes, query_str="cellos")
    assert (result.text, result.score, nodes[2].score) == ("charlie cellos", 1, 7)
    with pytest.raises(ConfigurationError, match="query_str="):
        postprocessor.postprocess_nodes(nodes)


async def test_the_loop_runs_while_a_scorer_works_and_an_async_scorer_stays_on_it():
    for scorer in loop_bound_scorers():
        postprocessors = [HeadTailPostprocessor(scorer=scorer)]
        engine = RetrieverQueryEngine.from_args(Retriever(), llm=MockLLM(), node_postprocessors=postprocessors)
        assert (await engine.aquery("delta")).source_nodes[0].text == "delta deserts"


async def test_an_async_scorer_works_when_an_engine_calls_from_the_loop_without_awaiting():
    async def scorer(query, passages):
        return mentions(query, passages)

    assert HeadTailPostprocessor(scorer=scorer).postprocess_nodes(found(), query_str="delta")[0].text == "delta deserts"


async def test_the_explanation_reaches_callbacks_and_instrumentation(monkeypatch):
    heard, debug = [], LlamaDebugHandler(print_trace_on_end=False)

    class Listener(BaseEventHandler):
        def handle(self, event, **kwargs):
            if event.class_name() == "unlost.placement":
                assert event.span_id and event.model_dump_json()
                heard.append(event.placement)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Listener()])
    postprocessor = HeadTailPostprocessor(max_tokens=30, tokenizer=len)
    engine = RetrieverQueryEngine.from_args(
        Retriever(), llm=MockLLM(), node_postprocessors=[postprocessor], callback_manager=CallbackManager([debug])
    )
    engine.query("q")
    await engine.aquery("q")
    ends = [end.payload["unlost.placement"] for _, end in debug.get_event_pairs(CBEventType.RERANKING)]
    assert heard == ends == [postprocessor.explain(found(), "q")] * 2


def test_it_survives_the_frameworks_copying_and_serialization():
    profile = PositionProfile(model="m", passages=2, positions=(1, 2), correct=(1, 9), questions=9, p_value=0.01)
    original = HeadTailPostprocessor(max_tokens=100, profile=profile)
    copies = (
        HeadTailPostprocessor.from_json(original.to_json()),
        copy.deepcopy(original),
        pickle.loads(pickle.dumps(original)),
    )
    for again in (*copies, original):
        assert texts(again.postprocess_nodes(found())) == TOPICS[::-1]


def test_bad_input():
    with pytest.raises(ConfigurationError, match="HeadTailPostprocessor: there is no setting named 'top_n'"):
        HeadTailPostprocessor(top_n=1)
    with pytest.raises(ConfigurationError, match="got a TextNode"):
        HeadTailPostprocessor().postprocess_nodes([TextNode(text="a")])


def test_a_hit_outranks_its_neighbours_and_another_documents_copy_stays():
    from llama_index.core.node_parser import TokenTextSplitter
    from llama_index.core.schema import Document

    splitter = TokenTextSplitter(chunk_size=60, chunk_overlap=0, tokenizer=str.split)
    text = " ".join(f"Step {number} is here." for number in range(60))
    ours, theirs = (splitter.get_nodes_from_documents([Document(id_=name, text=text)]) for name in "ab")
    found = [NodeWithScore(node=node, score=0.9 if node is ours[2] else None) for node in ours]
    found.insert(0, NodeWithScore(node=theirs[2], score=0.5))
    placed = HeadTailPostprocessor(max_tokens=180, tokenizer=str.split).postprocess_nodes(found)
    assert [one.node_id for one in placed] == [node.node_id for node in (ours[1], ours[2], theirs[2])]
