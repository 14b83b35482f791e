import asyncio
import itertools
import json
import re

import llama_index.core.agent
import pytest
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool
from llama_index.core.workflow import Context, HumanResponseEvent, InputRequiredEvent, JsonSerializer

import unlost
from llama_index_unlost import ConsolidationCallback, TieredMemory, memory_tools, with_callbacks
from tests.llama_index_unlost.fakes import ScriptedLLM, acts, answers, assert_valid, calls, chatter, said
from unlost import Budget, ConfigurationError

both_ways = pytest.mark.parametrize("wrapped", [True, False], ids=["wrapped", "bare"])


def fare(city: str) -> str:
    """The fare to a city."""
    return f"80 euros to {city}"


def timetable() -> str:
    """Every train."""
    return "\n".join(f"Train {n} leaves from platform {n % 9}." for n in range(600))


def agent_for(chat, llm, wrapped=True, **options):
    tools = [*memory_tools(chat), fare, timetable]
    agent = FunctionAgent(
        llm=with_callbacks(llm) if wrapped else llm, tools=tools, system_prompt="Be brief.", **options
    )
    return agent, TieredMemory(chat, tools=() if wrapped else tools)


def roles(chat):
    return [message["role"] for message in chat.history(branches=True) if message["role"] != "system"]


@both_ways
async def test_an_agent_manages_its_own_memory(wrapped, open_chat):
    chat = open_chat(max_tokens=1600, recall=0, summarizer=lambda prompt: "They spoke of gardens.")
    llm = ScriptedLLM(default="I see.")
    agent, memory = agent_for(chat, llm, wrapped)

    async def turn(question, *script):
        llm.script[:] = script
        return str(await agent.run(question, memory=memory))

    await turn(
        "I am Ada and live in Oslo. No, in Bergen.",
        calls("core_memory_append", label="human", content="Ada lives in Oslo."),
        calls("core_memory_replace", label="human", old_content="Oslo", new_content="Bergen"),
    )
    assert chat.blocks["human"] == "Ada lives in Bergen."
    assert "Ada lives in Bergen." in llm.last
    assert "You manage your own memory" in llm.last

    await turn("The locker code is 4417.")
    start = len(llm.sent)
    for remark in chatter(40):
        await turn(remark)
        if "<earlier_messages>" in llm.last:
            break
    assert "<earlier_messages>" in llm.last
    warned = ["<memory_notice>" in str(sent) for sent in llm.sent[start:]]
    assert warned.count(True) == 1
    assert not warned[-1]

    def read_code(sent):
        return re.search(r"code is (\d+)", sent[-1]["content"])[1]

    assert await turn("What opens my locker?", calls("conversation_search", query="locker code"), read_code) == "4417"

    keys = ["k3f9a", "k77c1", "k0b52", "kd8e4", "treasure"]
    for key, value in [*itertools.pairwise(keys), *((f"k{n}zz", f"k{n}yy") for n in range(30))]:
        chat.archive.add(f"{key} = {value}")
    path = [keys[0]]

    def follow(sent):
        if sent[-1]["role"] == "tool":
            path.append(re.search(rf"{path[-1]} = (\w+)", sent[-1]["content"])[1])
        return calls("archival_memory_search", query=path[-1]) if path[-1].startswith("k") else path[-1]

    assert await turn(f"Follow {keys[0]} to its end.", *[follow] * 5) == "treasure"
    assert path == keys
    for sent in llm.sent:
        assert_valid(sent)
    assert not wrapped or max(llm.sizes) <= 1600
    assert roles(chat).count("tool") == 7


@both_ways
async def test_a_handoff_mid_run_keeps_the_running_turn(wrapped, open_chat):
    chat = open_chat(recall=0)
    llm = ScriptedLLM(script=["Spain.", calls("memory_handoff", name="billing", state="Invoice 7."), "Paid."])
    agent, memory = agent_for(chat, llm, wrapped)
    await agent.run("Where to go?", memory=memory)
    await agent.run("Now about my bill.", memory=memory)
    assert [message["role"] for message in llm.sent[-1]] == ["system", "user", "assistant", "tool"]
    await agent.run("Thanks.", memory=memory)
    for sent in llm.sent[-2:]:
        assert_valid(sent)
        assert all(text in str(sent) for text in ("Invoice 7.", "Now about my bill.", "Handed off."))
        assert "Where to go?" not in str(sent)
    assert roles(chat) == ["user", "assistant", "user", "assistant", "tool", "assistant", "user", "assistant"]


