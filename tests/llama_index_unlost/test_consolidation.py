import copy
import gc
import subprocess
import sys

import pytest
from llama_index.core import MockEmbedding, Settings, SummaryIndex
from llama_index.core.agent.workflow import AgentWorkflow, CodeActAgent, FunctionAgent, ReActAgent
from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.callbacks import CallbackManager, CBEventType, LlamaDebugHandler
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.llms import ChatMessage, ImageBlock, MockLLM, TextBlock
from llama_index.core.llms.function_calling import FunctionCallingLLM
from llama_index.core.llms.structured_llm import StructuredLLM
from llama_index.core.memory import ChatMemoryBuffer
from llama_index.core.prompts import PromptTemplate
from llama_index.core.schema import TextNode
from llama_index.core.tools import FunctionTool

from llama_index_unlost import ConsolidationCallback, budget_from, embedder_from, summarizer_from, with_callbacks
from tests.llama_index_unlost.fakes import MODES, ListRetriever, ScriptedLLM, acts, answers, ask, calls
from unlost import Budget, BudgetError, ConfigurationError, TokenCounter

SHARDS = ["Plan a trip for me.", "It must be in Norway.", "My budget is 900 euros."]
ENGINES = {
    "simple": lambda llm: SimpleChatEngine.from_defaults(llm=llm, memory=buffer(), system_prompt="Be brief."),
    "context": lambda llm: ContextChatEngine.from_defaults(ListRetriever(), llm=llm, memory=buffer()),
    "condense": lambda llm: CondensePlusContextChatEngine.from_defaults(ListRetriever(), llm=llm, memory=buffer()),
}


class Trip(BaseModel):
    """A trip."""

    place: str


def buffer():
    return ChatMemoryBuffer.from_defaults(token_limit=100_000)


def conversation(shards=SHARDS):
    pairs = ([ChatMessage(shard), ChatMessage("Perhaps Spain.", role="assistant")] for shard in shards)
    return [message for pair in pairs for message in pair][:-1]


def long_conversation():
    return conversation([f"Wish {n} is " + "a fine view " * 20 for n in range(20)])


def restated_once(text):
    return all(text.count(shard) == 1 for shard in SHARDS)


def recapping(llm, **settings):
    return with_callbacks(llm, ConsolidationCallback("recap", **settings))


def fare(city: str) -> str:
    """The fare to a city."""
    return "80 euros"


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ENGINES)
async def test_engines_restate_once_and_store_the_users_words(kind, mode):
    llm = ScriptedLLM()
    engine = ENGINES[kind](recapping(llm))
    for shard in SHARDS:
        assert await ask(engine, mode, shard) == "Perhaps Spain."
    assert len(llm.sent) == 3
    assert llm.sent[0][-1]["content"] == SHARDS[0]
    assert restated_once(llm.sent[-1][-1]["content"])
    assert "Fjords" not in llm.sent[-1][-1]["content"]
    assert [message.content for message in engine.chat_history[::2]] == SHARDS


@pytest.mark.parametrize("mode", MODES)
async def test_an_llm_with_no_chat_api_is_served(mode):
    llm = ScriptedLLM(traits={"is_chat_model": False})
    engine = ENGINES["context"](with_callbacks(llm, ConsolidationCallback("restart")))
    for shard in SHARDS:
        await ask(engine, mode, shard)
    assert restated_once(llm.completed[-1])
    assert llm.completed[-1].count("A completion.") == 1
    assert "Fjords" in llm.completed[-1]


def test_passages_sent_under_the_users_role_are_not_restated():
    llm = ScriptedLLM(traits={"system_role": "user"})
    engine = ENGINES["context"](recapping(llm))
    for shard in SHARDS:
        engine.chat(shard)
    assert llm.sent[-1][0]["role"] == "user"
    assert llm.last.count("Fjords") == 1
    assert restated_once(llm.sent[-1][-1]["content"])


