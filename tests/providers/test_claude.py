"""Thinking stays wherever it is valid, and the cache is read."""

import json
import random
from datetime import datetime, timedelta, timezone

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN, LLAMA_INDEX, look, questions
from tests.providers.claude import Anthropic
from tests.providers.double import prose

pytest.importorskip("langchain_anthropic")

from langchain.agents import create_agent
from langchain.agents.middleware import wrap_model_call
from langchain_anthropic.middleware import AnthropicPromptCachingMiddleware
from langchain_core.messages import HumanMessage, SystemMessage
from langchain_core.prompts import ChatPromptTemplate
from langgraph.checkpoint.memory import InMemorySaver

from langchain_unlost import (
    ConsolidationCallback,
    ConsolidationMiddleware,
    MemoryMiddleware,
    with_callbacks,
    with_memory,
)

TEMPLATE = ChatPromptTemplate([("system", "Be brief."), ("placeholder", "{history}"), ("human", "{input}")])
ADDED = {"type": "tool_addition", "tool": {"type": "tool_reference", "name": "look"}}


@pytest.fixture
def service():
    with Anthropic() as double:
        yield double
    assert double.refusals == []


def claude(service, **options):
    return LANGCHAIN["anthropic"][1](service.url, **options)


def talk(model, middleware, texts, tools=(), system="Be brief."):
    agent = create_agent(model, list(tools), system_prompt=system, middleware=middleware, checkpointer=InMemorySaver())
    for text in texts:
        agent.invoke({"messages": text if isinstance(text, list) else [("user", text)]}, CONFIG)


def thoughts(body):
    return json.dumps(body).count('"signature"')


def marks(body):
    return json.dumps(body).count('"cache_control"')


def plain(count):
    return [f"What is in harbour {n}?" for n in range(count)]


def test_all_thinking_stays_while_nothing_changes_even_for_a_new_process(service, tmp_path):
    for text in plain(4):
        with unlost.Memory(str(tmp_path / "memory.db"), max_tokens=8000) as memory:
            talk(claude(service), [MemoryMiddleware(memory, tools=True)], [text], [look])
    assert list(map(thoughts, service.accepted)) == list(range(len(service.accepted)))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("attached", ["wrapper", "callback"])
def test_only_the_thinking_after_a_restated_turn_goes(service, attached, streamed):
    callback, history = ConsolidationCallback("recap"), []
    model = claude(service, thinking={"type": "adaptive"})
    model = with_callbacks(model, callback) if attached == "wrapper" else model
    chain = (TEMPLATE | model).with_config(callbacks=[callback] * (attached == "callback"))
    for text in ["Plan a trip for me.", "It must be in Norway.", "New topic: write a poem.", "New topic: a joke."]:
        given = {"history": history, "input": text}
        first, *rest = chain.stream(given) if streamed else [chain.invoke(given)]
        history = [*history, HumanMessage(text), sum(rest, first)]
    assert list(map(thoughts, service.accepted)) == [0, 1, 1, 2]


def test_a_change_that_unlost_cannot_see_costs_one_refusal(opened):
    turns = iter(range(99))

    @wrap_model_call
    def changes_on_the_wire(request, handler):
        extra = {"system": "Be kind."} if next(turns) >= 2 else {}
        return handler(request.override(model_settings={"extra_body": extra}))

    with Anthropic() as service:
        talk(claude(service), [MemoryMiddleware(opened()), changes_on_the_wire], plain(5))
    assert (len(service.refusals), list(map(thoughts, service.accepted))) == (1, [0, 1, 0, 1, 2])


@pytest.mark.parametrize("lifetime", [None, "5m", "1h"])
def test_the_cache_is_read_with_or_without_the_middleware(service, opened, lifetime):
    caching = [AnthropicPromptCachingMiddleware(ttl=lifetime)] if lifetime else []
    middleware = [MemoryMiddleware(opened(max_tokens=6000)), ConsolidationMiddleware(), *caching]
    talk(claude(service), middleware, questions(16), [look])
    assert service.bill.read > service.bill.tokens / 2


def test_a_chain_reads_the_cache_although_its_template_surrounds_the_question(service, opened):
    template = ChatPromptTemplate([("placeholder", "{history}"), ("human", "Passages: {context}\n\n{input}")])
    chain = with_memory(template | claude(service), opened(max_tokens=8000))
    for n, text in enumerate(plain(20)):
        chain.invoke({"input": text, "context": prose(random.Random(n), 100)}, CONFIG)
    assert service.bill.read > 3 * service.bill.written > 0


