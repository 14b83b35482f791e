"""A short conversation with real services. Only `nox -s live` collects this file."""

import logging
import os

import pytest
from langchain.agents import create_agent
from langchain.chat_models import init_chat_model
from langgraph.checkpoint.memory import InMemorySaver

import unlost
from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware
from tests.providers.chats import CONFIG, look, questions

MODELS = [name.strip() for name in os.environ.get("UNLOST_LIVE", "").split(",") if name.strip()]


@pytest.fixture
def no_cloud_metadata():
    """Your own credentials apply here."""


@pytest.mark.parametrize("name", MODELS)
def test_no_request_is_refused(name, caplog):
    with unlost.Memory(max_tokens=4000) as memory, caplog.at_level(logging.WARNING, "unlost"):
        middleware = [MemoryMiddleware(memory, tools=True), ConsolidationMiddleware()]
        system = "Call look before each answer. Answer in about 200 words."
        agent = create_agent(
            init_chat_model(name), [look], system_prompt=system, middleware=middleware, checkpointer=InMemorySaver()
        )
        for text in questions(12):
            state = agent.invoke({"messages": [("user", text)]}, CONFIG)
    assert state["messages"][-1].text
    assert "refused" not in caplog.text
