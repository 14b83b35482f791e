import importlib
import importlib.util
import io
import re
import sys
import zlib
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
NEEDED = ("ctranslate2", "langchain_openai", "langchain_qdrant", "ml_dtypes", "onnxruntime", "tokenizers")


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)


@pytest.fixture
def examples_extra(monkeypatch, tmp_path):
    if not all(map(importlib.util.find_spec, NEEDED)):
        pytest.skip('needs the examples extra: pip install ".[examples]"')
    from llama_index.core import Settings

    monkeypatch.setattr(Settings, "_callback_manager", None)
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    for prefix in ("LANGSMITH", "LANGCHAIN"):
        monkeypatch.setenv(f"{prefix}_TRACING_V2", "false")
    monkeypatch.chdir(tmp_path)


def bags_of_words(texts):
    vectors = [[0.001] * 384 for _ in texts]
    for vector, text in zip(vectors, texts, strict=True):
        for word in set(re.findall(r"\w+", text.lower())):
            vector[zlib.crc32(word.encode()) % 384] += 1
    return vectors


@pytest.fixture
def run(examples_extra, monkeypatch, capsys):
    """Runs an example in this process, with a fake embedding model and piped lines. Returns what it printed."""
    monkeypatch.setattr("support.minilm.embed", bags_of_words)

    def run_example(name, server, lines, *arguments):
        piped = io.BufferedReader(io.BytesIO("\n".join(lines).encode()))
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(piped))
        api = ["--base-url", server.url, "--model", "scripted"] if server else []
        module = importlib.import_module(name)
        module.command.run(lambda: module.main([*api, *map(str, arguments)]))
        return capsys.readouterr()

    return run_example


@pytest.fixture(params=["langchain", "llama-index"])
def framework(request):
    return request.param


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    (folder / "refunds.md").write_text("Refunds are paid within 14 days of a return.")
    (folder / "shipping.txt").write_text("Parcels to Norway travel by sea.", encoding="utf-8-sig")
    (folder / "history.txt").write_text("\n\n".join(f"In {1900 + n} shop {n} opened. " * 12 for n in range(12)))
    return folder
