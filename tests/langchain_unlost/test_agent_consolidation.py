import pytest
from langchain.agents import create_agent
from langchain_core.messages import HumanMessage
from langgraph.checkpoint.memory import InMemorySaver

from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware, summarizer_from, with_memory
from tests.langchain_unlost.fakes import (
    REPLY,
    SHARDS,
    RecordingModel,
    calling,
    chatter,
    earlier_turns,
    every_way,
    fare,
    in_turn,
    restated_once,
    summarization,
    sync_and_async,
    text,
    thread,
)
from unlost import Budget, BudgetError, ConfigurationError, Memory, TokenCounter

LONG = [*(m for n in range(30) for m in (("human", chatter(n)), ("ai", REPLY))), ("human", "How many?")]


def trip():
    return {"messages": [*earlier_turns(), HumanMessage(SHARDS[2])]}


@every_way
def test_it_restates_once_and_keeps_the_state_clean(run):
    model = RecordingModel()
    middleware = [ConsolidationMiddleware("snowball")]
    agent = create_agent(model, system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver())
    for shard in SHARDS:
        run(agent, {"messages": [HumanMessage(shard)]}, thread())
    state = agent.get_state(thread()).values
    assert restated_once(model.sent[-1]) and text(model.sent[-1][0]) == "Be brief."
    assert list(state) == ["messages"] and [message.content for message in state["messages"][::2]] == SHARDS


@pytest.mark.parametrize("strategy", ["recap", "restart"])
def test_a_running_tool_loop_stays_intact(strategy):
    model = RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    state = create_agent(model, [fare], middleware=[ConsolidationMiddleware(strategy)]).invoke(trip())
    assert model.sent[1][-2:] == state["messages"][-3:-1] and restated_once(model.sent[1][:-2])


def test_the_system_prompt_and_tools_share_the_budget():
    model, middleware = RecordingModel(), [ConsolidationMiddleware("recap", budget=Budget(900, reply=100))]
    create_agent(model, [fare], system_prompt="Be brief. " * 30, middleware=middleware).invoke({"messages": LONG})
    assert 500 < model.sizes[0] <= 800 and text(model.sent[0][0]) == "Be brief. " * 30
    with pytest.raises(BudgetError, match="system"):
        create_agent(model, system_prompt="Be brief. " * 400, middleware=middleware).invoke(trip())


@sync_and_async
def test_an_overflow_is_shrunk_and_retried(run):
    model = RecordingModel(window=600)
    state = run(create_agent(model, middleware=[ConsolidationMiddleware("recap")]), {"messages": LONG}, {})
    assert (len(model.rejected), len(model.sent), len(state["messages"])) == (1, 1, len(LONG) + 1)


def test_the_rewriters_tokens_stay_out_of_the_message_stream():
    model, rewriter = RecordingModel(), summarizer_from(RecordingModel(script=lambda _: "SECRET trip to Norway, 900"))
    agent = create_agent(model, middleware=[ConsolidationMiddleware("rewrite", rewriter=rewriter)])
    assert "".join(chunk.content for chunk, _ in agent.stream(trip(), stream_mode="messages")) == REPLY
    assert "SECRET" in model.shown


def test_langchains_own_summary_is_not_restated_as_the_users_words():
    writer = RecordingModel(script=lambda _: "They spoke of GARDENS.")
    model, summarizing = RecordingModel(), summarization(writer, above=50, keep=5)
    agent = create_agent(model, middleware=[summarizing, ConsolidationMiddleware("recap")])
    agent.invoke({"messages": [*LONG[:-1], *trip()["messages"]]})
    assert model.shown.count("GARDENS") == 1 and restated_once(model.sent[0])


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("share", [0.05, 0.3])
def test_the_recap_has_the_share_that_memorys_budget_gives_it(share, order):
    model = RecordingModel()
    with Memory(budget=Budget(4000, reply=0, recap=share)) as memory:
        agent = create_agent(model, middleware=[MemoryMiddleware(memory), ConsolidationMiddleware("recap")][::order])
        agent.invoke({"messages": [("human", "Stones. " * 800), ("ai", REPLY), ("human", "Well?")]}, thread())
    assert 4000 * share - 40 < TokenCounter().text(text(model.sent[0][-1])) < 4000 * share + 10


def test_with_memory_around_an_agent_names_the_middleware(memory):
    with pytest.raises(ConfigurationError, match="MemoryMiddleware"):
        with_memory(create_agent(RecordingModel()), memory, input_key="messages")
