import pytest
from llama_index.core import VectorStoreIndex
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage, CompletionResponse
from llama_index.core.memory import ChatMemoryBuffer, Memory
from llama_index.core.postprocessor import SimilarityPostprocessor
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, QueryBundle, TextNode

import unlost
from llama_index_unlost import HeadTailPostprocessor, TieredMemory, as_chat_engine, history_aware
from tests.llama_index_unlost.fakes import ScriptedLLM
from tests.pottery import ANSWER, ASKED, PASSAGES, search

HISTORY = [ChatMessage(ASKED), ChatMessage(ANSWER, role="assistant")]


class Retriever(BaseRetriever):
    def __init__(self):
        super().__init__()
        self.asked = []

    def _retrieve(self, query_bundle):
        self.asked.append(query_bundle)
        return [NodeWithScore(node=TextNode(text=text), score=score) for text, score in search(query_bundle.query_str)]


def texts(nodes):
    return [found.text for found in nodes]


@pytest.fixture
def ours():
    with unlost.Memory(max_tokens=2000) as memory:
        yield TieredMemory(memory.conversation("c"))


@pytest.fixture(params=["ours", ChatMemoryBuffer, Memory])
def memory(request, ours):
    return ours if request.param == "ours" else request.param.from_defaults()


def test_an_engine_follows_the_subject_and_then_leaves_it(memory):
    retriever = Retriever()
    engine = ContextChatEngine.from_defaults(
        history_aware(retriever, memory), memory=memory, llm=ScriptedLLM(default=ANSWER)
    )
    assert texts(engine.chat(ASKED).source_nodes) == PASSAGES[:2] and len(retriever.asked) == 1
    assert texts(engine.chat("Make that shorter.").source_nodes) == [*PASSAGES[:3], PASSAGES[5]]
    assert texts(engine.chat("When do weaving classes start?").source_nodes) == PASSAGES[3:5]
    engine.reset()
    assert texts(engine.chat("Make that shorter.").source_nodes) == texts(retriever.retrieve("Make that shorter."))


async def test_the_scorer_gets_the_completed_question_through_other_postprocessors(memory):
    judged = []
    placing = HeadTailPostprocessor(scorer=lambda query, found: judged.append(query) or [0] * len(found))
    engine = ContextChatEngine.from_defaults(
        history_aware(Retriever(), memory),
        memory=memory,
        llm=ScriptedLLM(),
        node_postprocessors=[SimilarityPostprocessor(similarity_cutoff=1), placing],
    )
    await memory.aset([*HISTORY])
    reply = await engine.achat("Is it electric?")
    assert judged == [f"{ASKED} Is it electric?"] and PASSAGES[1] in texts(reply.source_nodes)
    assert reply.source_nodes[0].model_dump().keys() == NodeWithScore(node=TextNode()).model_dump().keys()


def test_the_higher_scores_of_a_longer_query_do_not_undo_the_fusion(ours):
    ours.set(HISTORY)
    found = history_aware(Retriever(), ours, k=4).retrieve("Where do weaving classes meet?")
    placed = HeadTailPostprocessor(order="best-first").postprocess_nodes(found)
    assert texts(placed) == texts(found) and texts(found)[:2] == [PASSAGES[4], PASSAGES[3]]


def test_it_only_reads_and_a_given_embedding_goes_with_its_own_query(ours, monkeypatch):
    ours.set([*HISTORY, ChatMessage("Is it electric?")])
    monkeypatch.setattr(TieredMemory, "get", None)
    retriever = Retriever()
    history_aware(retriever, ours).retrieve(QueryBundle("Is it electric?", embedding=[1.0]))
    assert {bundle.query_str: bundle.embedding for bundle in retriever.asked} == {
        "Is it electric?": [1.0],
        f"Is it electric? {ASKED}": None,
        f"Is it electric? {ASKED} {ANSWER}": None,
    }


async def test_an_llm_can_be_the_rewriter(ours):
    ours.set(HISTORY)
    retriever = Retriever()
    await history_aware(retriever, ours, ScriptedLLM(default="Is the kiln electric?")).aretrieve("Is it electric?")
    assert {bundle.query_str for bundle in retriever.asked} == {"Is it electric?", "Is the kiln electric?"}