def test_as_settings_llm_it_acts_and_other_handlers_hear_each_call_once(monkeypatch):
    llm, handler = ScriptedLLM(), LlamaDebugHandler(print_trace_on_end=False)
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager([handler]))
    monkeypatch.setattr(Settings, "_llm", None)
    Settings.llm = recapping(llm)
    engine = SummaryIndex([TextNode(text="Fjords are deep.")]).as_chat_engine(chat_mode="context")
    for shard in SHARDS:
        engine.chat(shard)
    assert restated_once(llm.sent[-1][-1]["content"])
    assert len(handler.get_event_pairs(CBEventType.LLM)) == 3


def test_wrapping_twice_acts_once_and_changes_no_message():
    llm, messages = ScriptedLLM(), conversation()
    messages[-1].blocks.append(ImageBlock(url="https://example.com/map.png"))
    before = copy.deepcopy(messages)
    recapping(recapping(llm)).chat(messages)
    text, image = llm.sent[-1][-1]["content"]
    assert restated_once(text["text"])
    assert image["image_url"]["url"] == "https://example.com/map.png"
    assert messages == before


def test_a_question_is_not_read_as_a_template():
    llm = ScriptedLLM()
    engine = ENGINES["context"](recapping(llm))
    engine.chat("Hello.")
    engine.chat("Explain {context_str} and {text}.")
    assert "Explain {context_str} and {text}." in llm.sent[-1][-1]["content"]


@pytest.mark.parametrize("mode", MODES)
async def test_once_fires_for_one_call(mode):
    llm, callback = ScriptedLLM(), ConsolidationCallback("recap", when="on_request")
    engine = ENGINES["simple"](with_callbacks(llm, callback))
    for shard in SHARDS[:2]:
        await ask(engine, mode, shard)
    with callback.once():
        await ask(engine, mode, SHARDS[2])
    await ask(engine, mode, "Thanks.")
    assert restated_once(llm.sent[2][-1]["content"])
    assert [llm.sent[1][-1]["content"], llm.sent[3][-1]["content"]] == [SHARDS[1], "Thanks."]


async def test_the_rewriters_words_stay_out_of_the_stream():
    llm = ScriptedLLM(script=["First.", "Plan a Norwegian trip.", "Second."])
    rewriter = summarizer_from(recapping(llm, pinned="Be kind."))
    engine = ENGINES["simple"](with_callbacks(llm, ConsolidationCallback("rewrite", rewriter=rewriter)))
    assert [await ask(engine, "astream_chat", shard) for shard in SHARDS[:2]] == ["First.", "Second."]
    assert "Plan a Norwegian trip." in llm.last
    assert "Be kind." not in str(llm.sent)


@pytest.mark.parametrize("workflow", [False, True])
async def test_a_function_agents_loop_stays_whole(workflow):
    llm = ScriptedLLM(script=[calls("fare", city="Oslo"), "Go."])
    agent = FunctionAgent(llm=with_callbacks(llm, ConsolidationCallback("restart")), tools=[fare])
    agent = AgentWorkflow([agent]) if workflow else agent
    assert str(await agent.run(SHARDS[2], chat_history=conversation()[:-1])) == "Go."
    assert [message["role"] for message in llm.sent[-1]] == ["user", "assistant", "tool"]
    assert restated_once(llm.last)
    assert llm.sent[-1][0] == llm.sent[0][0]


@pytest.mark.parametrize("role", ["user", "tool"])
@pytest.mark.parametrize("strategy", ["recap", "snowball", "restart"])
async def test_observations_are_not_the_users_words(strategy, role):
    llm = ScriptedLLM(script=[acts("fare", '{"city": "Oslo"}'), acts("fare", '{"city": "Bodo"}'), answers("Go.")])
    agent = ReActAgent(llm=with_callbacks(llm, ConsolidationCallback(strategy, pinned="Be kind.")), tools=[fare])
    agent.formatter.observation_role = role
    assert str(await agent.run(SHARDS[2], chat_history=conversation()[:-1])) == "Go."
    question, *steps = llm.sent[-1][-5:]
    assert restated_once(question["content"])
    assert steps[1::2] == [{"role": role, "content": "Observation: 80 euros"}] * 2
    assert [set(step) for step in steps] == [{"role", "content"}] * 4


