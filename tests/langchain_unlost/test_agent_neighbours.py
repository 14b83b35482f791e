"""Memory among other middleware, subagents and graphs that people write."""

from itertools import permutations

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import LLMToolSelectorMiddleware, wrap_model_call
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.prebuilt import ToolNode

import unlost
from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware, with_memory
from tests.langchain_unlost.fakes import (
    REPLY,
    SHARDS,
    RecordingModel,
    calling,
    in_turn,
    said,
    sync_and_async,
    text,
    thread,
)
from tests.replays import replayed


def ask(question):
    return {"messages": [("user", question)]}


def delegating(memory, config=None):
    """A tool that runs a subagent, and that agent's model."""
    model = RecordingModel(script=lambda sent: "FINDING")
    subagent = create_agent(model, middleware=[MemoryMiddleware(memory)])

    def research(task: str):
        """Delegates."""
        return subagent.invoke(ask(task), config)["messages"][-1].text

    return research, model


def handmade(model, memory, tool, saver=None):
    remembering = with_memory(model, memory).bind_tools([tool])

    def answer(state):
        return {"messages": [remembering.invoke([SystemMessage("Be brief."), *state["messages"]])]}

    graph = StateGraph(MessagesState).add_node(answer).add_node("tool_node", ToolNode([tool]))
    graph.add_conditional_edges("answer", lambda state: "tool_node" if state["messages"][-1].tool_calls else END)
    return graph.add_edge(START, "answer").add_edge("tool_node", "answer").compile(checkpointer=saver)


@sync_and_async
def test_a_subagent_that_is_given_its_callers_thread_id_has_its_own_conversation(run, memory, chat):
    research, inner = delegating(memory, thread())
    outer = RecordingModel(script=in_turn(calling("research", task="SUBTASK")))
    run(create_agent(outer, [research], middleware=[MemoryMiddleware(memory)]), ask("Which plan has SSO?"), thread())
    assert inner.shown == "SUBTASK"
    assert said(chat) == ["Which plan has SSO?", "", "FINDING", REPLY]


def test_a_subagent_in_a_handmade_graphs_tool_node_has_its_own_conversation(memory, chat):
    research, inner = delegating(memory)
    outer = RecordingModel(script=in_turn(calling("research", task="SUBTASK")))
    handmade(outer, memory, research).invoke(ask("Which plan has SSO?"), thread())
    assert inner.shown == "SUBTASK"
    assert "SUBTASK" not in said(chat, branches=True)


def test_a_node_that_adds_its_instructions_still_follows_a_deleted_thread(memory):
    model, saver = RecordingModel(), InMemorySaver()
    graph = handmade(model, memory, delegating(memory)[0], saver)
    graph.invoke(ask("My card is 4111."), thread())
    saver.delete_thread("t")
    graph.invoke(ask("Hello."), thread())
    assert model.shown == "Be brief.\nHello."


def test_the_system_messages_of_a_state_hold_for_as_long_as_it_has_them(memory):
    model = RecordingModel()
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)], checkpointer=InMemorySaver())
    for rule in ("Use metres.", "Use French."):
        agent.invoke({"messages": [("system", rule), ("user", "Go on.")]}, thread())
    assert "Use metres." in model.shown
    assert "Use French." in model.shown
    agent.update_state(thread(), {"messages": [RemoveMessage(id=REMOVE_ALL_MESSAGES)]})
    agent.invoke(ask("Hello."), thread())
    assert model.shown == "Hello."


