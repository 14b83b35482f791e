"""Memory follows the graph that it runs in."""

from dataclasses import dataclass

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import dynamic_prompt
from langchain_core.documents import Document
from langchain_core.messages import RemoveMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES

import unlost
from langchain_unlost import HeadTailReranker, MemoryMiddleware, with_memory
from tests.langchain_unlost.fakes import REPLY, RecordingModel, calling, fill, in_turn, said, sync_and_async, thread


def ask(question):
    return {"messages": [("user", question)]}


def agent(model, memory, saver):
    return create_agent(model, middleware=[MemoryMiddleware(memory)], checkpointer=saver)


def graph(model, memory, saver):
    remembering = with_memory(model, memory)

    def answer(state):
        return {"messages": [remembering.invoke(state["messages"])]}

    return StateGraph(MessagesState).add_node(answer).add_edge(START, "answer").compile(checkpointer=saver)


@pytest.mark.parametrize("host", [agent, graph])
@pytest.mark.parametrize("how", ["the first turn", "a later turn", "all", "the thread", "an edit"])
def test_what_the_graph_has_removed_is_neither_sent_nor_recalled(host, how, memory, chat):
    fill(chat, 25)  # Not from the graph, so it stays, and recall is at work.
    model, saver, config = RecordingModel(), InMemorySaver(), thread()
    app = host(model, memory, saver)
    for question in ["Hello."] * (how == "a later turn") + ["My card is 4111.", "Nice weather."]:
        state = app.invoke(ask(question), config)["messages"]
    if how == "the thread":
        saver.delete_thread("t")
    elif how == "an edit":
        config = list(app.get_state_history(config))[-1].config
    else:
        ids = [REMOVE_ALL_MESSAGES] if how == "all" else [message.id for message in state[-4:-2]]
        app.update_state(config, {"messages": [RemoveMessage(id=one) for one in ids]})
    state = app.invoke(ask("What is my card?"), config)["messages"]
    assert "4111" not in model.shown
    assert said(chat)[50:] == [message.text for message in state]
    assert "My card is 4111." in said(chat, branches=True)


def test_a_restart_that_empties_an_in_memory_checkpointer_removes_nothing(memory):
    model = RecordingModel()
    for question in ("My card is 4111.", "What is my card?"):
        agent(model, memory, InMemorySaver()).invoke(ask(question), thread())
    assert "4111" in model.shown


@sync_and_async
@pytest.mark.parametrize("own_thread", [False, True])
def test_a_subagent_has_a_conversation_of_its_own(run, own_thread, memory, chat):
    inner = RecordingModel(script=lambda sent: "FINDING")
    subagent = create_agent(inner, middleware=[MemoryMiddleware(memory)])

    def research(task: str):
        """Delegates."""
        return subagent.invoke(ask(task), thread("notebook") if own_thread else None)["messages"][-1].text

    outer = RecordingModel(script=in_turn(calling("research", task="FIRST"), calling("research", task="SECOND")))
    run(create_agent(outer, [research], middleware=[MemoryMiddleware(memory)]), ask("Which plan has SSO?"), thread())
    assert "SSO" not in inner.shown
    assert ("FIRST" in inner.shown) == own_thread
    assert said(chat) == ["Which plan has SSO?", "", "FINDING", "", "FINDING", REPLY]
    memory.forget(conversation="t")
    assert memory.conversations() == ["notebook"] * own_thread


@dataclass
class Signed:
    user_id: str
    thread_id: str | None = None


@sync_and_async
def test_the_user_and_the_conversation_may_come_from_the_context(run, memory):
    model = RecordingModel(script=in_turn(calling("archival_memory_insert", content="Likes tea.")))
    app = create_agent(model, middleware=[MemoryMiddleware(memory, tools=False)], context_schema=Signed)
    run(app.bind(context=Signed("ada", "c1")), ask("Hi"), {})
    assert memory.conversations("ada") == ["c1"]
    with pytest.raises(unlost.ConfigurationError, match="another user"):
        run(app.bind(context=Signed("bob")), ask("Hi"), thread("c1"))


def test_a_guests_thread_belongs_to_the_first_user_in_a_context(memory, chat):
    fill(chat, 1)
    app = create_agent(RecordingModel(), middleware=[MemoryMiddleware(memory)], context_schema=Signed)
    app.invoke(ask("Hi"), thread(), context=Signed("ada"))
    with pytest.raises(unlost.ConfigurationError, match="another user"):
        app.invoke(ask("Hi"), thread(), context=Signed("bob"))
    assert (chat.user, len(said(chat))) == ("ada", 4)


