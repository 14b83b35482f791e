import asyncio
import uuid

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.output_parsers import JsonOutputParser, StrOutputParser
from langchain_core.prompts import ChatPromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableGenerator, RunnableLambda, RunnablePassthrough
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler

import unlost
from langchain_unlost import ConsolidationCallback, summarizer_from, with_callbacks, with_memory
from langchain_unlost.convert import from_core
from tests.langchain_unlost.fakes import (
    PROMPT,
    REPLY,
    WAYS,
    RecordingModel,
    calling,
    chatter,
    every_way,
    fare,
    fill,
    in_turn,
    said,
    sync_and_async,
    text,
    thread,
    too_long,
    waiting_for_the_loop,
)

IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA", "detail": "low"}}


@every_way
def test_each_turn_is_stored_once_and_shown_to_the_next(run, memory, chat, caplog):
    model = RecordingModel()
    chain = with_memory(PROMPT | model, memory)
    for question in ("One {history}", "Two"):
        run(chain, {"input": question}, thread())
    assert list(map(text, model.sent[1])) == ["Be brief.", "One {history}", REPLY, "Two"]
    assert said(chat) == ["One {history}", REPLY, "Two", REPLY] and "with_memory" not in caplog.text
    assert type(from_core(chat.history()[1])) is AIMessage


def test_the_reply_keeps_its_provider_fields(memory, chat):
    model = RecordingModel(script=lambda _: AIMessage("Hi.", additional_kwargs={"reasoning_content": "Hm."}, id="r"))
    reply = with_memory(PROMPT | model, memory).invoke({"input": "One"}, thread())
    assert from_core(chat.history()[1]) == reply


def test_a_long_chat_fits_and_has_one_system_message():
    model, memory = RecordingModel(), unlost.Memory(max_tokens=500, system="Speak French.")
    chain = with_memory(PROMPT | model, memory)
    for number in range(25):
        chain.invoke({"input": chatter(number)}, thread())
    assert max(model.sizes) <= 515 and "Speak French." in model.shown and "earlier_messages" in model.shown
    assert all([message.type for message in sent].count("system") == 1 for sent in model.sent)


@pytest.mark.parametrize("way", ["invoke", "stream"])
@pytest.mark.parametrize(
    ("build", "settings", "stored"),
    [
        (lambda chain: chain | StrOutputParser(), {}, '{"a": 1, "b": 2}'),
        (lambda chain: chain | JsonOutputParser(), {}, '{"a": 1, "b": 2}'),
        (lambda chain: chain | JsonOutputParser(), {"output_key": "b"}, "2"),
        (lambda chain: RunnablePassthrough.assign(docs=len).assign(answer=chain), {}, '{"a": 1, "b": 2}'),
        (lambda chain: RunnablePassthrough.assign(mine=chain), {}, '{"a": 1, "b": 2}'),
    ],
)
def test_the_reply_is_found_in_any_output(way, build, settings, stored, memory, chat):
    chain = build(PROMPT | RecordingModel(script=lambda _: '{"a": 1, "b": 2}'))
    WAYS[way](with_memory(chain, memory, **settings), {"input": "One"}, thread())
    assert said(chat) == ["One", stored]


def test_a_bare_model_is_sent_the_whole_prompt_with_its_tools_counted(memory, chat):
    fill(chat, 20)
    model = RecordingModel(script=in_turn(calling("fare", city="Oslo")))
    chain = with_memory(model.bind_tools([fare]), memory)
    call = chain.invoke("The fare to Oslo?", thread()).tool_calls[0]
    chain.invoke([ToolMessage("120 euros", tool_call_id=call["id"])], thread())
    assert max(model.sizes) <= 600 and [message.type for message in model.sent[1][-3:]] == ["human", "ai", "tool"]
    assert said(chat)[40:] == ["The fare to Oslo?", "", "120 euros", REPLY]


def test_a_question_with_an_image(memory, chat):
    fill(chat, 20)
    model, question = RecordingModel(), HumanMessage([{"type": "text", "text": "What is this?"}, IMAGE])
    prompt = ChatPromptTemplate([("placeholder", "{history}"), ("placeholder", "{input}")])
    with_memory(prompt | model, memory).invoke({"input": [question]}, thread())
    assert model.sizes[0] <= 600 and IMAGE in model.sent[0][-1].content and from_core(chat.history()[-2]) == question


def test_a_huge_question_is_cut_in_the_prompt_and_stored_whole(memory, chat):
    model, question = RecordingModel(), "Begin " + "word " * 2000 + "end?"
    with_memory(PROMPT | model, memory).invoke({"input": question}, thread())
    assert model.sizes[0] <= 615 and model.shown.endswith("end?") and said(chat)[0] == question


