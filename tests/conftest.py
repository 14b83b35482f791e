"""Keeps every test offline and repeatable, and skips the folders of frameworks that are not installed."""

import importlib.util
import os

import pytest
import tiktoken.load
from hypothesis import HealthCheck, settings

import unlost
from tests import postgres

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")

FRAMEWORKS = {"langchain_unlost": "langchain_core", "llama_index_unlost": "llama_index"}
collect_ignore = [folder for folder, module in FRAMEWORKS.items() if not importlib.util.find_spec(module)]


@pytest.fixture(autouse=True, scope="session")
def no_vocabulary_downloads():
    def refuse(address):
        raise ConnectionError(f"tests do not download {address}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiktoken.load, "read_file", refuse)
        yield


@pytest.fixture(scope="session")
def postgres_server():
    if not (postgres.binaries() and importlib.util.find_spec("psycopg")):
        reason = "needs a PostgreSQL server's binaries (apt-get install postgresql) and the postgres extra"
        (pytest.fail if os.environ.get("UNLOST_REQUIRE_POSTGRES") else pytest.skip)(reason)
    server = postgres.Server("fsync=off")
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "memory.db")
    return request.getfixturevalue("postgres_server").new_url()


@pytest.fixture
def opened():
    """Builds Memory objects, and closes them after the test."""
    memories = []

    def build(*arguments, **settings):
        memories.append(unlost.Memory(*arguments, **settings))
        return memories[-1]

    yield build
    for memory in memories:
        memory.close()