async def test_a_react_retry_is_not_the_users_words():
    llm = ScriptedLLM(script=["Thought: hm\nAction: fare", answers("Go.")])
    await ReActAgent(llm=recapping(llm), tools=[fare]).run(SHARDS[2], chat_history=conversation()[:-1])
    question, _, complaint = llm.sent[-1][-3:]
    assert restated_once(question["content"])
    assert complaint["content"].startswith("Error while parsing")
    assert SHARDS[0] not in complaint["content"]


async def test_the_output_of_code_is_not_the_users_words():
    async def execute(code: str) -> str:
        return "42"

    llm = ScriptedLLM(script=["<execute>print(42)</execute>", "Go."])
    agent = CodeActAgent(llm=recapping(llm), code_execute_fn=execute)
    await agent.run(SHARDS[2], chat_history=conversation()[:-1])
    assert restated_once(llm.sent[-1][-3]["content"])
    assert SHARDS[0] not in llm.sent[-1][-1]["content"]


@pytest.mark.parametrize("function_calling", [True, False])
@pytest.mark.parametrize("wrap_first", [True, False])
async def test_structured_output(function_calling, wrap_first):
    reply = calls("Trip", place="Oslo") if function_calling else '{"place": "Oslo"}'
    llm = ScriptedLLM(default=reply, traits={"is_function_calling_model": function_calling})
    structured = recapping(llm).as_structured_llm(Trip) if wrap_first else recapping(llm.as_structured_llm(Trip))
    assert isinstance(structured, StructuredLLM)
    assert structured.chat(conversation()).raw == (await structured.achat(conversation())).raw == Trip(place="Oslo")
    for sent in llm.sent:
        assert restated_once(str(sent[-1]["content"]))
        assert ("JSON schema" in str(sent)) != function_calling


def test_tool_schemas_count_against_the_budget():
    llm, tool = ScriptedLLM(), FunctionTool.from_defaults(fare, description="The fare. " * 80)
    with_callbacks(llm, budget=Budget(700, reply=100)).chat_with_tools([tool], "Go?", long_conversation()[:-1])
    assert 300 < llm.sizes[-1] <= 600
    assert llm.sent[-1][-1]["content"] == "Go?"
    with pytest.raises(BudgetError, match="tools"):
        with_callbacks(llm, budget=Budget(300, reply=100)).chat_with_tools([tool], "Go?")


@pytest.mark.parametrize("kind", [ContextChatEngine, CondensePlusContextChatEngine])
@pytest.mark.parametrize("window", [1000, 16_000])
@pytest.mark.parametrize("mode", MODES)
async def test_every_source_is_read_in_a_request_that_fits_the_budget(kind, window, mode):
    llm = ScriptedLLM(traits={"context_window": window}, limit=900)
    budget = Budget(1000, reply=100)
    passages = ["The best passage.", *(f"Filler {n}. " * 40 for n in range(8)), "The second best."]
    wrapped = with_callbacks(llm, ConsolidationCallback("recap", budget=budget))
    engine = kind.from_defaults(ListRetriever(passages), llm=wrapped)
    for shard in SHARDS:
        llm.sent.clear()
        await ask(engine, mode, shard)
        assert all(passage[:16] in str(llm.sent) for passage in passages)
        assert "left out" not in str(llm.sent)
        assert all(shard in request[-1]["content"] for request in llm.sent)


def test_flat_prompts_are_fitted_too():
    llm, text = ScriptedLLM(), "word " * 2000
    wrapped = with_callbacks(llm, budget=Budget(400, reply=100))
    wrapped.complete(f"Begin. {text} End.")
    assert TokenCounter().text(llm.completed[-1]) <= 300
    wrapped.predict(PromptTemplate("{context_str}\nQ: {query_str}"), context_str=text, query_str="Why {text}?")
    assert llm.sizes[-1] <= 300
    assert llm.last.endswith("Q: Why {text}?")


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("kind", ["simple", "context"])
async def test_an_overflow_is_retried_smaller(kind, mode):
    llm = ScriptedLLM(limit=600)
    engine = ENGINES[kind](with_callbacks(llm))
    assert await ask(engine, mode, "Go?", chat_history=long_conversation()[:-1]) == "Perhaps Spain."
    assert len(llm.sizes) == 2
    assert llm.sizes[1] <= 600 < llm.sizes[0]


