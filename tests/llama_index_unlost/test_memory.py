import asyncio
import copy
import pickle
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core import SummaryIndex
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.schema import TextNode

import unlost
from llama_index_unlost import (
    ConsolidationCallback,
    HeadTailPostprocessor,
    TieredMemory,
    memory_tools,
    summarizer_from,
    with_callbacks,
)
from tests.llama_index_unlost.fakes import MODES, ListRetriever, ScriptedLLM, ask, assert_valid, chatter, said
from tests.llama_index_unlost.test_convert import BLOCKS, KWARGS

ENGINES = {
    "simple": SimpleChatEngine.from_defaults,
    "context": lambda **options: ContextChatEngine.from_defaults(ListRetriever(), **options),
    "condense": lambda **options: CondensePlusContextChatEngine.from_defaults(ListRetriever(), **options),
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
async def test_engines_get_a_valid_prompt_and_store_each_turn_once(kind, mode, open_chat):
    summarizer = summarizer_from(ScriptedLLM(default="They spoke of gardens."))
    chat, llm = open_chat(max_tokens=400, summarizer=summarizer, system="Be kind."), ScriptedLLM()
    chat.blocks["human"] = "Allergic to peanuts."
    engine = ENGINES[kind](llm=llm, memory=TieredMemory(chat), system_prompt="Be brief. " * 10)
    questions = chatter(7)
    for question in questions:
        assert await ask(engine, mode, question) == "Perhaps Spain."
        assert_valid(llm.sent[-1])
        assert llm.sent[-1][-1]["content"].endswith(question)
        assert unlost.TokenCounter().prompt(llm.sent[-1][kind != "simple" :]) <= 400
    assert all(text in llm.last for text in ("Be kind.", "Be brief.", "peanuts", "gardens"))
    assert said(chat) == [text for question in questions for text in (question, "Perhaps Spain.")]
    assert [message.content for message in engine.chat_history] == said(chat)


def test_the_condense_question_engine_remembers(open_chat):
    chat, llm = open_chat(), ScriptedLLM()
    index = SummaryIndex([TextNode(text="Fjords are deep.")])
    engine = index.as_chat_engine(chat_mode="condense_question", llm=llm, memory=TieredMemory(chat))
    engine.chat("I like Norway.")
    engine.chat("Why?")
    assert "user: I like Norway." in llm.sent[1][0]["content"]
    assert said(chat)[::2] == ["I like Norway.", "Why?"]


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("kind", ["context", "condense"])
def test_history_is_not_read_as_a_template(kind, wrapped, open_chat):
    chat, llm = open_chat(), ScriptedLLM()
    odd = "What are {context_str}, {query_str} and {{x}}?"
    chat.blocks["notes"] = "Uses {context_str}."
    model = with_callbacks(llm, ConsolidationCallback("recap")) if wrapped else llm
    engine = ENGINES[kind](llm=model, memory=TieredMemory(chat))
    engine.chat(odd)
    engine.chat("Well?")
    assert odd in llm.sent[-1][-3]["content"]
    assert "Uses {context_str}." in llm.last
    assert llm.last.count("Fjords") == 1


def test_every_kind_of_message_comes_back_equal_after_a_restart(tmp_path):
    messages = [ChatMessage(role="assistant", blocks=BLOCKS, additional_kwargs=kwargs) for kwargs in KWARGS]
    messages += [ChatMessage(role=role, blocks=[block]) for block in BLOCKS for role in ("user", "tool", "model")]
    with unlost.Memory(tmp_path / "chat.db") as memory:
        TieredMemory(memory.conversation("c")).put_messages(messages)
    with unlost.Memory(tmp_path / "chat.db") as memory:
        restored = TieredMemory(memory.conversation("c"))
        assert restored.get_all() == messages
        restored.set(messages)
        assert len(memory.conversation("c").history(branches=True)) == len(messages)


def test_edits_to_what_was_passed_or_handed_out_change_nothing(open_chat):
    memory, message = TieredMemory(open_chat()), ChatMessage("Hello.", additional_kwargs={"tags": ["a"]})
    memory.put_messages([ChatMessage("Hi."), ChatMessage("Yes?", role="assistant"), message])
    before = copy.deepcopy(memory.get())
    for edited in (message, *memory.get(), *memory.get_all()):
        edited.blocks[0].text = "Changed."
        edited.additional_kwargs.setdefault("tags", []).append("b")
    assert memory.get() == memory.get_all() == before


@pytest.mark.parametrize("kind", ENGINES)
def test_chat_history_branches_and_never_duplicates(kind, open_chat):
    chat, llm = open_chat(), ScriptedLLM(default="OK.")
    engine = ENGINES[kind](llm=llm, memory=TieredMemory(chat))
    for question in ("One.", "Two.", "Three."):
        engine.chat(question, chat_history=engine.chat_history)
    engine.chat("Two, edited.", chat_history=engine.chat_history[:2])
    assert said(chat) == ["One.", "OK.", "Two, edited.", "OK."]
    assert "Three." not in llm.last
    assert said(chat, branches=True)[::2] == ["One.", "Two.", "Three.", "Two, edited."]


@given(st.lists(st.lists(st.sampled_from("abc"), max_size=4), max_size=5))
def test_set_makes_the_history_and_loses_nothing(histories):
    with unlost.Memory() as store:
        chat = store.conversation("c")
        memory, prefixes = TieredMemory(chat, whole_history=True), set()
        for texts in histories:
            messages = [ChatMessage(text, role=("user", "assistant")[n % 2]) for n, text in enumerate(texts)]
            memory.set(messages)
            assert memory.get_all() == messages
            prefixes |= {tuple(texts[: n + 1]) for n in range(len(texts))}
        assert set(said(chat, branches=True)) == {prefix[-1] for prefix in prefixes}


async def test_reset_empties_the_prompt_and_deletes_nothing(open_chat):
    chat = open_chat()
    memory = TieredMemory(chat)
    await memory.aset([ChatMessage("My code is 4417."), ChatMessage("Noted.", role="assistant")])
    await memory.areset()
    assert await memory.aget(input="My code?") == await memory.aget_all() == []
    assert said(chat) == ["My code is 4417.", "Noted."]


def test_a_stored_question_is_not_shown_twice(open_chat):
    chat = open_chat()
    memory = TieredMemory(chat)
    memory.put(ChatMessage("Why?"))
    assert memory.get() == memory.get(input="Why?") == TieredMemory(chat).get(input="Why?") == [ChatMessage("Why?")]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
async def test_asking_again_after_a_broken_stream_sends_what_the_frameworks_own_memory_would(open_chat):
    chat, requests = open_chat(), []
    for memory in (TieredMemory(chat), ChatMemoryBuffer.from_defaults()):
        llm = ScriptedLLM(script=[RuntimeError("dropped")])
        with pytest.raises(RuntimeError, match="dropped"):
            await ask(ENGINES["context"](llm=llm, memory=memory), "stream_chat", "Why?")
        await ask(ENGINES["context"](llm=llm, memory=memory), "stream_chat", "Why?")
        requests.append(llm.sent[-1])
    assert requests[0] == requests[1]
    assert said(chat)[-2:] == ["Why?", "Perhaps Spain."]


async def test_the_loop_runs_while_the_summarizer_works(open_chat):
    loop, ticks = asyncio.get_running_loop(), []

    def summarizer(prompt):
        ticked = threading.Event()
        loop.call_soon_threadsafe(ticked.set)
        ticks.append(ticked.wait(60))
        return "A summary."

    memory = TieredMemory(open_chat(max_tokens=300, summarizer=summarizer))
    for question in chatter(8):
        await memory.aput_messages([ChatMessage(question), ChatMessage("OK.", role="assistant")])
    await memory.aget(input="And?")
    assert ticks
    assert all(ticks)


def test_copies_share_the_conversation(open_chat):
    memory = TieredMemory(open_chat())
    for twin in (copy.copy(memory), copy.deepcopy(memory), pickle.loads(pickle.dumps(memory))):
        twin.put(ChatMessage("Hi."))
    assert len(memory.get_all()) == 3


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_budget_that_no_wrapped_llm_keeps_is_reported_once(wrapped, open_chat, caplog):
    budget = unlost.Budget(2000, reply=200)
    llm, chat = with_callbacks(ScriptedLLM()) if wrapped else ScriptedLLM(), open_chat(budget=budget)
    for question in ("One.", "Two."):
        ENGINES["context"](llm=llm, memory=TieredMemory(chat)).chat(question)
    assert caplog.text.count("with_callbacks(llm, budget=budget)") == (not wrapped)


def test_explanations_reach_instrumentation(open_chat, monkeypatch):
    events = {}

    class Handler(BaseEventHandler):
        def handle(self, event, **kwargs):
            events[event.class_name()] = event

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Handler()])
    llm = with_callbacks(ScriptedLLM(), ConsolidationCallback("recap"))
    engine = ENGINES["context"](llm=llm, memory=TieredMemory(open_chat(max_tokens=900)))
    engine.chat("A secret.")
    engine.chat("Another.")
    context, request = events["unlost.memory"], events["unlost.request"]
    assert context.explanation["max_tokens"] == 900
    assert {"queue", "question"} <= {part["region"] for part in context.explanation["parts"]}
    assert request.explanation["changes"][0]["action"] == "restated"
    assert "secret" not in str(context.model_dump())


