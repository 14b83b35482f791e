from types import SimpleNamespace

import pytest

from unlost.search import vectors


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    """Vector search rests after a slow failure, and a busy machine can make any failure slow."""
    monkeypatch.setattr(vectors, "time", SimpleNamespace(monotonic=lambda: 0.0))