@pytest.mark.parametrize(("text", "attempts"), [("context_length_exceeded", 2), ("the server is down", 1)])
def test_there_is_one_retry_and_only_for_an_overflow(text, attempts):
    llm = ScriptedLLM(default=RuntimeError(text))
    with pytest.raises(RuntimeError, match=text):
        list(with_callbacks(llm).stream_chat(long_conversation()))
    assert len(llm.sent) == attempts


async def test_a_stream_that_has_begun_is_not_retried():
    class Breaks(ScriptedLLM):
        def chunks(self, messages, **kwargs):
            yield next(super().chunks(messages))
            raise RuntimeError("context_length_exceeded")

    llm = Breaks()
    with pytest.raises(RuntimeError):
        list(with_callbacks(llm).stream_chat(long_conversation()))
    with pytest.raises(RuntimeError):
        [chunk async for chunk in await with_callbacks(llm).astream_chat(long_conversation())]
    assert len(llm.sent) == 2


def test_in_a_callback_manager_it_names_the_way_that_works(caplog):
    llm = ScriptedLLM(callback_manager=CallbackManager([ConsolidationCallback()]))
    with pytest.raises(ConfigurationError, match="with_callbacks"):
        llm.chat(conversation())
    llm = ScriptedLLM(callback_manager=CallbackManager([ConsolidationCallback()]))
    ENGINES["context"](llm).chat("This engine discards the LLM's handlers.")
    gc.collect()
    assert "with_callbacks" in caplog.text


def test_flattened_history_is_reported_once(caplog):
    index = SummaryIndex([TextNode(text="Fjords are deep.")])
    engine = index.as_chat_engine(chat_mode="condense_question", llm=recapping(ScriptedLLM()))
    for shard in SHARDS:
        engine.chat(shard)
    assert caplog.text.count("condense_plus_context") == 1


def test_the_wrapper_passes_for_the_llm():
    llm = ScriptedLLM(system_prompt="Be brief.")
    wrapped = recapping(llm)
    wrapped.limit = 900
    assert (wrapped.metadata, wrapped.system_prompt, wrapped.limit) == (llm.metadata, "Be brief.", llm.limit)
    assert isinstance(wrapped, FunctionCallingLLM)
    assert not isinstance(recapping(MockLLM()), FunctionCallingLLM)
    assert wrapped.to_dict()["class_name"] == "unlost_llm"
    assert copy.deepcopy(wrapped).chat([ChatMessage(blocks=[TextBlock(text="Hi.")])]).message.content


def test_models_become_functions_and_budgets():
    llm = ScriptedLLM(traits={"context_window": 2048, "model_name": "little-known"})
    budget = budget_from(with_callbacks(llm, budget=Budget(500, reply=1)), reply=48, recap=0.1)
    assert (budget.max_tokens, budget.recap, budget.tokenizer) == (2000, 0.1, "little-known")
    assert summarizer_from(llm)("Sum up.") == "Perhaps Spain."
    assert summarizer_from(ScriptedLLM(traits={"is_chat_model": False}))("Sum up.") == "A completion."
    assert embedder_from(MockEmbedding(embed_dim=2))(["a", "b"]) == [[0.5, 0.5]] * 2


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: with_callbacks("gpt-4o"),
        lambda: with_callbacks(ScriptedLLM(), LlamaDebugHandler()),
        lambda: with_callbacks(ScriptedLLM(), budget=2000),
        lambda: ConsolidationCallback("summary"),
        lambda: summarizer_from(str),
        lambda: embedder_from(ScriptedLLM()),
        lambda: budget_from(ScriptedLLM(), reply=1, window=5),
        lambda: budget_from(ScriptedLLM(traits={"context_window": -1}), reply=1),
    ],
)
def test_mistakes_are_named(mistake):
    with pytest.raises(ConfigurationError):
        mistake()


def test_importing_without_the_framework_names_the_extra():
    code = "import sys; sys.modules['llama_index'] = None; import llama_index_unlost"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "MissingExtraError" in error
    assert 'pip install "unlost[llama-index]"' in error