def test_history_that_the_app_passes_is_adopted_without_duplicates(memory, chat):
    chain, history = with_memory(PROMPT | RecordingModel(), memory), [("human", "Old"), ("ai", "Older")]
    for question in ("One", "Two"):
        history += [("human", question), chain.invoke({"input": question, "history": history}, thread())]
    assert said(chat, branches=True) == ["Old", "Older", "One", REPLY, "Two", REPLY]


@sync_and_async
@pytest.mark.parametrize("bare", [False, True])
def test_a_failure_and_its_retry_store_the_turn_once(run, bare, memory, chat):
    model = RecordingModel(script=in_turn(RuntimeError("down")))
    chain = with_memory(model if bare else PROMPT | model, memory).with_retry(wait_exponential_jitter=False)
    run(chain, {"input": "One"}, thread())
    assert said(chat, branches=True) == ["One", REPLY] and model.sent[0] == model.sent[1]


@every_way
def test_an_overflow_is_shrunk_and_retried(run, memory, chat, caplog):
    fill(chat, 8)
    model = RecordingModel(window=280)
    run(with_memory(PROMPT | model, memory), {"input": "How many?"}, thread())
    assert (len(model.rejected), len(model.sent), said(chat)[16:]) == (1, 1, ["How many?", REPLY])
    assert caplog.text.count("refused the request as too long") == 1


def test_nested_plugins_retry_once_between_them(memory, chat):
    fill(chat, 8)
    model = RecordingModel(script=in_turn(*(RuntimeError(too_long(280, 400)) for _ in range(4))))
    with pytest.raises(RuntimeError):
        with_memory(PROMPT | with_callbacks(model), memory).invoke({"input": "How many?"}, thread())
    assert len(model.sent) == 2


def test_a_chain_that_ran_a_tool_is_not_run_again(memory):
    model = RecordingModel(window=5)
    chain = RunnablePassthrough.assign(fare=RunnableLambda(lambda _: "Oslo") | fare) | PROMPT | model
    with pytest.raises(RuntimeError):
        with_memory(chain, memory).invoke({"input": "One"}, thread())
    assert len(model.rejected) == 1


def test_a_dropped_stream_stores_what_was_shown(memory, chat):
    stream = with_memory(PROMPT | RecordingModel(), memory).stream({"input": "One"}, thread())
    assert next(stream).content == "Perhaps"
    stream.close()
    assert said(chat) == ["One", "Perhaps"] and from_core(chat.history()[1]).response_metadata["incomplete"]


async def test_a_dropped_async_stream_stores_what_was_shown(memory, chat):
    stream = with_memory(PROMPT | RecordingModel() | StrOutputParser(), memory).astream({"input": "One"}, thread())
    assert await anext(stream) == "Perhaps"
    await stream.aclose()
    assert said(chat) == ["One", "Perhaps"]


@pytest.mark.parametrize(("shown", "stored"), [([], []), (["Perhaps"], ["One", "Perhaps"])])
async def test_a_cancelled_task_stores_what_was_shown(shown, stored, memory, chat):
    stalled = asyncio.Event()

    async def stall(inputs):
        for word in shown:
            yield word
        stalled.set()
        await asyncio.Event().wait()

    async def read():
        async for _ in with_memory(RunnableGenerator(stall), memory).astream({"input": "One"}, thread()):
            pass

    task = asyncio.create_task(read())
    await stalled.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert said(chat) == stored


async def test_a_summarizer_does_not_block_the_loop():
    summarizer, passed = waiting_for_the_loop("They counted stones.")
    memory, model = unlost.Memory(max_tokens=400, summarizer=summarizer), RecordingModel()
    fill(memory.conversation("t"), 12)
    await with_memory(PROMPT | model, memory).ainvoke({"input": "How many?"}, thread())
    assert passed and "They counted stones." in model.shown


