import asyncio
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    after_model,
    wrap_model_call,
)
from langchain.agents.structured_output import ToolStrategy
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from pydantic import BaseModel

import unlost
from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware, summarizer_from
from langchain_unlost.convert import from_core
from tests.langchain_unlost.fakes import (
    REPLY,
    SHARDS,
    WAYS,
    RecordingModel,
    calling,
    chatter,
    every_way,
    fare,
    fill,
    in_turn,
    restated_once,
    said,
    summarization,
    sync_and_async,
    text,
    thread,
    waiting_for_the_loop,
)

either = pytest.mark.parametrize("saved", [True, False], ids=["checkpointer", "none"])
TOOL_TURN = ["Fare?", "", "120 euros", REPLY]


def agent_for(model, memory, *others, saved=True, tools=(fare,), **options):
    middleware = [MemoryMiddleware(memory), *others]
    return create_agent(model, tools, middleware=middleware, checkpointer=InMemorySaver() if saved else None, **options)


def ask(question):
    return {"messages": [{"role": "user", "content": question}]}


@every_way
@either
def test_every_message_is_stored_once_and_shown_later(run, saved, memory, chat):
    model = RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    agent = agent_for(model, memory, saved=saved)
    for question in ("Fare?", "Fare?"):
        run(agent, ask(question), thread())
    assert said(chat, branches=True) == [*TOOL_TURN, "Fare?", REPLY]
    assert list(map(text, model.sent[-1])) == [*TOOL_TURN, "Fare?"]


def test_the_state_stays_clean_and_the_whole_request_fits(memory, chat):
    model = RecordingModel()
    chat.blocks["human"] = "Allergic to peanuts."
    agent = agent_for(model, memory, system_prompt="Be brief. " * 20)
    for number in range(15):
        output = agent.invoke(ask(chatter(number)), thread())
    assert max(model.sizes) <= 600 and "earlier_messages" in model.shown and "peanuts" in model.shown
    assert output == agent.get_state(thread()).values == {"messages": list(map(from_core, chat.history()))}
    assert said(chat)[::2] == [chatter(number) for number in range(15)]


def test_an_app_that_resends_its_own_history(memory, chat):
    agent, history = agent_for(RecordingModel(), memory, saved=False), []
    for question in ("One", "Two", "Three"):
        history += [("user", question)]
        history += [("assistant", agent.invoke({"messages": history}, thread())["messages"][-1].content)]
    assert said(chat, branches=True) == ["One", REPLY, "Two", REPLY, "Three", REPLY]


def test_a_restart_that_loses_the_checkpoints_keeps_the_conversation(memory, chat):
    model = RecordingModel()
    for question in ("One", "Two"):
        agent = agent_for(model, memory)
        agent.invoke(ask(question), thread())
    agent.invoke(ask("Three"), thread())
    assert list(map(text, model.sent[-1])) == ["One", REPLY, "Two", REPLY, "Three"] == said(chat)[:-1]


@pytest.mark.parametrize(("saved", "again"), [(True, None), (True, ask("Fare?")), (False, ask("Fare?"))])
def test_a_failed_run_and_its_retry_store_nothing_twice(saved, again, memory, chat):
    fill(chat, 1)
    model = RecordingModel(script=in_turn(RuntimeError("down"), calling("fare", city="Oslo")))
    agent = agent_for(model, memory, saved=saved)
    with pytest.raises(RuntimeError):
        agent.invoke(ask("Fare?"), thread())
    agent.invoke(again, thread())
    assert said(chat, branches=True)[2:] == TOOL_TURN and list(map(text, model.sent[-1]))[2:] == TOOL_TURN[:3]


@either
@pytest.mark.parametrize("order", [1, -1])
def test_replies_that_other_middleware_discards_or_redacts_are_not_stored(saved, order, memory, chat):
    @wrap_model_call
    def second_opinion(request, handler):
        handler(request)
        return handler(request)

    @after_model
    def redact(state, runtime):
        return {"messages": [AIMessage("[redacted]", id=state["messages"][-1].id)]}

    middleware = [MemoryMiddleware(memory), second_opinion, redact][::order]
    agent = create_agent(RecordingModel(), middleware=middleware, checkpointer=InMemorySaver() if saved else None)
    agent.invoke(ask("One"), thread())
    assert said(chat, branches=True) == ["One", "[redacted]"]


def test_an_interrupt_and_an_edited_call(memory, chat):
    model = RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    agent = agent_for(model, memory, HumanInTheLoopMiddleware({"fare": True}))
    assert "__interrupt__" in agent.invoke(ask("Fare?"), thread())
    edit = {"type": "edit", "edited_action": {"name": "fare", "args": {"city": "Bergen"}}}
    state = agent.invoke(Command(resume={"decisions": [edit]}), thread())
    assert list(map(from_core, chat.history(branches=True))) == state["messages"]
    assert "Bergen" in str(model.sent[-1]) and [message.type for message in model.sent[-1]] == ["human", "ai", "tool"]


