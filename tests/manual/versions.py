"""The examples are written for the newest frameworks. With others they run as far as they can."""

import contextlib
import os
from importlib import metadata

import pytest
from packaging.version import Version

import unlost

NEWEST = {
    "langchain": "1.1",
    "langchain-classic": "1",
    "langchain-community": "0.4",
    "llama-index-core": "0.14",
    "matplotlib": "3",
    "qdrant-client": "1",
}
OURS = ("unlost", "langchain_unlost", "llama_index_unlost")


def is_newest():
    try:
        return all(Version(metadata.version(name)) >= Version(least) for name, least in NEWEST.items())
    except metadata.PackageNotFoundError:
        return False


def lacks_a_package(error, names):
    if isinstance(error, unlost.ConfigurationError):
        return "pip install -U" in str(error)
    if isinstance(error, NameError):
        return error.name in {"model", "retriever", "embeddings", "llm", "index", "embed_model"} - names.keys()
    return isinstance(error, unlost.MissingExtraError) or (error.name or "").partition(".")[0] not in OURS


@contextlib.contextmanager
def skipping_what_is_not_installed(names):
    try:
        yield
    except (ImportError, NameError, unlost.ConfigurationError) as error:
        if os.environ.get("UNLOST_REQUIRE_DOCS") or is_newest() or not lacks_a_package(error, names):
            raise
        pytest.skip(f"needs a package that is missing or too old: {error}")