EDITS = {
    "a new question": lambda sent: [*sent[:-1], HumanMessage(f"PASSAGES\n\n{sent[-1].text}")],
    "a copy": lambda sent: [*sent[:-1], sent[-1].model_copy(update={"content": f"PASSAGES\n\n{sent[-1].text}"})],
    "a message before it": lambda sent: [*sent[:-1], HumanMessage("PASSAGES"), sent[-1]],
    "a dict after it": lambda sent: [*sent, {"role": "user", "content": "PASSAGES"}],
    "a redaction": lambda sent: [
        *sent[:-1],
        sent[-1].model_copy(update={"content": sent[-1].text.replace(" euros", " PASSAGES").replace("me.", "us.")}),
    ],
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_what_a_middleware_does_to_the_question_stays_there_and_is_recorded(edit, order, memory):
    @wrap_model_call
    def editing(request, handler):
        return handler(request.override(messages=edit(request.messages)))

    model, middleware = RecordingModel(), [editing, MemoryMiddleware(memory), ConsolidationMiddleware("recap")]
    agent = create_agent(model, middleware=middleware[::order], checkpointer=InMemorySaver())
    for shard in SHARDS:
        agent.invoke(ask(shard), thread())
    current = "\n".join(map(text, model.sent[-1][4:]))
    assert "PASSAGES" in current
    assert current.count(SHARDS[1]) == 1
    sent = [list(map(text, request)) for request in model.sent]
    if edit is EDITS["a redaction"] and order == -1:  # What a middleware further in has rewritten is not stored.
        sent = [request[:-1] for request in sent]
    assert replayed(memory, "t") == sent


@sync_and_async
@pytest.mark.parametrize("order", list(permutations(range(3))))
def test_only_the_tools_that_a_selector_leaves_have_to_fit(run, order, opened):
    tools = [StructuredTool.from_function(lambda: "", name=f"t{n}", description="It helps. " * 50) for n in range(9)]
    selector = LLMToolSelectorMiddleware(
        model=RecordingModel(script=lambda _: calling("ToolSelectionResponse", tools=["t4"]))
    )
    memory, model = opened(max_tokens=700), RecordingModel()
    middleware = [MemoryMiddleware(memory), ConsolidationMiddleware("recap"), selector]
    agent = create_agent(model, tools, middleware=[middleware[index] for index in order])
    for shard in SHARDS:
        run(agent, ask(shard), thread())
    assert max(model.sizes) <= 700 and text(model.sent[-1][-1]).count(SHARDS[1]) == 1
    assert said(memory.conversation("t"))[::2] == list(SHARDS)
    with pytest.raises(unlost.BudgetError, match="tools"):
        run(create_agent(model, tools, middleware=middleware[:2]), ask("And?"), thread())
    assert len(model.sent) == len(SHARDS)


def test_a_step_counts_only_what_is_new():
    counted = []

    def tokenizer(words):
        counted.append(words)
        return words.split()

    def read(page: int):
        """Reads."""
        return f"Page {page}."

    model = RecordingModel(script=in_turn(*(calling("read", page=page) for page in range(6))))
    middleware = ConsolidationMiddleware(budget=unlost.Budget(2000, reply=100, tokenizer=tokenizer))
    create_agent(model, [read], middleware=[middleware]).invoke(ask("Read it all."))
    assert counted.count("Page 0.") == 1


@pytest.mark.parametrize("given", ["all", "the question"])
def test_an_agent_inside_a_graph_follows_removals_if_it_is_given_all_the_messages(given, memory):
    model, saver = RecordingModel(), InMemorySaver()
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)])
    node = agent if given == "all" else lambda state: agent.invoke({"messages": state["messages"][-1:]})
    graph = StateGraph(MessagesState).add_node("agent", node).add_edge(START, "agent").compile(checkpointer=saver)
    for question in ("My card is 4111.", "Nice weather.", "Is it?"):
        graph.invoke(ask(question), thread(), durability="sync")
    assert "4111" in model.shown
    first = graph.get_state(thread()).values["messages"][:2]
    graph.update_state(thread(), {"messages": [RemoveMessage(id=message.id) for message in first]})
    graph.invoke(ask("What is my card?"), thread())
    assert ("4111" in model.shown) == (given != "all")
    assert "Nice weather." in model.shown


def test_a_call_that_a_reviewer_edits_in_a_handmade_graph_is_sent_as_edited(memory):
    def look(place: str):
        """Looks."""
        return "A fjord."

    model = RecordingModel(script=in_turn(calling("look", place="Spain")))
    graph = handmade(model, memory, look, InMemorySaver())
    call = graph.invoke(ask("Look."), thread(), interrupt_before=["tool_node"])["messages"][-1]
    edited = call.model_copy(update={"tool_calls": [{**call.tool_calls[0], "args": {"place": "Norway"}}]})
    graph.update_state(thread(), {"messages": [edited]})
    graph.invoke(None, thread())
    assert model.sent[-1][-2].tool_calls[0]["args"] == {"place": "Norway"}