def test_time_travel_makes_branches(memory, chat):
    model = RecordingModel(script=in_turn("A1", calling("fare", city="Oslo"), "A2", "A2 again", "A3", "A4"))
    agent = agent_for(model, memory)
    agent.invoke(ask("One"), thread())
    first = agent.get_state(thread()).config
    agent.invoke(ask("Two"), thread())
    second = agent.get_state(thread()).config
    mid_turn = next(state for state in agent.get_state_history(thread()) if state.next == ("model",))
    agent.invoke(None, mid_turn.config)
    assert said(chat) == ["One", "A1", "Two", "", "120 euros", "A2 again"] and "A2" not in model.shown
    agent.invoke(ask("Other"), first)
    assert said(chat) == ["One", "A1", "Other", "A3"] and "Two" not in model.shown
    agent.invoke(ask("Back"), second)
    assert said(chat) == ["One", "A1", "Two", "", "120 euros", "A2", "Back", "A4"]
    assert len(said(chat, branches=True)) == 11


def test_an_edited_question_replaces_the_old_one(memory, chat):
    model = RecordingModel()
    agent = agent_for(model, memory)
    question = agent.invoke(ask("One"), thread())["messages"][0]
    agent.update_state(thread(), {"messages": [HumanMessage("Uno", id=question.id)]})
    agent.invoke(ask("Two"), thread())
    assert said(chat) == ["Uno", REPLY, "Two", REPLY] and "One" in said(chat, branches=True)


def test_a_state_that_is_summarized_loses_and_doubles_nothing(memory, chat):
    summarizing = summarization(RecordingModel(), above=60, keep=3)
    agent = agent_for(RecordingModel(), memory, summarizing)
    for number in range(6):
        state = agent.invoke(ask(chatter(number)), thread())
    assert len(state["messages"]) < 8 and said(chat, branches=True)[::2] == [chatter(number) for number in range(6)]


@either
def test_a_run_that_ends_on_a_tool_message_is_stored_whole(saved, memory, chat):
    class Trip(BaseModel):
        country: str

    model = RecordingModel(script=in_turn(calling("Trip", country="Norway")))
    fill(chat, 20)
    state = agent_for(model, memory, saved=saved, response_format=ToolStrategy(Trip)).invoke(ask("Go"), thread())
    assert list(map(from_core, chat.history()[40:])) == state["messages"] and model.sizes[0] <= 600


def test_runs_that_share_a_conversation_do_not_undo_each_other(memory, chat):
    both = threading.Barrier(2, timeout=60)

    @tool
    def wait(name: str):
        """Waits for the other run."""
        both.wait()
        return f"{name} waited"

    def script(messages):
        last = text(messages[-1])
        return f"{last[-8]} done" if messages[-1].type == "tool" else calling("wait", name=last[-1])

    agent = agent_for(RecordingModel(script=script), memory, saved=False, tools=[wait])
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda name: agent.invoke(ask(name), thread()), "AB"))
    assert sorted(filter(None, said(chat))) == ["A", "A done", "A waited", "B", "B done", "B waited"]


@either
async def test_a_cancelled_run_keeps_its_question_and_the_next_prompt_is_valid(saved, memory, chat):
    stalled = asyncio.Event()

    @tool
    async def stall():
        """Never returns."""
        stalled.set()
        await asyncio.Event().wait()

    model = RecordingModel(script=in_turn(calling("stall")))
    agent = agent_for(model, memory, saved=saved, tools=[stall])
    task = asyncio.create_task(agent.ainvoke(ask("One"), thread()))
    await stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    await agent.ainvoke(ask("Two"), thread())
    assert list(filter(None, said(chat))) == ["One", "Two", REPLY]
    assert [message.type for message in model.sent[-1]] in (["human"], ["human", "ai", "tool", "ai", "human"])


@either
def test_a_stream_dropped_halfway(saved, memory, chat):
    agent = agent_for(RecordingModel(), memory, saved=saved)
    stream = agent.stream(ask("One"), thread(), stream_mode="messages")
    next(stream)
    stream.close()
    agent.invoke(ask("Two"), thread())
    assert [words for words in said(chat, branches=True) if words != REPLY] == ["One", "Two"]


@sync_and_async
@pytest.mark.parametrize("order", [1, -1, 0])
def test_an_overflow_is_shrunk_and_retried(run, order, memory, chat):
    fill(chat, 8)
    model, middleware = RecordingModel(window=300), [MemoryMiddleware(memory), ConsolidationMiddleware("recap")]
    run(create_agent(model, middleware=middleware[::order] if order else middleware[:1]), ask("How many?"), thread())
    assert (len(model.rejected), len(model.sent), said(chat)[16:]) == (1, 1, ["How many?", REPLY])