def test_a_function_may_choose_the_conversation_for_the_middleware_and_its_tools(opened):
    memory = opened()

    def choose(config, context):
        return memory.conversation(f"{context.user_id}/{config['configurable']['topic']}", user=context.user_id)

    model = RecordingModel(script=in_turn(calling("core_memory_append", label="human", content="Likes tea.")))
    middleware = MemoryMiddleware(memory, tools=True, conversation=choose)
    app = create_agent(model, middleware=[middleware], context_schema=Signed)
    app.invoke(ask("Hi"), {"configurable": {"topic": "tea"}}, context=Signed("ada"))
    assert memory.conversation("ada/tea").blocks["human"] == "Likes tea."
    with pytest.raises(unlost.ConfigurationError, match="Pass a function"):
        MemoryMiddleware(memory, conversation="c1")


@sync_and_async
@pytest.mark.parametrize("order", [1, -1])
def test_a_dynamic_prompt_fits_and_memorys_instructions_stay_in_either_order(run, order, opened):
    @dynamic_prompt
    def with_passages(request):
        return "A passage about plans and prices. " * 50

    memory, model = opened(max_tokens=700, system="Never quote prices."), RecordingModel(script=lambda _: "word " * 80)
    app = create_agent(model, middleware=[MemoryMiddleware(memory), with_passages][::order])
    for number in range(8):
        run(app, ask(f"Question {number}?"), thread())
        assert [model.shown.count(one) for one in ("Never quote prices.", "plans and prices")] == [1, 50]
    assert max(model.sizes) <= 700
    assert "Question 6?" in model.shown


def test_a_retriever_tools_passages_are_not_cut_again(opened):
    budget = unlost.Budget(2200, reply=200)
    found = [Document(f"PASSAGE{n} " + " ".join(f"p{n}w{i}" for i in range(15))) for n in range(40)]
    kept = [document.page_content for document in HeadTailReranker(budget=budget).invoke(found)]

    def retrieve(query: str):
        """Retrieves."""
        return "\n\n".join(f"Source: handbook\n{passage}" for passage in kept)

    memory, model = opened(budget=budget), RecordingModel(script=in_turn(calling("retrieve", query="q")))
    fill(memory.conversation("t"), 40)
    create_agent(model, [retrieve], middleware=[MemoryMiddleware(memory)]).invoke(ask("Which?"), thread())
    assert all(passage in model.shown for passage in kept)
    assert max(model.sizes) <= budget.max_tokens


@pytest.mark.parametrize("shared", [False, True])
def test_what_the_model_saved_in_a_deleted_threads_blocks_is_not_sent(opened, shared):
    memory, saver = opened(), InMemorySaver()
    chat = memory.conversation("c", user="ada")
    chat.blocks.define("human", "A customer.", shared=shared)
    saving = [calling("core_memory_append", label=label, content="Likes quokkas.") for label in ("human", "pets")]
    model = RecordingModel(script=in_turn(*saving))
    app = create_agent(model, middleware=[MemoryMiddleware(memory, tools=True)], checkpointer=saver)
    config = {"configurable": {"thread_id": "c", "user_id": "ada"}}
    for question in ("Hi", "Thanks."):
        app.invoke(ask(question), config)
    chat.blocks.append("human", "Pays by card.")
    assert len(chat.blocks) == 2
    saver.delete_thread("c")
    app.invoke(ask("Hi"), config)
    kept = ["A customer.", *["Likes quokkas."] * shared, "Pays by card."]
    assert dict(chat.blocks) == {"human": "\n".join(kept)} and ("quokkas" in model.shown) == shared


@sync_and_async
def test_a_user_in_the_config_is_known_at_every_step(opened, run):
    memory = opened()
    model = RecordingModel(script=in_turn(calling("core_memory_append", label="human", content="Likes tea.")))
    app = create_agent(model, middleware=[MemoryMiddleware(memory, tools=True)], checkpointer=InMemorySaver())
    for question in ("Hi", "Thanks."):
        output = run(app, ask(question), {"configurable": {"thread_id": "c", "user_id": "ada"}})
    with pytest.raises(unlost.ConfigurationError, match="names none"):
        run(app, ask("Who am I?"), {"configurable": {"thread_id": "c"}})
    assert list(output) == ["messages"] and memory.conversation("c").blocks["human"] == "Likes tea."