async def test_a_large_result_is_cut_mid_run_and_can_be_read(open_chat):
    def read_on(sent):
        return calls("read_result", handle=re.search(r'handle="(\d+)"', sent[-1]["content"])[1], page=2)

    chat, llm = open_chat(max_tokens=1600), ScriptedLLM(script=[calls("timetable"), read_on, "Done."])
    agent, memory = agent_for(chat, llm)
    await agent.run("When is the train?", memory=memory)
    assert max(llm.sizes) <= 1600
    assert "Page 2 of" in llm.sent[-1][-1]["content"]
    assert said(chat)[2] == timetable()
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "tool", "assistant"]


async def test_a_long_run_keeps_fitting_with_consolidation(open_chat):
    budget = Budget(1500, reply=100)
    chat, llm = open_chat(budget=budget), ScriptedLLM(script=["OK.", *(calls("timetable") for _ in range(12)), "Done."])
    model = with_callbacks(llm, ConsolidationCallback("recap"), budget=budget)
    agent = FunctionAgent(llm=model, tools=[*memory_tools(chat), timetable])
    for question in ("Only night trains.", "Find one."):
        await agent.run(question, memory=TieredMemory(chat))
    assert max(llm.sizes) <= 1400
    assert "Only night trains." in llm.sent[1][-1]["content"]
    for sent in llm.sent[1:]:
        assert_valid(sent)
        assert "Find one." in str(sent)
    assert roles(chat).count("tool") == 12


@pytest.mark.parametrize("call", [calls("timetable"), calls("conversation_search", query="x")])
async def test_what_a_bare_llm_goes_without_is_reported(call, open_chat, caplog):
    chat = open_chat(max_tokens=1600)
    agent, _ = agent_for(chat, ScriptedLLM(script=[call]), wrapped=False)
    await agent.run("When is the train?", memory=TieredMemory(chat))
    assert caplog.text.count("with_callbacks") == 1


async def test_repeated_calls_with_one_id_are_all_stored(open_chat):
    call = calls("fare", city="Oslo")
    chat, llm = open_chat(), ScriptedLLM(script=[call, call, "Done."] * 2)
    agent, memory = agent_for(chat, llm)
    for _ in range(2):
        await agent.run("Fare?", memory=memory)
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "tool", "assistant"] * 2


async def test_a_direct_result_ends_the_turn(open_chat):
    chat, llm = open_chat(), ScriptedLLM(script=[calls("fare", city="Oslo")])
    agent = FunctionAgent(llm=with_callbacks(llm), tools=[FunctionTool.from_defaults(fare, return_direct=True)])
    for question in ("Fare?", "Thanks."):
        await agent.run(question, memory=TieredMemory(chat))
    assert_valid(llm.sent[-1])
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "user", "assistant"]


@both_ways
async def test_agents_that_pass_control_share_one_history(wrapped, open_chat):
    chat = open_chat()
    llm = ScriptedLLM(script=[calls("handoff", to_agent="b", reason="Fares."), calls("fare", city="Oslo"), "80."])
    first, memory = agent_for(chat, llm, wrapped, name="a", description="Greets.")
    second, _ = agent_for(chat, llm, wrapped, name="b", description="Sells.")
    workflow = AgentWorkflow([first, second], root_agent="a", initial_state={"seat": "12A"})
    assert str(await workflow.run("Fare?", memory=memory)) == "80."
    assert "12A" in llm.sent[0][-1]["content"]
    for sent in llm.sent:
        assert_valid(sent)
        assert str(sent).count("Fare?") == 1
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "tool", "assistant"]
    assert said(chat)[0] == "Fare?"


async def test_a_history_that_ends_in_the_question(open_chat):
    chat, llm = open_chat(), ScriptedLLM(script=[calls("fare", city="Oslo"), "80."])
    agent, memory = agent_for(chat, llm)
    history = [ChatMessage("Hi."), ChatMessage("Hello.", role="assistant"), ChatMessage("Fare?")]
    await agent.run(chat_history=history, memory=memory)
    assert_valid(llm.sent[-1])
    await agent.run(chat_history=[*memory.get_all(), ChatMessage("Thanks.")], memory=memory)
    assert roles(chat) == ["user", "assistant", "user", "assistant", "tool", "assistant", "user", "assistant"]


