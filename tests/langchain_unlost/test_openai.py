"""Through the real OpenAI client, against a scripted server on loopback."""

import pytest
from langchain_core.messages import HumanMessage
from pydantic import BaseModel

import langchain_unlost
import unlost
from langchain_unlost import ConsolidationCallback, budget_from, summarizer_from, with_callbacks, with_memory
from tests.langchain_unlost.fakes import COUNTER, PROMPT, SHARDS, WAYS, earlier_turns, fare, fill, said, thread
from tests.openai_server import OpenAIServer, tool_call

ChatOpenAI = pytest.importorskip("langchain_openai").ChatOpenAI
agents = pytest.mark.skipif("MemoryMiddleware" not in langchain_unlost.__all__, reason="needs langchain 1.x")


class Trip(BaseModel):
    country: str


def size(request):
    return COUNTER.prompt(request["messages"], request.get("tools", ()))


@pytest.fixture
def server():
    with OpenAIServer(size=size) as running:
        yield running


@pytest.fixture
def model(server):
    return ChatOpenAI(model="gpt-4o", base_url=server.url, api_key="none", max_retries=0)


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_a_rejected_prompt_is_shrunk_and_only_openais_fields_are_sent(way, server, model):
    memory = unlost.Memory(max_tokens=1000, summarizer=summarizer_from(model), summarizer_tokens=400)
    fill(memory.conversation("t"), 14)
    server.context_limit = 450
    chain = with_memory(PROMPT | model, memory)
    for question in ("How many?", "And now?"):
        WAYS[way](chain, {"input": question}, thread())
    assert len(server.rejected) == 1 and said(memory.conversation("t"))[28:] == ["How many?", "OK.", "And now?", "OK."]
    assert all(message.keys() == {"role", "content"} for message in server.requests[-1]["messages"])


def test_the_wrapper_keeps_the_profile_usage_and_native_structured_output(server, model):
    wrapped = with_callbacks(model, ConsolidationCallback("recap"))
    assert (wrapped.model_name, budget_from(wrapped, reply=1000).max_tokens) == ("gpt-4o", 127000)
    assert wrapped.profile == model.profile and wrapped.invoke("Hi").usage_metadata["input_tokens"] > 0
    server.replies = ['{"country": "Norway"}']
    trip = wrapped.with_structured_output(Trip).invoke([*earlier_turns(), HumanMessage(SHARDS[2])])
    request = server.requests[-1]
    assert trip == Trip(country="Norway") and request["response_format"]["type"] == "json_schema"
    assert SHARDS[0] in request["messages"][-1]["content"]


@agents
def test_an_agent_sends_the_same_request_through_the_wrapper(server, model):
    from langchain.agents import create_agent

    server.default = '{"country": "Norway"}'
    for either in (model, with_callbacks(model)):
        state = create_agent(either, [fare], response_format=Trip).invoke({"messages": ["Plan it."]})
        assert state["structured_response"] == Trip(country="Norway")
    assert server.requests[0] == server.requests[1]


@agents
@pytest.mark.parametrize("way", ["invoke", "events"])
def test_an_agent_with_memory_tools(way, server, model):
    from langchain.agents import create_agent

    memory = unlost.Memory(max_tokens=1800)
    fill(memory.conversation("t"), 40)
    server.context_limit, server.replies = 1800, [tool_call("core_memory_append", label="human", content="Name: Ada")]
    middleware = [langchain_unlost.ConsolidationMiddleware(), langchain_unlost.MemoryMiddleware(memory, tools=True)]
    WAYS[way](create_agent(model, [fare], middleware=middleware), {"messages": ["I am Ada."]}, thread())
    *_, call, result = server.requests[-1]["messages"]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"] and not server.rejected
    assert memory.conversation("t").blocks["human"] == "Name: Ada"
