"""What is particular to LangChain's `retriever=`. tests/contract has the rest."""

import pytest
from langchain_core.documents import Document
from langchain_core.messages import HumanMessage
from langchain_core.output_parsers import JsonOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import ConfigurableField, RunnableLambda, RunnablePassthrough

import unlost
from langchain_unlost import HeadTailReranker, history_aware, with_callbacks, with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel, calling, fare, in_turn, text, thread
from tests.langchain_unlost.test_retriever import Retriever, texts
from tests.pottery import ASKED, PASSAGES


@pytest.fixture
def memory(opened):
    return opened(max_tokens=4000)


@pytest.fixture
def agent(memory):
    if not hasattr(pytest.importorskip("langchain.agents.middleware.types"), "ExtendedModelResponse"):
        pytest.skip("this langchain cannot return sources")
    from langchain.agents import create_agent
    from langgraph.checkpoint.memory import InMemorySaver

    from langchain_unlost import MemoryMiddleware

    def build(model, retriever, *outer):
        middleware = [*outer, MemoryMiddleware(memory, retriever=retriever)]
        return create_agent(model, [fare], middleware=middleware, checkpointer=InMemorySaver())

    return build


def test_the_steps_of_a_tool_loop_share_one_search_and_no_checkpoint_holds_it(agent):
    retriever, model = Retriever(), RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    app = agent(model, retriever)
    assert texts(app.invoke({"messages": [("user", ASKED)]}, thread())["sources"]) == PASSAGES[:2]
    assert retriever.asked == [ASKED]
    assert text(model.sent[0][0]) == text(model.sent[1][0]) != ASKED
    assert PASSAGES[0] not in repr([state.values for state in app.get_state_history(thread())])


def test_the_retriever_gets_the_question_as_other_middleware_has_left_it(agent):
    from langchain.agents.middleware import wrap_model_call

    @wrap_model_call
    def redacting(request, handler):
        hidden = [one.model_copy(update={"content": one.text.replace("4111", "CARD")}) for one in request.messages]
        return handler(request.override(messages=hidden))

    retriever = Retriever()
    agent(RecordingModel(), retriever, redacting).invoke({"messages": [("user", "Is 4111 accepted?")]}, thread())
    assert retriever.asked == ["Is CARD accepted?"]


async def test_an_agents_retriever_gets_the_runs_config(agent):
    retriever = Retriever().configurable_fields(tenant=ConfigurableField("tenant"))
    result = await agent(RecordingModel(), retriever).ainvoke({"messages": [("user", ASKED)]}, thread(tenant="acme"))
    assert {document.metadata["tenant"] for document in result["sources"]} == {"acme"}


def test_the_apps_reranker_selects_and_writes_the_passages_and_memory_places_them(memory):
    found = [Document(f"Fact {n}.", metadata={"source": f"{n}.md", "relevance_score": 9 - n}) for n in range(1, 6)]
    reranker = HeadTailReranker(max_gap=2, document_prompt="{source}: {page_content}")
    model = RecordingModel()
    for retriever in (
        reranker.wrap(RunnableLambda(lambda _: found)),
        history_aware(RunnableLambda(lambda _: found)) | reranker,
    ):
        result = with_memory(model, memory, retriever=retriever).invoke(ASKED, thread())
        assert texts(result["sources"]) == ["Fact 1.", "Fact 2.", "Fact 3."]
        assert "[3] 3.md: Fact 3.\n\n[2] 2.md: Fact 2.\n\n[1] 1.md: Fact 1." in text(model.sent[-1][-1])


def test_a_chains_own_dict_is_the_answer_whole_or_streamed(memory):
    model = RecordingModel(script=lambda sent: '{"answer": "It is very hot.", "sources": [1]}')
    chain = with_memory(PROMPT | model | JsonOutputParser(), memory, retriever=Retriever())
    [streamed] = (chain | (lambda whole: whole)).stream({"input": ASKED}, thread())
    for result in (streamed, chain.invoke({"input": ASKED}, thread("other"))):
        assert result["answer"] == {"answer": "It is very hot.", "sources": [1]}
        assert texts(result["sources"]) == PASSAGES[:2]


@pytest.mark.parametrize(
    "template",
    [
        RunnablePassthrough.assign(history=lambda given: given["history"][-2:]) | PROMPT,
        RunnablePassthrough.assign(history=lambda given: []) | PROMPT,
        ChatPromptTemplate([("system", "So far: {history}"), ("human", "{input}")]),
    ],
    ids=["trimmed", "emptied", "as text"],
)
def test_the_passages_stand_by_the_question_whatever_the_chain_does_to_the_history(template, memory, caplog):
    model = RecordingModel()
    chain = with_memory(template | with_callbacks(model), memory, retriever=Retriever())
    for question in ("When do weaving classes start?", "Is there parking?", ASKED):
        result = chain.invoke({"input": question}, thread())
        assert model.shown.count("<retrieved_passages>") == bool(result["sources"])
    assert texts(result["sources"])[0] == PASSAGES[0]
    assert text(model.sent[-1][-1]).endswith(f"[1] {PASSAGES[0]}\n</retrieved_passages>\n\n{ASKED}")
    assert "retriever's passages" not in caplog.text


@pytest.mark.parametrize(
    "template",
    [ChatPromptTemplate([("human", "{input}")]), RunnableLambda(lambda given: [*given["history"], given["input"]])],
    ids=["no placeholder", "no template"],
)
def test_a_chain_with_no_place_for_passages_is_told_so_and_lists_no_sources(template, memory, caplog):
    model = RecordingModel()
    assert (
        with_memory(template | model, memory, retriever=Retriever()).invoke({"input": ASKED}, thread())["sources"] == []
    )
    assert list(map(text, model.sent[-1])) == [ASKED]
    assert "No model was sent the retriever's passages" in caplog.text


def test_in_a_group_the_search_follows_the_askers_own_turns(memory):
    retriever = Retriever()
    chain = with_memory(RecordingModel(), memory, retriever=retriever)
    for name, said in [("ines", ASKED), ("tomek", "When do weaving classes start?"), ("ines", "Make that shorter.")]:
        result = chain.invoke([HumanMessage(said, name=name)], thread())
    assert texts(result["sources"])[0] == PASSAGES[0]


def test_what_is_no_retriever_is_refused(memory):
    with pytest.raises(unlost.ConfigurationError, match="as_retriever"):
        with_memory(RecordingModel(), memory, retriever=["a list"])
