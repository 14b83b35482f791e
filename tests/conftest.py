"""Keeps every test offline and repeatable, and skips the folders of frameworks that are not installed."""

import importlib.util

import pytest
import tiktoken.load
from hypothesis import HealthCheck, settings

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
