import pytest

import langchain_unlost
import unlost

# Agents need langchain 1.x.
collect_ignore_glob = [] if "ConsolidationMiddleware" in langchain_unlost.__all__ else ["test_agent_*.py"]


@pytest.fixture(autouse=True)
def no_remote_tracing(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")


@pytest.fixture
def memory():
    with unlost.Memory(max_tokens=600) as opened:
        yield opened


@pytest.fixture
def chat(memory):
    return memory.conversation("t")