@pytest.mark.parametrize(
    ("kind", "strategy"), [("context", "snowball"), ("condense", "recap"), ("context", "restart"), ("simple", "recap")]
)
def test_all_three_plugins_share_one_budget(kind, strategy, open_chat):
    llm = ScriptedLLM(traits={"context_window": 1700}, default="A fair answer. " * 8)
    budget = unlost.Budget(1200, reply=200)  # The engine keeps another 500 tokens of the window free.
    chat = open_chat(budget=budget, summarizer=lambda prompt: "SUMMARY of gardens.")
    passages = [f"PASSAGE {n}: " + " ".join(f"w{n}x{i}" for i in range(20)) for n in range(20)]
    options = {"llm": with_callbacks(llm, ConsolidationCallback(strategy), budget=budget), "memory": TieredMemory(chat)}
    if kind == "simple":
        engine = SimpleChatEngine.from_defaults(**options)
    else:
        maker = ContextChatEngine if kind == "context" else CondensePlusContextChatEngine
        placer = HeadTailPostprocessor(budget=budget)
        engine = maker.from_defaults(ListRetriever(passages), node_postprocessors=[placer], **options)
    questions = chatter(20)
    for turn, question in enumerate(questions, 1):
        engine.chat(question)
        assert len(llm.sent) == turn
        assert_valid(llm.sent[-1])
        assert question in llm.sent[-1][-1]["content"]
        assert "PASSAGE" not in llm.sent[-1][-1]["content"]
        assert kind == "simple" or (passages[0] in llm.last and passages[1] in llm.last)
    assert max(llm.sizes) <= 1000
    assert llm.last.count("<earlier_summary>") == 1
    assert questions[-2][:20] in llm.sent[-1][-1]["content"]
    assert said(chat)[::2] == questions


