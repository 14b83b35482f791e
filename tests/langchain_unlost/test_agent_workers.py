"""Nodes that LangGraph's `Send` starts."""

import sys

import pytest
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Send

from langchain_unlost import MemoryMiddleware, with_memory
from tests.langchain_unlost.fakes import (
    REPLY,
    WAYS,
    RecordingModel,
    calling,
    in_turn,
    said,
    sync_and_async,
    text,
    thread,
)

TASKS = ["Price the ferry.", "Price the train.", "Price the bus."]


def ask(question):
    return {"messages": [("user", question)]}


def worker(kind, model, memory):
    if kind == "a model":
        return lambda state, config: {"messages": [with_memory(model, memory).invoke(state["messages"], config)]}
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)])
    return agent if kind == "an agent" else lambda state: agent.invoke(state)


def sending(node, tasks, saver=None):
    graph = StateGraph(MessagesState).add_node("worker", node)
    graph.add_conditional_edges(START, lambda state: [Send("worker", one) for one in tasks(state)])
    return graph.compile(checkpointer=saver)


@sync_and_async
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None], ids=["checkpointer", "none"])
@pytest.mark.parametrize("kind", ["an agent", "a function that calls an agent", "a model"])
def test_each_worker_has_a_conversation_of_its_own(run, saver, kind, memory, chat):
    if run is WAYS["ainvoke"] and sys.version_info < (3, 11):
        pytest.skip("LangGraph's config does not follow async code on Python 3.10")
    chat.add({"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi."})
    model = RecordingModel()
    run(sending(worker(kind, model, memory), lambda _: map(ask, TASKS), saver=saver()), ask("Cheapest?"), thread())
    assert sorted(list(map(text, sent)) for sent in model.sent) == sorted([one] for one in TASKS)
    assert said(chat, branches=True) == ["Hello.", "Hi."]
    memory.forget(conversation="t")
    assert memory.conversations() == []


@pytest.mark.parametrize("kind", ["an agent", "a model"])
def test_a_node_that_is_sent_the_users_question_goes_on_with_the_conversation(kind, memory, chat):
    model = RecordingModel()
    graph = sending(worker(kind, model, memory), lambda state: [state], saver=InMemorySaver())
    for question in ("My card is 4111.", "Which card?"):
        graph.invoke(ask(question), thread())
    assert said(chat) == ["My card is 4111.", REPLY, "Which card?", REPLY]


def test_a_workers_memory_tools_write_to_its_own_conversation(opened):
    memory = opened()
    model = RecordingModel(script=in_turn(calling("core_memory_append", label="human", content="Likes boats.")))
    agent = create_agent(model, middleware=[MemoryMiddleware(memory, tools=True)])
    graph = sending(agent, lambda _: [ask(TASKS[0])])
    graph.invoke({"messages": []}, thread())
    assert "Likes boats." in text(model.sent[-1][0]) + text(model.sent[-1][1])
    assert "Likes boats." not in repr(dict(memory.conversation("t").blocks))


def test_a_task_of_the_functional_api_is_no_worker(memory, chat):
    answer = task(lambda question: with_memory(RecordingModel(), memory).invoke(question), name="answer")

    @entrypoint()
    def app(question):
        return answer(question).result()

    app.invoke("Hello.", thread())
    assert said(chat) == ["Hello.", REPLY]
