"""Gives an example an empty folder, no network, and fakes under the names that the manual takes as given."""

import os
import socket
import sys
import types
from importlib import util
from unittest import mock

import pytest

import unlost

TEXTS = ["The refund window is 14 days.", "Parcels travel by sea.", "The shop opens at 9.", "Gifts can be exchanged."]


def langchain_names():
    from langchain_core.embeddings import DeterministicFakeEmbedding
    from langchain_core.vectorstores import InMemoryVectorStore

    from tests.langchain_unlost.fakes import RecordingModel

    profile = {"max_input_tokens": 16000}

    class ModelWithProfile(RecordingModel):
        if "profile" not in RecordingModel.model_fields:
            profile = property(lambda self: profile)

    embeddings = DeterministicFakeEmbedding(size=16)
    store = InMemoryVectorStore.from_texts(TEXTS, embeddings, [{"source": f"{n}.md"} for n in range(len(TEXTS))])
    return {"model": ModelWithProfile(profile=profile), "retriever": store.as_retriever(), "embeddings": embeddings}


def llama_index_names():
    from llama_index.core import MockEmbedding, Settings, VectorStoreIndex
    from llama_index.core.schema import TextNode

    from tests.llama_index_unlost.fakes import ScriptedLLM

    Settings.llm, Settings.embed_model = ScriptedLLM(), MockEmbedding(embed_dim=16)
    index = VectorStoreIndex([TextNode(text=text) for text in TEXTS])
    return {"llm": Settings.llm, "index": index, "embed_model": Settings.embed_model}


@pytest.fixture
def namespace(monkeypatch, tmp_path):
    """A page's globals. Whatever the page does to the process's settings is undone."""
    resolve = socket.getaddrinfo

    def loopback_only(host, *arguments, **options):
        if host not in ("127.0.0.1", "::1", "localhost"):
            raise ConnectionError(f"A block tried to reach {host}. Put <!-- not run: reason --> before it.")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "page", module := types.ModuleType("page"))
    names = vars(module)
    if util.find_spec("langchain_core") and util.find_spec("numpy"):  # LangChain's fake embeddings need it.
        names.update(langchain_names())
    if util.find_spec("llama_index"):
        from llama_index.core import Settings
        from llama_index.core.instrumentation import get_dispatcher

        monkeypatch.setattr(Settings, "__dict__", {})
        monkeypatch.setattr(get_dispatcher(), "event_handlers", list(get_dispatcher().event_handlers))
        names.update(llama_index_names())
    with mock.patch.dict(os.environ, LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false"):
        yield names
    for value in list(names.values()):
        if isinstance(value, unlost.Memory):
            value.close()