async def test_runs_that_share_a_conversation_keep_their_own_steps(open_chat):
    chat, waiting, finished = open_chat(), asyncio.Event(), asyncio.Event()

    async def wait() -> str:
        """Waits."""
        waiting.set()
        await finished.wait()
        return "Waited."

    slow, quick = ScriptedLLM(script=[calls("wait"), "Slow."]), ScriptedLLM(script=[calls("fare", city="Oslo"), "80."])
    run = FunctionAgent(llm=with_callbacks(slow), tools=[wait]).run("Wait.", memory=TieredMemory(chat))
    await waiting.wait()
    await FunctionAgent(llm=with_callbacks(quick), tools=[fare]).run("Fare?", memory=TieredMemory(chat))
    finished.set()
    await run
    assert [message["content"] for message in slow.sent[-1]] == ["Wait.", None, "Waited."]
    assert sorted(filter(None, said(chat))) == ["80 euros to Oslo", "80.", "Fare?", "Slow.", "Wait.", "Waited."]


async def test_a_react_agent_uses_the_tools_and_keeps_the_instructions(open_chat):
    budget = Budget(2200, reply=200)
    chat = open_chat(budget=budget, system="Be kind.")
    save = acts("core_memory_append", json.dumps({"label": "human", "content": "Ada."}))
    llm = ScriptedLLM(script=[save, acts("timetable"), answers("Noted.")])
    tools = [*memory_tools(chat), timetable]
    agent = ReActAgent(llm=with_callbacks(llm, budget=budget), tools=tools)
    assert str(await agent.run("I am Ada.", memory=TieredMemory(chat, tools=tools))) == "Noted."
    assert_valid(llm.sent[-1])
    assert all(text in llm.last for text in ("Be kind.", "You manage your own memory", "[human]\nAda.", "Train 599"))
    assert max(llm.sizes) <= 2000
    assert roles(chat) == ["user", "assistant"]


@both_ways
async def test_a_context_keeps_its_memory_from_run_to_run(wrapped, open_chat):
    chat, llm = open_chat(), ScriptedLLM()
    agent, memory = agent_for(chat, llm, wrapped)
    context = Context(agent)
    await agent.run("One.", ctx=context, memory=memory)
    del memory
    await agent.run("Two.", ctx=context)
    saved = json.loads(json.dumps(context.to_dict(serializer=JsonSerializer())))
    await agent.run("Three.", ctx=Context.from_dict(agent, saved, serializer=JsonSerializer()))
    assert said(chat)[::2] == ["One.", "Two.", "Three."]
    assert all(text in llm.last for text in ("One.", "You manage your own memory"))


async def test_a_context_restored_after_a_restart_takes_the_memory_argument(tmp_path):
    with unlost.Memory(tmp_path / "chat.db") as before:
        agent, memory = agent_for(before.conversation("c"), ScriptedLLM())
        context = Context(agent)
        await agent.run("One.", ctx=context, memory=memory)
        saved = json.loads(json.dumps(context.to_dict(serializer=JsonSerializer())))
    with pytest.raises(Exception, match="pass memory=TieredMemory") as failure:
        await agent.run("Two.", ctx=Context.from_dict(agent, saved, serializer=JsonSerializer()))
    assert ConfigurationError in (failure.type, type(failure.value.__cause__))

    restored = Context.from_dict(agent, saved, serializer=JsonSerializer())
    with unlost.Memory(tmp_path / "chat.db") as after:
        chat = after.conversation("c")
        await agent.run("Two.", ctx=restored, memory=TieredMemory(chat))
        assert said(chat)[::2] == ["One.", "Two."]


