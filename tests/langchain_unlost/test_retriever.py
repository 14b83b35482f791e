import pickle

import pytest
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.retrievers import BaseRetriever
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough
from pydantic import Field

import unlost
from langchain_unlost import HeadTailReranker, history_aware, with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel
from tests.pottery import ANSWER, ASKED, PASSAGES, search

HISTORY = [HumanMessage(ASKED), AIMessage(ANSWER)]
FOLLOW_UP = {"input": "Is it electric?", "history": HISTORY}


class Retriever(BaseRetriever):
    tenant: str = "nobody"
    asked: list = Field(default_factory=list)

    def _get_relevant_documents(self, query, *, run_manager):
        self.asked.append(query)
        return [Document(text, metadata={"tenant": self.tenant, "relevance_score": s}) for text, s in search(query)]


def texts(documents):
    return [document.page_content for document in documents]


@pytest.mark.parametrize(
    "given",
    [
        {"input": "Make that shorter.", "history": HISTORY},
        {"question": HumanMessage("Make that shorter."), "chat_history": [("human", ASKED), ("ai", ANSWER)]},
        {"messages": [*HISTORY, HumanMessage([{"type": "text", "text": "Make that shorter."}]), AIMessage("So")]},
        [{"role": "user", "content": ASKED}, {"role": "assistant", "content": ANSWER}, "Make that shorter."],
    ],
)
async def test_follows_the_subject_in_any_usual_input(given):
    following = history_aware(Retriever())
    assert texts(following.invoke(given)) == texts(await following.ainvoke(given)) == [*PASSAGES[:3], PASSAGES[5]]


def test_a_first_turn_is_the_retrievers_own_result():
    retriever = Retriever()
    found = history_aware(retriever).invoke({"input": ASKED})
    assert retriever.asked == [ASKED] and found == retriever.invoke(ASKED)
    assert type(pickle.loads(pickle.dumps(found))) is list


COMPOSITIONS = [
    lambda retriever, reranker: history_aware(retriever) | reranker,
    lambda retriever, reranker: history_aware(retriever | reranker),
    lambda retriever, reranker: history_aware(reranker.wrap(retriever)),
    lambda retriever, reranker: reranker.wrap(history_aware(retriever)),
    lambda retriever, reranker: reranker.wrap(history_aware(retriever).with_config(tags=["a"])),
]


@pytest.mark.parametrize("compose", COMPOSITIONS)
async def test_every_search_gets_the_config_and_the_scorer_gets_the_completed_question_once(compose):
    judged = []
    reranker = HeadTailReranker(scorer=lambda query, found: judged.append(query) or [0] * len(found))
    chain = compose(Retriever().configurable_fields(tenant=ConfigurableField(id="tenant")), reranker)
    config = {"configurable": {"tenant": "acme"}}
    results = [
        chain.invoke(FOLLOW_UP, config),
        await chain.ainvoke(FOLLOW_UP, config),
        *chain.stream(FOLLOW_UP, config),
    ]
    assert [{document.metadata["tenant"] for document in found} for found in results] == [{"acme"}] * 3
    assert judged == [f"{ASKED} Is it electric?"] * 3
    assert not isinstance(chain, BaseRetriever) and [spec.id for spec in chain.config_specs] == ["tenant"]


def test_the_higher_scores_of_a_longer_query_do_not_undo_the_fusion():
    given = {"input": "Where do weaving classes meet?", "history": HISTORY}
    following = history_aware(Retriever(), k=4)
    placed = (following | HeadTailReranker(order="best-first", max_gap=1)).invoke(given)
    assert texts(placed)[:2] == texts(following.invoke(given))[:2] == [PASSAGES[4], PASSAGES[3]]


def test_searches_hold_what_was_said_and_nothing_that_memory_added():
    retriever, model = Retriever(), RecordingModel(script=lambda messages: ANSWER)
    chain = RunnablePassthrough.assign(context=history_aware(retriever)) | PROMPT | model
    with unlost.Memory(max_tokens=700) as memory:
        chat = memory.conversation("c")
        chat.blocks["human"] = "Name: Ada."
        for said in ["My car is electric.", *(f"Is pot {number} dry by now?" for number in range(60))]:
            chat.add({"role": "user", "content": said}, {"role": "assistant", "content": "I see."})
        for turn in (ASKED, "Is it electric?"):
            retriever.asked.clear()
            with_memory(chain, memory).invoke({"input": turn}, {"configurable": {"thread_id": "c"}})
    assert "<recalled_messages>" in model.shown and "<earlier_messages>" in model.shown
    longest = max(retriever.asked, key=len)
    assert longest.startswith(f"Is it electric? {ASKED}") and longest.endswith(ANSWER) and "<" not in longest


async def test_a_model_as_the_rewriter_stays_out_of_the_stream():
    retriever = Retriever()
    following = history_aware(retriever, RecordingModel(script=lambda messages: "Is the kiln electric?"))
    events = [event["event"] async for event in following.astream_events(FOLLOW_UP, version="v2")]
    assert sorted(retriever.asked) == ["Is it electric?", "Is the kiln electric?"]
    assert "on_retriever_end" in events and "on_chat_model_stream" not in events


@pytest.mark.parametrize(
    ("given", "fix"), [(ASKED, "no itemgetter"), ({"input": ASKED, "past": HISTORY}, "history_key='past'")]
)
def test_a_history_that_cannot_arrive_is_reported_once(given, fix, caplog):
    assert [texts(found) for found in history_aware(Retriever()).batch([given] * 2, {"max_concurrency": 1})] == [
        PASSAGES[:2]
    ] * 2
    assert caplog.text.count(fix) == 1


@pytest.mark.parametrize(
    ("attempt", "fix"),
    [
        (lambda: history_aware(search), "as_retriever"),
        (lambda: history_aware(Retriever()).invoke({"q": ASKED}), "input_key="),
        (lambda: history_aware(Retriever()).invoke({"input": ASKED, "history": "Human: Hi"}), "return_messages"),
        (lambda: history_aware(Retriever() | RunnableLambda(str)).invoke(FOLLOW_UP), "formatting after it"),
    ],
)
def test_a_mistake_names_its_fix(attempt, fix):
    with pytest.raises(unlost.ConfigurationError, match=fix):
        attempt()
