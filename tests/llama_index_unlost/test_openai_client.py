"""Through the real OpenAILike client, against a scripted server on loopback."""

import pytest
from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.chat_engine import ContextChatEngine
from llama_index.core.llms import ChatMessage

import unlost
from llama_index_unlost import (
    ConsolidationCallback,
    HeadTailPostprocessor,
    TieredMemory,
    budget_from,
    memory_tools,
    summarizer_from,
    with_callbacks,
)
from tests.llama_index_unlost.fakes import MODES, ListRetriever, ask, assert_valid, chatter, said
from tests.openai_server import OpenAIServer, tool_call

OpenAILike = pytest.importorskip("llama_index.llms.openai_like").OpenAILike


class Trip(BaseModel):
    """A trip."""

    place: str


def client(server, **settings):
    usual = {"model": "local", "is_chat_model": True, "is_function_calling_model": True, "context_window": 1200}
    return OpenAILike(api_base=server.url, api_key="none", max_retries=0, **{**usual, **settings})


def history(count):
    return [ChatMessage(text, role=("user", "assistant")[n % 2]) for n, text in enumerate(chatter(count))]


async def test_a_rag_chat_with_all_three_plugins_is_never_rejected(open_chat):
    def size(request):
        return unlost.TokenCounter("cl100k_base").prompt(request["messages"])

    with OpenAIServer(default="A fair answer.", context_limit=1000, size=size) as server:
        llm = client(server)
        budget = budget_from(llm, reply=200)
        chat = open_chat(budget=budget, summarizer=summarizer_from(llm))
        engine = ContextChatEngine.from_defaults(
            ListRetriever([f"Passage {n}: " + " ".join(f"w{n}x{i}" for i in range(20)) for n in range(12)]),
            llm=with_callbacks(llm, ConsolidationCallback("recap"), budget=budget),
            node_postprocessors=[HeadTailPostprocessor(budget=budget)],
            memory=TieredMemory(chat),
        )
        for turn, question in enumerate(chatter(12)):
            assert await ask(engine, MODES[turn % 4], question) == "A fair answer."
            assert_valid(server.requests[-1]["messages"])
    assert not server.rejected
    assert "<earlier_summary>" in str(server.requests[-1])
    assert said(chat)[::2] == chatter(12)


@pytest.mark.parametrize("streaming", [True, False])
async def test_an_agents_calls_survive_a_restart(streaming, tmp_path):
    script = [tool_call("core_memory_append", label="human", content="Ada."), "Noted.", "Ada."]
    with OpenAIServer(script) as server:
        for question in ("I am Ada.", "Who am I?"):
            with unlost.Memory(tmp_path / "chat.db") as memory:
                chat = memory.conversation("c")
                agent = FunctionAgent(llm=with_callbacks(client(server)), tools=memory_tools(chat), streaming=streaming)
                await agent.run(question, memory=TieredMemory(chat))
    messages = server.requests[-1]["messages"]
    assert_valid(messages)
    assert [message["role"] for message in messages] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert messages[2]["tool_calls"] == script[0]["tool_calls"]
    assert "[human]\nAda." in messages[1]["content"]


@pytest.mark.parametrize("mode", MODES)
async def test_a_refusal_is_retried_once(mode, open_chat):
    with OpenAIServer(context_limit=700) as server:
        llm, memory = with_callbacks(client(server, context_window=8000)), TieredMemory(open_chat(max_tokens=1200))
        engine = ContextChatEngine.from_defaults(ListRetriever(), llm=llm, memory=memory)
        assert await ask(engine, mode, "Well?", chat_history=history(20)) == "OK."
        assert await ask(engine, mode, "And?") == "OK."
    assert (len(server.requests), len(server.rejected)) == (3, 1)


@pytest.mark.parametrize("native", [True, False])
async def test_the_clients_own_structured_output_is_kept(native):
    reply = '{"place": "Oslo"}' if native else tool_call("Trip", place="Oslo")
    with OpenAIServer(default=reply) as server:
        llm = with_callbacks(client(server, should_use_structured_outputs=native), ConsolidationCallback("recap"))
        structured = llm.as_structured_llm(Trip)
        assert structured.chat(history(3)).raw.place == "Oslo"
        assert list(structured.stream_chat(history(3)))[-1].raw.place == "Oslo"
        assert [chunk async for chunk in await structured.astream_chat(history(3))][-1].raw.place == "Oslo"
    for request in server.requests:
        assert ("response_format" in request) == native
        assert request["messages"][-1]["content"].count("Remark 0") == 1
