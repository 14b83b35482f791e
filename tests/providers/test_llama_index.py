"""LlamaIndex's clients, also behind the context engines, which call `predict` and get only a text back."""

import json

import pytest

import unlost
from tests.providers.chats import LLAMA_INDEX, look
from tests.providers.claude import Bedrock
from tests.providers.gpt import Chat, Ollama, Responses

pytest.importorskip("llama_index.core")

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.chat_engine import CondensePlusContextChatEngine, ContextChatEngine, SimpleChatEngine
from llama_index.core.retrievers import BaseRetriever
from llama_index.core.schema import NodeWithScore, TextNode

from llama_index_unlost import TieredMemory, summarizer_from, with_callbacks

WINDOW = 1500
BUDGET = unlost.Budget(WINDOW + 100, reply=100)


class Timetable(BaseRetriever):
    def _retrieve(self, query_bundle):
        return [NodeWithScore(node=TextNode(text="The ferry leaves at nine."), score=1.0)]


async def talk(engine, turns, way="chat"):
    for n in range(turns):
        reply = getattr(engine, way)(f"What is in harbour {n}?")
        reply = await reply if way.startswith("a") else reply
        if way == "stream_chat":
            list(reply.response_gen)
        elif way == "astream_chat":
            [chunk async for chunk in reply.async_response_gen()]


@pytest.mark.parametrize("engine", [ContextChatEngine, CondensePlusContextChatEngine])
@pytest.mark.parametrize("way", ["chat", "achat"])
async def test_the_server_puts_no_history_before_a_context_engines_prompt(engine, way, opened):
    with Responses(window=WINDOW) as service:
        llm = with_callbacks(LLAMA_INDEX["stored responses"][1](service.url), budget=BUDGET)
        memory = opened(budget=BUDGET, summarizer=summarizer_from(llm))
        for name, turns in (("first", 12), ("second", 1)):
            await talk(
                engine.from_defaults(Timetable(), llm=llm, memory=TieredMemory(memory.conversation(name))), turns, way
            )
    assert service.refusals == []
    assert "earlier_summary" in json.dumps(service.accepted)
    assert not any(body.get("previous_response_id") for body in service.accepted)


def test_without_memory_the_llm_still_tracks_its_responses():
    with Responses() as service:
        llm = with_callbacks(LLAMA_INDEX["stored responses"][1](service.url))
        llm.complete("Hello.")
        llm.complete("And now?")
    assert service.accepted[1]["previous_response_id"] == "resp_1"


@pytest.mark.parametrize(
    ("name", "double", "way"),
    [("chat", Chat, "chat"), *(("ollama", Ollama, way) for way in ("achat", "stream_chat", "astream_chat"))],
)
async def test_a_context_engine_learns_the_models_count(name, double, way, opened):
    with double(window=WINDOW, ratio=1.6) as service:
        llm = with_callbacks(
            LLAMA_INDEX[name][1](service.url, model="gpt-4o" if name == "chat" else "qwen3"), budget=BUDGET
        )
        memory = TieredMemory(opened(budget=BUDGET).conversation("c"))
        await talk(ContextChatEngine.from_defaults(Timetable(), llm=llm, memory=memory), 10, way)
    assert service.refusals == []
    assert max(service.sizes) > WINDOW / 2


@pytest.mark.parametrize("own", [False, True])
async def test_bedrock_keeps_its_thinking_and_reads_its_cache(own, opened):
    with Bedrock() as service:
        llm = LLAMA_INDEX["bedrock"][1](service.url, system_prompt_caching=own, tool_caching=own)
        agent = FunctionAgent(llm=with_callbacks(llm), tools=[look], system_prompt="Be brief.", streaming=not own)
        chat = opened(max_tokens=9000).conversation("c")
        for n in range(12):
            await agent.run(f"What is in harbour {n}?", memory=TieredMemory(chat))
    assert service.refusals == []
    assert json.dumps(service.accepted[5]).count('"signature"') == 5
    assert service.bill.read > service.bill.tokens / 2
    assert "cache" not in repr(chat.history())


async def test_a_bedrock_model_that_may_refuse_cache_points_gets_none(opened):
    with Bedrock() as service:
        llm = with_callbacks(LLAMA_INDEX["bedrock"][1](service.url, model="meta.llama3-1-70b-instruct-v1:0"))
        await talk(SimpleChatEngine.from_defaults(llm=llm, memory=TieredMemory(opened().conversation("c"))), 8)
    assert max(service.sizes) > 1024
    assert "cachePoint" not in json.dumps(service.accepted)