async def test_a_run_that_waits_for_a_person_can_be_saved_and_resumed(open_chat):
    async def confirm(ctx: Context) -> str:
        """Asks a person."""
        asking = InputRequiredEvent(prefix="Sure?")
        return (await ctx.wait_for_event(HumanResponseEvent, waiter_id="sure", waiter_event=asking)).response

    chat, llm = open_chat(), ScriptedLLM(script=[calls("fare", city="Oslo"), calls("confirm"), "Booked."])
    agent = FunctionAgent(llm=with_callbacks(llm), tools=[fare, confirm])
    run = agent.run("Book it.", memory=TieredMemory(chat))
    async for event in run.stream_events():
        if isinstance(event, InputRequiredEvent):
            break
    saved = json.loads(json.dumps(run.ctx.to_dict(serializer=JsonSerializer())))
    await run.cancel_run()
    await asyncio.gather(run, return_exceptions=True)

    resumed = agent.run(ctx=Context.from_dict(agent, saved, serializer=JsonSerializer()))
    resumed.ctx.send_event(HumanResponseEvent(response="Yes."))
    assert str(await asyncio.wait_for(resumed, 20)) == "Booked."
    assert_valid(llm.sent[-1])
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "tool", "assistant"]


async def test_a_memory_that_is_replaced_mid_run_stores_no_step_twice(open_chat):
    chat = open_chat()

    async def reconnect(ctx: Context) -> str:
        """Does what restoring a paused run does."""
        await ctx.store.set("memory", TieredMemory(chat))
        return "Done."

    llm = ScriptedLLM(script=[calls("fare", city="Oslo"), calls("reconnect"), "80."])
    await FunctionAgent(llm=with_callbacks(llm), tools=[fare, reconnect]).run("Fare?", memory=TieredMemory(chat))
    assert_valid(llm.sent[-1])
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "tool", "assistant"]


@both_ways
def test_the_older_agent_runner(wrapped, open_chat):
    if not hasattr(llama_index.core.agent, "FunctionCallingAgent"):
        pytest.skip("removed in llama-index-core 0.13")
    chat = open_chat()
    llm = ScriptedLLM(script=[calls("core_memory_append", label="human", content="Ada."), "Noted."])
    agent = llama_index.core.agent.FunctionCallingAgent.from_tools(
        memory_tools(chat), llm=with_callbacks(llm) if wrapped else llm, memory=TieredMemory(chat)
    )
    agent.chat("I am Ada.")
    agent.chat("Who am I?")
    for sent in llm.sent:
        assert_valid(sent)
    assert roles(chat) == ["user", "assistant", "tool", "assistant", "user", "assistant"]


@pytest.mark.parametrize("stores_first", [True, False])
def test_a_loop_of_ones_own_stores_each_step_once(stores_first, open_chat):
    chat, llm = open_chat(), ScriptedLLM()
    memory, call = TieredMemory(chat), calls("fare", city="Oslo")
    result = ChatMessage(
        "80", role="tool", additional_kwargs={"tool_call_id": call.additional_kwargs["tool_calls"][0].tool_id}
    )
    memory.put(ChatMessage("Fare?"))
    history = [*memory.get(), call, result]
    for step in history[1:] if stores_first else ():
        memory.put(step)
    reply = with_callbacks(llm).chat_with_tools([FunctionTool.from_defaults(fare)], chat_history=history).message
    for step in [reply] if stores_first else [call, result, reply]:
        memory.put(step)
    assert_valid(llm.sent[-1])
    assert roles(chat) == ["user", "assistant", "tool", "assistant"]


async def test_looking_at_the_prompt_first_does_not_disturb_the_run(open_chat):
    llm = ScriptedLLM(script=[calls("fare", city="Oslo")])
    agent, memory = agent_for(open_chat(), llm, wrapped=False)
    memory.get(input="Fare?")
    await agent.run("Fare?", memory=memory)
    assert [message["role"] for message in llm.sent[-1]] == ["system", "user", "assistant", "tool"]


async def test_a_code_agent_remembers(open_chat):
    async def execute(code: str) -> str:
        return "42"

    chat, llm = open_chat(), ScriptedLLM(script=["<execute>print(6 * 7)</execute>", "It is 42."])
    agent = CodeActAgent(llm=with_callbacks(llm), code_execute_fn=execute)
    for question in ("Six sevens?", "Thanks."):
        await agent.run(question, memory=TieredMemory(chat))
    for sent in llm.sent:
        assert_valid(sent)
    assert "It is 42." in llm.last
    assert roles(chat) == ["user", "assistant"] * 3


async def test_a_models_mistake_comes_back_as_text(open_chat):
    tools = {tool.metadata.name: tool for tool in memory_tools(open_chat())}
    assert tools["core_memory_append"].call(label="human").content.startswith("Error: ")
    assert (await tools["conversation_search"].acall(query="x", user="bob")).content.startswith("Error: ")
