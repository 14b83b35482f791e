import pytest

import langchain_unlost

# Agents need langchain 1.x.
collect_ignore_glob = [] if "ConsolidationMiddleware" in langchain_unlost.__all__ else ["test_agent_*.py"]


@pytest.fixture(autouse=True)
def no_remote_tracing(monkeypatch):
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