@pytest.mark.parametrize(
    "mistake",
    [
        lambda chat: TieredMemory("c"),
        lambda chat: TieredMemory(chat, tools=True),
        lambda chat: memory_tools(None),
        lambda chat: SimpleChatEngine.from_defaults(llm=ScriptedLLM(), memory_cls=TieredMemory),
        lambda chat: TieredMemory(chat).put({"role": "user", "content": "Hi."}),
        lambda chat: TieredMemory(chat).put_messages([ChatMessage("Hi."), "Hi."]),
        lambda chat: TieredMemory(chat).set(ChatMessage("Hi.")),
        lambda chat: ENGINES["context"](llm=with_callbacks(ScriptedLLM(), budget=unlost.Budget(20, reply=1))).chat(
            "Hi"
        ),
    ],
)
def test_mistakes_are_named_and_store_nothing(mistake, open_chat):
    chat = open_chat()
    with pytest.raises(unlost.UnlostError):
        mistake(chat)
    assert chat.history() == []


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
async def test_a_core_object_as_the_memory_names_the_fix(kind, mode):
    with unlost.Memory() as memory:
        chat = memory.conversation("c")
        for misplaced in (memory, chat):
            with pytest.raises(unlost.ConfigurationError, match=r"TieredMemory\(memory.conversation"):
                await ask(ENGINES[kind](llm=ScriptedLLM(), memory=misplaced), mode, "Hello.")
            assert not hasattr(misplaced, "get") and not hasattr(misplaced, "anything")
        assert chat.history() == []