def test_events_carry_the_explanation_and_none_of_the_summarizers_tokens():
    model, writer = RecordingModel(), RecordingModel(script=lambda _: "SECRET summary")
    memory = unlost.Memory(max_tokens=400, summarizer=summarizer_from(writer))
    fill(memory.conversation("t"), 12)
    events = WAYS["events"](with_memory(PROMPT | model, memory), {"input": "How many?"}, thread())
    assert "".join(e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream") == REPLY
    [event] = [event for event in events if event["event"] == "on_custom_event"]
    assert event["name"] == "unlost.memory" and "summarized" in str(event["data"]) and "SECRET" in model.shown


def test_a_tracer_records_the_explanation(memory):
    collector = RunCollectorCallbackHandler()
    with_memory(PROMPT | RecordingModel(), memory).invoke({"input": "One"}, {**thread(), "callbacks": [collector]})
    explanation = collector.traced_runs[0].child_runs[0]
    assert (explanation.name, explanation.outputs["max_tokens"]) == ("unlost.memory", 600)


def test_threads_and_users_are_kept_apart(memory):
    chain, names = with_memory(PROMPT | RecordingModel(), memory), [7, uuid.uuid4(), "c"]
    chain.batch([{"input": str(name)} for name in names], [thread(name, user_id="ada") for name in names])
    assert [said(memory.conversation(str(name))) for name in names] == [[str(name), REPLY] for name in names]
    with pytest.raises(unlost.UnlostError):
        chain.invoke({"input": "Mine now"}, thread("c", user_id="bob"))


def test_history_that_reaches_no_model_is_reported_once(memory, chat, caplog):
    fill(chat, 1)
    rewriting = {**thread(), "callbacks": [ConsolidationCallback("rewrite", rewriter=lambda _: "Count them.")]}
    with_memory(PROMPT | RecordingModel(), memory).invoke({"input": "One"}, rewriting)
    assert "history_key=" not in caplog.text
    chain = with_memory(PROMPT | RecordingModel(), memory, history_key="chat_history")
    for _ in range(2):
        chain.invoke({"input": "One"}, thread())
    assert caplog.text.count("history_key=") == caplog.text.count("history_key='history'") == 1


@every_way
def test_a_required_placeholder_of_another_name_is_named_as_the_fix(run, memory, chat):
    prompt = ChatPromptTemplate([MessagesPlaceholder("chat_history"), ("human", "{input}")])
    with pytest.raises(unlost.ConfigurationError, match="history_key='chat_history'"):
        run(with_memory(prompt | RecordingModel(), memory), {"input": "One"}, thread())
    assert chat.history() == []


@pytest.mark.parametrize("whole", [True, False], ids=["the whole history", "the new message"])
def test_one_placeholder_can_take_the_history_and_the_question(whole, caplog):
    model, memory = RecordingModel(), unlost.Memory(budget=unlost.Budget(600, reply=100))
    prompt = ChatPromptTemplate([("system", "Be brief. " * 20), MessagesPlaceholder("messages")])
    chain, state = with_memory(prompt | model, memory, input_key="messages", history_key="messages"), []
    for number in range(20):
        state.append(HumanMessage(chatter(number)))
        state.append(chain.invoke({"messages": state if whole else chatter(number)}, thread()))
        assert text(model.sent[-1][-1]).endswith(chatter(number))
    assert max(model.sizes) <= 500 and "earlier_messages" in model.shown and "with_memory" not in caplog.text
    assert said(memory.conversation("t"), branches=True) == list(map(text, state))


def test_the_last_stage_is_traced_as_plain_data():
    model = with_callbacks(RecordingModel(), budget=unlost.Budget(600, reply=100))
    events = WAYS["events"](PROMPT | model, {"input": "One"}, {})
    [event] = [event for event in events if event["event"] == "on_custom_event"]
    assert event["name"] == "unlost.request" and event["data"]["changes"] == [] and event["data"]["tokens"] > 0


@pytest.mark.parametrize("way", ["invoke", "astream"])
@pytest.mark.parametrize(
    ("given", "config", "fix"),
    [
        ({"input": "One"}, {}, "thread_id"),
        ({"question": "One"}, thread(), "input_key="),
        ({"messages": []}, thread(), "MemoryMiddleware"),
        ("One", thread(), "'input'"),
        ({"input": [{"role": "wizard", "content": "One"}]}, thread(), "roles"),
        ({"input": None}, thread(), "a string"),
    ],
)
def test_bad_input_names_the_fix_and_stores_nothing(way, given, config, fix, memory):
    with pytest.raises(unlost.UnlostError, match=fix):
        WAYS[way](with_memory(PROMPT | RecordingModel(), memory), given, config)
    assert memory.conversations() == []


def test_bad_arguments_name_the_fix(memory, chat):
    for arguments, fix in (((memory, PROMPT), r"with_memory\(chain, memory\)"), ((PROMPT, chat), "thread_id")):
        with pytest.raises(unlost.ConfigurationError, match=fix):
            with_memory(*arguments)


@pytest.mark.parametrize(
    "change",
    [
        lambda message: setattr(message, "content", "Changed."),
        lambda message: message.additional_kwargs.update(reasoning_content="Changed."),
    ],
)
def test_what_a_chain_does_to_an_old_message_counts_for_that_turn_alone(change):
    def meddle(inputs):
        if inputs["input"] == "Two":
            change(inputs["history"][41])
        return inputs

    model, memory = RecordingModel(), unlost.Memory(max_tokens=4000)
    chat = memory.conversation("c")
    chat.add(*({"role": ("user", "assistant")[n % 2], "content": f"Line {n}."} for n in range(80)))
    chain = with_memory(RunnableLambda(meddle) | PROMPT | model, memory, conversation=lambda *_: "c")
    for question in ("One", "Two", "Three"):
        chain.invoke({"input": question})
    assert model.sent[1][42].content == "Changed." or model.sent[1][42].additional_kwargs
    assert (model.sent[2][42].content, model.sent[2][42].additional_kwargs) == ("Line 41.", {})
    assert list(map(text, model.sent[2][1:81])) == said(chat)[:80]
