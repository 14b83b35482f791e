"""Counts correct themselves, in each conversation apart."""

import json
import random

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN, LLAMA_INDEX
from tests.providers.double import prose
from tests.providers.gpt import CachingOllama, Chat, Ollama, Responses
from unlost.providers.calibration import TokenCalibration

WINDOW, TURNS = 1500, 20
BUDGET = unlost.Budget(WINDOW + 100, reply=100)


class Silent(Chat):
    """Reports no usage."""

    def answer(self, body):
        return {**super().answer(body), "usage": None}


def langchain_model(url, memory, budget):
    model = LANGCHAIN["chat"][1](url)
    from langchain_unlost import with_callbacks, with_memory

    model = with_memory(with_callbacks(model, budget=budget), memory)
    return lambda text, name="c": model.invoke(text, {"configurable": {"thread_id": name}})


def langchain_chain(url, memory, budget):
    model = LANGCHAIN["chat"][1](url)
    from langchain_core.output_parsers import StrOutputParser
    from langchain_core.prompts import ChatPromptTemplate

    from langchain_unlost import with_memory

    template = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])
    chain = with_memory(template | model | StrOutputParser(), memory)
    return lambda text, name="c": chain.invoke({"input": text}, {"configurable": {"thread_id": name}})


def llama_index_engine(url, memory, budget):
    llm = LLAMA_INDEX["chat"][1](url)
    from llama_index.core.chat_engine import SimpleChatEngine

    from llama_index_unlost import TieredMemory, with_callbacks

    llm = with_callbacks(llm, budget=budget)
    return lambda text, name="c": SimpleChatEngine.from_defaults(
        llm=llm, memory=TieredMemory(memory.conversation(name))
    ).chat(text)


APPS = pytest.mark.parametrize("app", [langchain_model, langchain_chain, llama_index_engine])


@APPS
@pytest.mark.parametrize(("double", "refusals"), [(Chat, 0), (Silent, 1)])
def test_usage_prevents_a_refusal_and_one_refusal_prevents_the_next(app, double, refusals, opened):
    with double(window=WINDOW, ratio=1.8) as service:
        ask = app(service.url, opened(budget=BUDGET), BUDGET)
        for n in range(TURNS):
            ask(f"What is in harbour {n}?")
    assert len(service.refusals) == refusals
    assert max(service.sizes[TURNS // 2 :]) > WINDOW / 2


@APPS
def test_what_one_conversation_teaches_does_not_shrink_another(app, opened):
    def second_conversation(first_turns):
        with Chat(ratio=3) as service:
            ask = app(service.url, opened(budget=BUDGET), BUDGET)
            for n in range(first_turns):
                ask(f"What is in harbour {n}?", "first")
            ask("Read this: " + "the ferry leaves " * 300, "second")
        return service.accepted[-1]["messages"]

    assert second_conversation(4) == second_conversation(0)


def test_without_memory_nothing_is_learned_between_requests():
    def last_request(earlier_turns):
        with Chat(ratio=3) as service:
            model = LANGCHAIN["chat"][1](service.url)
            from langchain_unlost import with_callbacks

            model = with_callbacks(model, budget=BUDGET)
            history = [("user", "the ferry leaves " * 130), ("ai", "Yes."), ("user", "the kiln burns " * 130)]
            for _ in range(earlier_turns):
                model.invoke(history[:1])
            model.invoke(history)
        return service.accepted[-1]["messages"]

    assert last_request(2) == last_request(0)


def test_a_short_sample_and_small_changes_leave_the_limit_alone():
    learned = TokenCalibration()
    learned.observe(20, 400, 8000)
    assert learned.limit(8000) == 8000
    learned.observe(4000, 6000, 8000)
    limit = learned.limit(8000)
    assert 4800 < limit <= 8000 / 1.5
    learned.observe(4000, 5700, 5000)
    assert learned.limit(8000) == limit
    learned.observe(4900, 4900, limit)
    assert learned.limit(8000) == 8000


def test_tool_schemas_that_cost_less_than_counted_do_not_hide_the_ratio():
    def theirs(counted):
        return 500 + int(1.5 * (counted - 1000))

    learned = TokenCalibration()
    for counted in (1050, 1700, 6000, 3000):
        learned.observe(counted, theirs(counted), learned.limit(10_000))
        assert counted == 1050 or 8500 < theirs(learned.limit(10_000)) <= 10_000


@pytest.mark.parametrize(("double", "first"), [(Ollama, 5), (CachingOllama, 500)])
def test_ollama_is_never_sent_more_than_its_window(double, first, opened):
    """Where its count leaves out the cached part, that must not undo what the first request taught."""
    with double(window=WINDOW, ratio=1.4) as service:
        model, memory = LANGCHAIN["ollama"][1](service.url), opened(max_tokens=WINDOW)
        from langchain_unlost import with_memory

        for n in range(TURNS):
            with_memory(model, memory).invoke(f"Read this. {prose(random.Random(n), 30 if n else first)}", CONFIG)
    assert service.refusals == []
    assert max(service.sizes[TURNS // 2 :]) > 0.75 * WINDOW


def test_a_correction_never_makes_a_request_impossible(opened):
    with Chat(ratio=3) as service:
        model = LANGCHAIN["chat"][1](service.url)
        from langchain.agents import create_agent

        from langchain_unlost import MemoryMiddleware

        middleware = [MemoryMiddleware(opened(max_tokens=1000))]
        agent = create_agent(model, system_prompt="Be brief. " * 200, middleware=middleware)
        for text in ("Hello.", "And now?"):
            agent.invoke({"messages": text}, CONFIG)
    assert service.accepted[-1]["messages"][-1]["content"].endswith("And now?")


class Unreasoning(Responses):
    def answer(self, body):
        reply = super().answer(body)
        return {**reply, "output": reply["output"][1:]}

    def check(self, items):
        """No item of such a model has a reasoning item to be parted from."""


@pytest.mark.parametrize("double", [Responses, Unreasoning])
def test_the_servers_history_is_continued_only_while_it_equals_memorys_prompt(double, opened):
    with double(window=WINDOW) as service:
        model, memory = LANGCHAIN["stored responses"][1](service.url), opened(max_tokens=WINDOW)
        from langchain_unlost import with_memory

        for n in range(TURNS):
            if n == 3:
                memory.conversation("c").blocks["human"] = "Allergic to peanuts."
            with_memory(model, memory).invoke(f"What is in harbour {n}?", CONFIG)
    assert service.refusals == []
    assert ["previous_response_id" in body for body in service.accepted[:5]] == [False, True, True, False, True]
    assert all("peanuts" in json.dumps(context) for context in service.contexts[3:])