@pytest.mark.parametrize("turn", ["Is it electric?", "Make that shorter.", "And the van?", "When is weaving?", "Joo."])
def test_all_that_the_plain_search_finds_is_returned_with_its_own_score(ours, turn):
    ours.set(HISTORY)
    found = {(one.text, one.score) for one in history_aware(Retriever(), ours).retrieve(turn)}
    assert set(search(turn)) <= found


@pytest.mark.parametrize("turn", ["When do weaving classes start?", "Weaving?", "Tell me about the garden."])
def test_a_new_subject_gets_just_what_it_finds_alone(ours, turn):
    ours.set(HISTORY)
    assert [(one.text, one.score) for one in history_aware(Retriever(), ours).retrieve(turn)] == search(turn)


@pytest.mark.parametrize("turn", ["Tell me a joke.", "Who won?", "Is it raining?", "Kerro vitsi.", "Thanks!"])
def test_a_turn_off_the_subject_stays_below_the_apps_cutoff(ours, turn):
    ours.set([ChatMessage("When do weaving classes start?"), ChatMessage("In May.", role="assistant")])
    found = history_aware(Retriever(), ours).retrieve(turn)
    assert found and SimilarityPostprocessor(similarity_cutoff=1).postprocess_nodes(found) == []


def test_a_question_that_the_engine_has_condensed_is_left_alone(memory):
    # TieredMemory knows what the user asked. With another memory, the question has to name the subject.
    condensed = "Is the kiln electric?" if isinstance(memory, TieredMemory) else "Is the hot kiln electric?"
    memory.set([*HISTORY])

    class Condensing(ScriptedLLM):
        def complete(self, prompt, **kwargs):
            return CompletionResponse(text=condensed)

    retriever = Retriever()
    engine = CondensePlusContextChatEngine.from_defaults(
        history_aware(retriever, memory), memory=memory, llm=Condensing()
    )
    engine.chat("Is it electric?")
    assert [bundle.query_str for bundle in retriever.asked] == [condensed]


class Keywords(BaseEmbedding):
    def _get_text_embedding(self, text):
        return [0.1, *(float(word in text.lower()) for word in ("kiln", "weaving", "van"))]

    _get_query_embedding = _get_text_embedding

    async def _aget_query_embedding(self, text):
        return self._get_text_embedding(text)


def test_an_index_becomes_an_engine_that_follows_the_subject_in_one_line(memory):
    index = VectorStoreIndex([TextNode(text=text) for text in PASSAGES], embed_model=Keywords())
    engine = as_chat_engine(index, memory, llm=ScriptedLLM(default=ANSWER), similarity_top_k=1)
    (first,) = texts(engine.chat(ASKED).source_nodes)
    assert "kiln" in first
    assert texts(engine.chat("Is it expensive?").source_nodes).count(first) == 1
    assert len(memory.get_all()) == 4
    with pytest.raises(unlost.ConfigurationError, match="Remove chat_mode="):
        as_chat_engine(index, memory, chat_mode="best")
    with pytest.raises(unlost.ConfigurationError, match="Pass a retriever or an index"):
        as_chat_engine(PASSAGES, memory)
    with pytest.raises(unlost.ConfigurationError, match="no use for similarity_top_k"):
        as_chat_engine(Retriever(), memory, similarity_top_k=1)


def test_an_unreadable_memory_costs_a_warning(monkeypatch, caplog):
    monkeypatch.setattr(ChatMemoryBuffer, "get_all", lambda self: 1 / 0)
    assert texts(history_aware(Retriever(), ChatMemoryBuffer.from_defaults()).retrieve(ASKED)) == PASSAGES[:2]
    assert "cannot read the memory" in caplog.text


def test_a_mistake_names_its_fix(ours):
    with pytest.raises(unlost.ConfigurationError, match="as_retriever"):
        history_aware(search, ours)
    with pytest.raises(unlost.ConfigurationError, match=r"TieredMemory\(chat\)"):
        history_aware(Retriever(), ours.chat)


def test_recent_messages_stop_at_a_reset(ours):
    ours.set([ChatMessage("Be brief.", role="system"), *HISTORY])
    assert [message["content"] for message in ours.chat.recent()] == [ASKED, ANSWER]
    assert ours.chat.recent(1) == ours.chat.history()[-1:]
    ours.reset()
    assert ours.chat.recent() == []
    with pytest.raises(unlost.ConfigurationError, match="0 or more"):
        ours.chat.recent(-1)
