"""Keeps every test offline and repeatable, and skips the folders of frameworks that are not installed."""

import asyncio
import gc
import importlib.util
import os
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiktoken.load
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

import unlost
from tests import postgres

settings.register_profile(
    "quick", derandomize=True, deadline=None, max_examples=40, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")
# Hypothesis also draws from the literals of whichever local modules happen to be loaded, and has no setting against it.
providers._get_local_constants = lambda: providers._local_constants

FRAMEWORKS = {"langchain_unlost": "langchain_core", "llama_index_unlost": "llama_index"}
collect_ignore = [folder for folder, module in FRAMEWORKS.items() if not importlib.util.find_spec(module)]


def pytest_collection_finish():
    gc.freeze()  # Or each full collection walks both frameworks, and stalls some test for a second.


@pytest.fixture(autouse=True)
def on_one_day():
    """Prompts hold dates, and tests compare prompts that were made seconds apart."""
    if (left := -time.time() % 86_400) < 45:
        time.sleep(left + 1)


@pytest.fixture
def caplog(caplog):
    """Without what finalizers log when an earlier test's objects are collected."""
    gc.collect()
    caplog.clear()
    return caplog


@pytest.fixture(autouse=True, scope="session")
def aiosqlite_connections():
    connections = []
    with pytest.MonkeyPatch.context() as patch:
        if importlib.util.find_spec("aiosqlite"):
            from aiosqlite import connect

            def listed(*arguments, **settings):
                connections.append(connect(*arguments, **settings))
                return connections[-1]

            patch.setattr("aiosqlite.connect", listed)
        yield connections


@pytest.fixture(autouse=True)
def no_aiosqlite_thread_is_left(aiosqlite_connections):
    """The memory that a LlamaIndex engine makes for itself opens a connection, with a thread, and never closes it."""
    yield
    while aiosqlite_connections:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(asyncio.run, aiosqlite_connections.pop().close()).result()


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


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    if not postgres.pgbouncer():
        (pytest.fail if os.environ.get("UNLOST_REQUIRE_POSTGRES") else pytest.skip)("needs apt-get install pgbouncer")
    pooler = postgres.Pooler(postgres_server)
    yield pooler
    pooler.remove()


@pytest.fixture(params=["sqlite", "postgres", "pgbouncer"])
def database(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return str(tmp_path / "memory.db")
    return request.getfixturevalue(f"{request.param}_server").new_url()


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
