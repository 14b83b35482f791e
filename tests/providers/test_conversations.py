"""Long conversations through each framework's real clients. None of their requests is refused."""

import json

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN, LLAMA_INDEX, look, picture, questions, with_picture

STRATEGIES = ["auto", "recap", "snowball", "restart", "rewrite"]
STREAMED = ("anthropic", "bedrock", "mistral", "ollama")
TURNS, WINDOW = 12, 5000
SERVICE = {"window": WINDOW, "ratio": 1.4}


def memory():
    return unlost.Memory(max_tokens=WINDOW)


def settings(strategy):
    return {"rewriter": lambda prompt: "Plan the whole trip."} if strategy == "rewrite" else {}


def cases(clients):
    """Every strategy with the strictest service, and one each with the others."""
    others = [(name, STRATEGIES[n % 5]) for n, name in enumerate(clients) if name != "anthropic"]
    return [*(("anthropic", strategy) for strategy in STRATEGIES), *others]


@pytest.mark.parametrize(("name", "strategy"), cases(LANGCHAIN))
def test_a_langchain_agent(name, strategy):
    double, client = LANGCHAIN[name]
    with double(seed=STRATEGIES.index(strategy) % 4, **SERVICE) as service, memory() as held:
        model = client(service.url)
        from langchain.agents import create_agent
        from langgraph.checkpoint.memory import InMemorySaver

        from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware

        middleware = [MemoryMiddleware(held, tools=True), ConsolidationMiddleware(strategy, **settings(strategy))]
        agent = create_agent(
            model, [look], system_prompt="Be brief.", middleware=middleware, checkpointer=InMemorySaver()
        )
        for n, text in enumerate(questions(TURNS)):
            agent.invoke({"messages": [("user", with_picture(text) if n == 5 else text)]}, CONFIG)
    assert service.refusals == []
    assert "earlier_messages" in json.dumps(service.accepted)


@pytest.mark.parametrize(("name", "strategy"), [("anthropic", "auto"), *cases(LLAMA_INDEX)[5:]])
@pytest.mark.usefixtures("llama_index_anthropic")
async def test_a_llama_index_agent(name, strategy):
    double, client = LLAMA_INDEX[name]
    with double(seed=STRATEGIES.index(strategy) % 4, **SERVICE) as service, memory() as held:
        llm = client(service.url)
        from llama_index.core.agent.workflow import FunctionAgent
        from llama_index.core.llms import ChatMessage, ImageBlock, TextBlock

        from llama_index_unlost import ConsolidationCallback, TieredMemory, memory_tools, with_callbacks

        chat = held.conversation("c")
        llm = with_callbacks(llm, ConsolidationCallback(strategy, **settings(strategy)))
        agent = FunctionAgent(
            llm=llm, tools=[look, *memory_tools(chat)], system_prompt="Be brief.", streaming=name in STREAMED
        )
        for n, text in enumerate(questions(TURNS)):
            blocks = [TextBlock(text=text), *[ImageBlock(image=picture())] * (n == 5)]
            await agent.run(ChatMessage(blocks=blocks), memory=TieredMemory(chat))
    assert service.refusals == []
    assert "earlier_messages" in json.dumps(service.accepted)


@pytest.mark.parametrize("name", ["anthropic", "older claude", "responses", "gemini"])
def test_a_tool_loop_that_outgrows_the_window(name):
    double, client = LANGCHAIN[name]
    with double(steps=(24, 24), window=1500) as service, unlost.Memory(max_tokens=1500) as held:
        model = client(service.url)
        from langchain.agents import create_agent

        from langchain_unlost import MemoryMiddleware

        create_agent(model, [look], middleware=[MemoryMiddleware(held)]).invoke({"messages": "Audit it."}, CONFIG)
    assert service.refusals == []
    assert "earlier_messages" in json.dumps(service.accepted[-1])


@pytest.mark.parametrize(("name", "version"), [("responses", "v0"), ("responses", "v1"), ("anthropic", "v1")])
def test_each_form_of_a_langchain_reply_with_strict_tools(name, version):
    double, client = LANGCHAIN[name]
    with double(steps=(0, 4)) as service, unlost.Memory(max_tokens=1500, keep_tool_traffic=False) as held:
        model = client(service.url, output_version=version)
        from langchain_core.messages import ToolMessage

        from langchain_unlost import memory_tools, with_memory

        chain = with_memory(model, held).bind_tools([look, *memory_tools(held)[2:3]], strict=True)
        for text in questions(6):
            reply = chain.invoke(text, CONFIG)
            while calls := reply.tool_calls:
                reply = chain.invoke([ToolMessage(look(call["id"]), tool_call_id=call["id"]) for call in calls], CONFIG)
    assert service.refusals == []
    assert "earlier_messages" in json.dumps(service.accepted)
