"""Gives an example an empty folder, no network, and the stand-ins that the manual takes as given."""

import os
import socket
import sys
import types
from importlib import util
from unittest import mock

import pytest

import unlost
from tests.manual.stand_ins import Script, langchain_names, llama_index_names


@pytest.fixture
def script():
    return Script()


@pytest.fixture
def namespace(monkeypatch, tmp_path, script):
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
        names.update(langchain_names(script))
    if util.find_spec("llama_index"):
        from llama_index.core import Settings
        from llama_index.core.instrumentation import get_dispatcher

        monkeypatch.setattr(Settings, "__dict__", {})
        monkeypatch.setattr(get_dispatcher(), "event_handlers", list(get_dispatcher().event_handlers))
        names.update(llama_index_names(script))
    with mock.patch.dict(os.environ, LANGSMITH_TRACING_V2="false", LANGCHAIN_TRACING_V2="false"):
        yield names
    for value in list(names.values()):
        if isinstance(value, unlost.Memory):
            value.close()
