import functools
import hashlib
import os
import tempfile
import threading

import pytest
import tiktoken.load

from unlost import TokenCounter
from unlost.tokens import vocabulary
from unlost.tokens.sources import estimate

TEXT = "The committee postponed its decision. 委员会推迟了表决。"
ADDRESS = "https://openaipublic.blob.core.windows.net/encodings/cl100k_base.tiktoken"
FILE = hashlib.sha1(ADDRESS.encode()).hexdigest()


@pytest.fixture(autouse=True)
def fresh_process(monkeypatch, tmp_path):
    monkeypatch.setattr(vocabulary, "_load", functools.cache(vocabulary._load.__wrapped__))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.delenv("TIKTOKEN_CACHE_DIR", raising=False)
    monkeypatch.delenv("DATA_GYM_CACHE_DIR", raising=False)


@pytest.fixture
def shipped():
    files = [folder / FILE for folder in vocabulary._folders() if (folder / FILE).is_file()]
    return files[0].read_bytes() if files else pytest.skip("no vocabulary on disk")


def hide_llama_index(monkeypatch):
    folders = vocabulary._folders
    monkeypatch.setattr(vocabulary, "_folders", lambda: (one for one in folders() if "llama_index" not in one.parts))


def test_llama_indexs_vocabulary_is_used_and_the_environment_left_as_it_was(shipped, caplog):
    assert TokenCounter("cl100k_base").text("hello world") == 2
    assert "TIKTOKEN_CACHE_DIR" not in os.environ
    assert not caplog.records


def test_a_vocabulary_is_downloaded_once_and_then_read_from_disk(shipped, monkeypatch, tmp_path):
    hide_llama_index(monkeypatch)
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(vocabulary, "DOWNLOAD_SECONDS", 60)
    downloads = []
    monkeypatch.setattr(tiktoken.load, "read_file", lambda address: downloads.append(address) or shipped)
    for _ in range(2):
        vocabulary._load.cache_clear()
        assert TokenCounter("cl100k_base").text("hello world") == 2
    assert downloads == [ADDRESS]


@pytest.mark.parametrize("fault", ["fails", "hangs", "is garbage"])
@pytest.mark.parametrize("damaged_file", [False, True])
def test_offline_there_is_one_warning_and_an_estimate(fault, damaged_file, monkeypatch, tmp_path, caplog):
    hide_llama_index(monkeypatch)
    monkeypatch.setattr(vocabulary, "DOWNLOAD_SECONDS", 0.05)
    if damaged_file:
        (tmp_path / "data-gym-cache").mkdir()
        (tmp_path / "data-gym-cache" / FILE).write_text("half a file")
    released, waited_out = threading.Event(), []

    def download(address):
        if fault == "is garbage":
            return b"<html>Sign in to this network</html>"
        if fault == "hangs" and not released.wait(60):
            waited_out.append(address)
        raise ConnectionError(address)

    monkeypatch.setattr(tiktoken.load, "read_file", download)
    counts = [TokenCounter(name).text(TEXT) for name in ("cl100k_base", "gpt-4", "cl100k_base")]
    assert "TIKTOKEN_CACHE_DIR" not in os.environ
    released.set()
    assert counts == [estimate(TEXT)] * 3
    assert not waited_out
    (warning,) = caplog.records
    assert "TIKTOKEN_CACHE_DIR" in warning.getMessage()


def test_a_damaged_file_is_passed_over_for_a_good_one(shipped, monkeypatch, tmp_path):
    (tmp_path / FILE).write_text("half a file")
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", str(tmp_path))
    assert TokenCounter("cl100k_base").text("hello world") == 2