@sync_and_async
@pytest.mark.parametrize("order", [1, -1])
def test_consolidation_sees_memorys_prompt_in_either_order(run, order, memory, chat):
    model = RecordingModel()
    agent = create_agent(model, middleware=[MemoryMiddleware(memory), ConsolidationMiddleware("recap")][::order])
    for shard in SHARDS:
        run(agent, ask(shard), thread())
    assert restated_once(model.sent[-1]) and said(chat)[::2] == SHARDS


@pytest.mark.skipif(sys.version_info < (3, 11), reason="async agents emit no model events on Python 3.10")
def test_the_summarizers_tokens_stay_out_of_streams_and_the_explanation_is_in_them():
    model, writer = RecordingModel(), RecordingModel(script=lambda _: "SECRET summary")
    memory = unlost.Memory(max_tokens=600, summarizer=summarizer_from(writer))
    agent = agent_for(model, memory)
    for name in "ab":
        fill(memory.conversation(name), 14)
    assert "".join(chunk.content for chunk, _ in agent.stream(ask("Hi"), thread("a"), stream_mode="messages")) == REPLY
    assert "SECRET" in model.shown
    events = WAYS["events"](agent, ask("Hi"), thread("b"))
    assert "".join(e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream") == REPLY
    [context] = [event["data"] for event in events if event["event"] == "on_custom_event"]
    assert "SECRET" in model.shown and model.sizes[-1] <= context.tokens <= 600


async def test_a_summarizer_does_not_block_the_loop():
    summarizer, passed = waiting_for_the_loop("They counted stones.")
    memory, model = unlost.Memory(max_tokens=600, summarizer=summarizer), RecordingModel()
    fill(memory.conversation("t"), 14)
    await agent_for(model, memory).ainvoke(ask("How many?"), thread())
    assert passed and "They counted stones." in model.shown


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("how", ["appended", "edited", "replaced"])
def test_what_another_middleware_adds_is_sent_and_not_stored(order, how, memory, chat):
    @wrap_model_call
    def inject(request, handler):
        *earlier, last = request.messages
        longer = f"PASSAGES\n\n{last.text}"
        changed = {
            "appended": [last, HumanMessage("PASSAGES")],
            "edited": [last.model_copy(update={"content": longer})],
            "replaced": [HumanMessage(longer)],
        }
        return handler(request.override(messages=[*earlier, *changed[how]]))

    chat.blocks["human"] = "Ada"
    model = RecordingModel()
    agent = create_agent(model, middleware=[MemoryMiddleware(memory), inject][::order], checkpointer=InMemorySaver())
    for question in ("One", "Two"):
        agent.invoke(ask(question), thread())
        assert [model.shown.count(said) for said in ("PASSAGES", "Ada", question)] == [1, 1, 1]
    assert said(chat) == ["One", REPLY, "Two", REPLY]


@sync_and_async
def test_bad_input_names_the_fix(run, memory, chat):
    with pytest.raises(unlost.ConfigurationError, match="thread_id"):
        run(agent_for(RecordingModel(), memory, saved=False), ask("One"), {})
    with pytest.raises(unlost.BudgetError, match="system"):
        run(agent_for(RecordingModel(), memory, system_prompt="Be brief. " * 400), ask("One"), thread())
    with pytest.raises(unlost.ConfigurationError, match="Pass the Memory itself"):
        MemoryMiddleware(chat)


@settings(max_examples=6)
@example([("edit", 0), ("travel", 1)])
@given(st.lists(st.tuples(st.sampled_from(["ask", "ask", "fail", "travel", "edit"]), st.integers(0, 9)), max_size=8))
def test_the_tape_follows_the_state_through_any_edits(steps):
    replies, memory = [], unlost.Memory()
    agent = agent_for(RecordingModel(script=lambda sent: in_turn(*replies)(sent)), memory, tools=())
    visited = []
    for number, (step, pick) in enumerate([*[("ask", 0)] * 4, *steps]):
        if step == "fail":
            replies.append(RuntimeError("down"))
            with pytest.raises(RuntimeError):
                agent.invoke(ask(f"Q{number}"), thread())
            replies.clear()
        elif step == "edit":
            questions = [message for message in agent.get_state(thread()).values["messages"] if message.type == "human"]
            edited = HumanMessage(f"Edit{number}", id=questions[pick % len(questions)].id)
            agent.update_state(thread(), {"messages": [edited]})
        state = agent.invoke(ask(f"Q{number}"), visited[pick % len(visited)] if step == "travel" else thread())
        visited.append(agent.get_state(thread()).config)
        assert said(memory.conversation("t")) == [words for words, _ in groupby(map(text, state["messages"]))]
