from types import SimpleNamespace

import pytest

from unlost.search import vector_search


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """Vector search rests after a slow failure, and a busy machine can make any failure slow."""
    monkeypatch.setattr(vector_search, "time", SimpleNamespace(monotonic=lambda: 0.0))
