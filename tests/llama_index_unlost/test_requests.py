"""Which conversation a request belongs to, and what is recorded of it."""

import asyncio
import copy
import pickle

import pytest
from llama_index.core.agent.workflow import FunctionAgent, ReActAgent
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import ChatMessage, MockLLM

import unlost
from llama_index_unlost import ConsolidationCallback, TieredMemory, with_callbacks
from tests.llama_index_unlost.fakes import MODES, ListRetriever, ScriptedLLM, acts, answers, ask, calls
from tests.replays import replayed

BUDGET = unlost.Budget(400, reply=100)


def texts(model):
    return [[message["content"] or "" for message in sent] for sent in model.sent]


def engine(llm, memory):
    return ContextChatEngine.from_defaults(ListRetriever(), llm=llm, memory=TieredMemory(memory.conversation("c")))


@pytest.mark.parametrize("mode", MODES)
def test_an_engines_first_turn_draws_no_warning_and_the_next_is_recorded_as_sent(mode, opened, caplog):
    model, memory = ScriptedLLM(), opened(budget=BUDGET)
    for question in ("Hi", "And?"):
        asyncio.run(ask(engine(with_callbacks(model), memory), mode, question))
    assert replayed(memory, "c")[1] == texts(model)[1]
    assert "cannot see" not in caplog.text


def test_a_failed_first_turn_does_not_lend_its_budget_to_another_request(opened):
    model = ScriptedLLM(script=[RuntimeError("The service is down.")])
    failing = engine(llm := with_callbacks(model), opened(budget=BUDGET))
    with pytest.raises(RuntimeError):
        failing.chat("Hi")
    llm.chat([ChatMessage(long := "Hi, read this: " + "word " * 900)])
    assert model.last == long


def test_each_step_of_an_agent_is_recorded_as_it_was_sent(opened):
    def look():
        """Looks."""
        return "A fjord."

    model, memory = ScriptedLLM(script=[calls("look"), calls("look")]), opened()
    agent = FunctionAgent(llm=with_callbacks(model), tools=[look], system_prompt="Be brief.")

    async def run():
        await agent.run("What is there?", memory=TieredMemory(memory.conversation("c")))

    asyncio.run(run())
    assert replayed(memory, "c") == texts(model)


def test_copying_or_pickling_a_wrapped_llm_leaves_it_as_it_was():
    wrapped = with_callbacks(MockLLM(max_tokens=5), ConsolidationCallback(), budget=BUDGET)
    copy.copy(wrapped).max_tokens = 9
    pickle.dumps(wrapped)
    assert (wrapped.max_tokens, wrapped.budget, len(wrapped.policies)) == (5, BUDGET, 1)


@pytest.mark.parametrize("tokenizer", [None, str.split, unlost.TokenCounter("cl100k_base", margin=0.5)])
def test_a_pickled_llm_still_consolidates_and_fits(tokenizer, caplog):
    budget = unlost.Budget(400, reply=100, tokenizer=tokenizer)
    wrapped = with_callbacks(MockLLM(), ConsolidationCallback("recap"), budget=budget)
    said = [("user", "Plan a trip."), ("assistant", "word " * 900), ("user", "By train."), ("assistant", "Yes?")]
    messages = [ChatMessage(text, role=role) for role, text in [*said, ("user", "In May.")]]
    echo = wrapped.chat(messages).message.content
    assert pickle.loads(pickle.dumps(wrapped)).chat(messages).message.content == echo
    assert echo.count("word") < 300 and echo.count("By train.") == 2 and "pickle" not in caplog.text


def test_a_callback_that_cannot_be_pickled_is_reported(caplog):
    pickle.dumps(with_callbacks(MockLLM(), ConsolidationCallback(when=lambda messages: True)))
    assert "pickled without its callbacks" in caplog.text


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent])
def test_an_agents_step_counts_only_what_is_new(kind, opened):
    counted, pages = [], iter(range(9))

    def tokenizer(words):
        counted.append(words)
        return words.split()

    def read():
        """Reads."""
        return f"Page {next(pages)}."

    step = calls if kind is FunctionAgent else acts
    model = ScriptedLLM(script=[step("read") for _ in range(6)], default=answers("Done."))
    memory = opened(budget=unlost.Budget(4000, reply=100, tokenizer=tokenizer))

    async def run():
        await kind(llm=with_callbacks(model), tools=[read]).run("Read.", memory=TieredMemory(memory.conversation("c")))

    asyncio.run(run())
    assert "Page 0." in model.last
    assert sum(words.endswith("Page 0.") for words in counted) == 1
