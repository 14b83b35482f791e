"""A graph's state keeps what memory has erased or refused, and none of that reaches the model or the tape."""

import pytest

pytest.importorskip("langchain.agents.middleware")

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

import unlost
from langchain_unlost import MemoryMiddleware, with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel
from tests.unlost.data.stock import rows

SECRET = "Diagnosis ZQX-4471."


def by(user):
    return {"configurable": {"thread_id": "c", "user_id": user}}


def agent(memory, model, *outer):
    return create_agent(model, middleware=[*outer, MemoryMiddleware(memory)], checkpointer=InMemorySaver())


def graph_with_template(memory, model):
    chain = with_memory(PROMPT | model, memory)

    def node(state, config):
        *history, question = state["messages"]
        return {"messages": [chain.invoke({"input": question.content, "history": history}, config)]}

    return StateGraph(MessagesState).add_node(node).add_edge(START, "node").compile(checkpointer=InMemorySaver())


def say(app, user, *messages):
    app.invoke({"messages": list(messages)}, by(user))


@pytest.mark.parametrize(
    ("build", "refused"),
    [
        (agent, [("system", SECRET), ("user", "Hi")]),
        (agent, [("user", SECRET), ("assistant", SECRET), ("user", "Hi")]),
        (graph_with_template, [("user", SECRET)]),
    ],
)
def test_a_refused_runs_input_stays_out_of_the_owners_conversation(opened, build, refused):
    memory, model = opened(), RecordingModel()
    app = build(memory, model)
    say(app, "ada", "Hello")
    for stranger in ("bob", None):
        with pytest.raises(unlost.ConfigurationError, match="user"):
            say(app, stranger, *refused)
    say(app, "ada", "Next")
    assert "ZQX" not in model.shown + rows(memory) and len(memory.conversation("c").history()) == 4


def test_a_run_that_forgot_its_user_can_be_repeated(opened):
    model = RecordingModel()
    app, question = agent(opened(), model), HumanMessage("Book flight 4242.", id="from-the-page")
    say(app, "ada", "Hello")
    with pytest.raises(unlost.ConfigurationError, match="names none"):
        say(app, None, question)
    say(app, "ada", question)
    assert model.shown.endswith("Book flight 4242.")


def test_an_erased_threads_system_message_stays_erased_until_it_is_sent_anew(opened):
    memory, model = opened(), RecordingModel()
    app = agent(memory, model)
    say(app, "ada", ("system", SECRET), "What do I have?")
    memory.forget(user="ada")
    say(app, "bob", "Hello")
    assert model.shown == "Hello" and "ZQX" not in rows(memory)
    say(app, "bob", ("system", SECRET), "And now?")
    assert model.shown.endswith(f"{SECRET}\nAnd now?")


def test_another_middlewares_edit_does_not_show_an_erased_message(opened):
    @wrap_model_call
    def label(request, handler):
        labelled = [one.model_copy(update={"content": f"> {one.content}"}) for one in request.messages]
        return handler(request.override(messages=labelled))

    memory, model = opened(), RecordingModel()
    app = agent(memory, model, label)
    say(app, "ada", SECRET)
    memory.forget(conversation="c", message=memory.conversation("c").messages()[0].handle)
    say(app, "ada", "Next")
    assert "ZQX" not in model.shown + rows(memory) and "> Next" in model.shown


@pytest.mark.parametrize("question", ["Old question", "New question"])
def test_an_id_that_is_used_again_loses_no_question(opened, question):
    memory, model = opened(), RecordingModel()
    chain = with_memory(model, memory)
    chain.invoke([HumanMessage("Old question", id="1")], by("ada"))
    memory.forget(conversation="c")
    chain.invoke([HumanMessage(question, id="1")], by("ada"))
    assert model.shown == question


def test_an_erased_question_is_not_asked_again_by_regenerating(opened):
    memory, model = opened(), RecordingModel(script=lambda sent: "Noted.")
    chain, said = with_memory(model, memory), [("user", "Hi"), ("assistant", "Noted."), ("user", SECRET)]
    chain.invoke(said, by("ada"))
    memory.forget(conversation="c")
    chain.invoke(said, by("ada"))
    assert model.shown == "[forgotten]"


@pytest.mark.parametrize("place", ["system message", "before the history", "around the question"])
def test_a_forgotten_turns_passages_go_wherever_they_stood(opened, place):
    memory, model = opened(), RecordingModel()
    history = ("placeholder", "{history}")
    templates = {
        "before the history": [("human", "{context}"), ("ai", "OK"), history, ("human", "{input}")],
        "around the question": [history, ("human", "{context}\n\nQuestion: {input}")],
    }
    for question, passage in (("What do I have?", SECRET), ("When do you open?", "At nine.")):
        if place in templates:
            chain = with_memory(ChatPromptTemplate(templates[place]) | model, memory)
            chain.invoke({"input": question, "context": passage}, by("ada"))
        else:
            with_memory(model, memory).invoke([("system", passage), ("user", question)], by("ada"))
    assert "ZQX" in rows(memory)
    asked = next(one for one in memory.conversation("c").messages() if one.message["role"] == "user")
    memory.forget(conversation="c", message=asked.handle)
    assert "ZQX" not in rows(memory) and "At nine." in rows(memory)