def test_the_system_prompt_is_read_from_the_cache_after_an_eviction(service, opened):
    model, memory, system = (
        claude(service),
        opened(max_tokens=3000),
        prose(random.Random(0), 1200),
    )
    for text in plain(14):
        read = service.bill.read
        talk(model, [MemoryMiddleware(memory)], [text], system=system)
        if "earlier_messages" in json.dumps(service.accepted[-1]):
            assert service.bill.read - read >= service.tokens(system)
    assert "earlier_messages" in json.dumps(service.accepted[-1])


def test_bedrock_gets_cache_points(opened):
    double, client = LANGCHAIN["bedrock"]
    with double() as service:
        talk(client(service.url), [MemoryMiddleware(opened(max_tokens=8000))], plain(12), [look])
    assert service.refusals == []
    assert service.bill.read > service.bill.tokens / 2


def test_a_recent_gpt_gets_breakpoints_on_stable_questions_and_an_older_one_none(opened):
    double, client = LANGCHAIN["responses"]
    for name, expected in (("gpt-5.6", True), ("gpt-5", False)):
        with double() as service:
            talk(client(service.url, model=name), [MemoryMiddleware(opened(max_tokens=8000))], plain(8))
        assert ("prompt_cache_breakpoint" in json.dumps(service.accepted[-1]["input"][:-1])) == expected


def test_the_apps_breakpoints_come_first_and_never_pile_up(service, opened):
    mark = {"type": "ephemeral", "ttl": "1h"}
    texts = [[HumanMessage([{"type": "text", "text": text, "cache_control": mark}])] for text in plain(8)]
    talk(claude(service), [MemoryMiddleware(opened(max_tokens=8000))], texts)
    assert [marks(message) for message in service.accepted[-1]["messages"][::2]] == [0] * 4 + [1] * 4


def test_nothing_is_written_after_a_system_prompt_that_always_changes(service, opened):
    memory = opened(max_tokens=8000)
    for n, text in enumerate(plain(5)):
        talk(claude(service), [MemoryMiddleware(memory)], [text], system=prose(random.Random(n), 1200))
    assert service.bill.written == 0


@pytest.mark.parametrize(("minutes", "wanted", "marked"), [(1, True, True), (10, True, False), (1, False, False)])
def test_nothing_is_written_when_turns_come_slowly_or_the_app_says_so(service, opened, minutes, wanted, marked):
    memory, now = opened(max_tokens=8000, cache_breakpoints=wanted), datetime.now(timezone.utc)
    for ago in (3, 2, 1):
        said = [{"role": role, "content": prose(random.Random(ago), 300)} for role in ("user", "assistant")]
        memory.conversation("c").add(*said, at=now - ago * timedelta(minutes=minutes))
    with_memory(claude(service), memory).invoke("And now?", CONFIG)
    assert bool(marks(service.accepted[0])) == marked


@pytest.mark.parametrize("plugin", ["memory", "budget"])
def test_a_mid_conversation_block_stays_in_place_and_outlives_its_turn(service, opened, plugin):
    model, middleware = claude(service), [MemoryMiddleware(opened(max_tokens=1000))]
    if plugin == "budget":
        model, middleware = with_callbacks(model, budget=unlost.Budget(1100, reply=100)), []
    talk(model, middleware, ["Hello.", [HumanMessage("And now?"), SystemMessage([ADDED])], *plain(8)])
    roles = [[message["role"] for message in body["messages"]] for body in service.accepted]
    assert [listed.index("system") for listed in (roles[1], roles[2], roles[-1])] == [3, 3, 1]
    assert "tool_addition" not in json.dumps([body["system"] for body in service.accepted])


@pytest.mark.usefixtures("llama_index_anthropic")
@pytest.mark.parametrize("wrapped", [True, False])
def test_a_llama_index_engine_is_never_refused_and_caches_if_wrapped(service, opened, wrapped):
    from llama_index.core.chat_engine import SimpleChatEngine

    import llama_index_unlost

    llm = LLAMA_INDEX["anthropic"][1](service.url)
    memory = llama_index_unlost.TieredMemory(opened(max_tokens=4000).conversation("c"))
    engine = SimpleChatEngine.from_defaults(
        llm=llama_index_unlost.with_callbacks(llm) if wrapped else llm, memory=memory
    )
    for text in plain(24):
        engine.chat(text)
    assert thoughts(service.accepted[3]) == 3
    assert service.accepted[-1]["messages"][1]["content"] != service.accepted[3]["messages"][1]["content"]
    assert (service.bill.read > service.bill.tokens / 3) == wrapped
