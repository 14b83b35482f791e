"""Runs the manual's Python blocks, and follows its relative links.

A page's blocks run in order in one namespace, in an empty folder, with no network. They may use `await`, and the
fakes that `langchain_names` and `llama_index_names` give. A block after `<!-- not run: reason -->` is only compiled.
A page is skipped if a package that it imports is missing or too old, unless UNLOST_REQUIRE_DOCS is set or every
package of NEWEST is installed.
"""

import ast
import asyncio
import inspect
import os
import re
import socket
import sys
import textwrap
import types
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from urllib.parse import unquote

import pytest
from packaging.version import Version

import unlost

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md")), *sorted((ROOT / "examples").glob("*.md"))]
NEWEST = {
    "langchain": "1.1",
    "langchain-classic": "1",
    "langchain-community": "0.4",
    "llama-index-core": "0.14",
    "matplotlib": "3",
    "qdrant-client": "1",
}
OURS = ("unlost", "langchain_unlost", "llama_index_unlost")
TEXTS = ["The refund window is 14 days.", "Parcels travel by sea.", "The shop opens at 9.", "Gifts can be exchanged."]

FENCE = re.compile(r"^( *)(`{3,}) *(\w*).*\n((?:.*\n)*?) *\2 *$", re.MULTILINE)
NOT_RUN = re.compile(r"<!-- not run: \S.* -->\s*\Z")
LINK = re.compile(r"""\]\(<?([^)\s>]+)|\b(?:href|src)="([^"]+)"|^\[[^\]^]+\]: +(\S+)""", re.MULTILINE)


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.relative_to(ROOT).as_posix())


class Block(NamedTuple):
    code: types.CodeType
    runs: bool


def blocks_of(page):
    text = page.read_text(encoding="utf-8")
    for fence in FENCE.finditer(text):
        if fence[3] in ("python", "py"):
            # The padding makes a traceback show the page's own lines.
            source = "\n" * text.count("\n", 0, fence.start(4)) + textwrap.dedent(fence[4])
            code = compile(source, str(page), "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
            yield Block(code, not NOT_RUN.search(text, 0, fence.start()))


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


def is_newest():
    try:
        return all(Version(metadata.version(name)) >= Version(least) for name, least in NEWEST.items())
    except metadata.PackageNotFoundError:
        return False


def lacks_a_package(error, names):
    if isinstance(error, NameError):
        return error.name in {"model", "retriever", "embeddings", "llm", "index", "embed_model"} - names.keys()
    return isinstance(error, unlost.MissingExtraError) or (error.name or "").partition(".")[0] not in OURS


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


@each([page for page in PAGES if "```py" in page.read_text(encoding="utf-8")])
def test_python_blocks_run(page, namespace):
    blocks = list(blocks_of(page))
    assert len(blocks) == page.read_text(encoding="utf-8").count("```py"), "a block is not closed, or not on its own"
    try:
        for block in blocks:
            if block.runs and inspect.iscoroutine(result := eval(block.code, namespace)):
                asyncio.run(result)
    except (ImportError, NameError) as error:
        if os.environ.get("UNLOST_REQUIRE_DOCS") or is_newest() or not lacks_a_package(error, namespace):
            raise
        pytest.skip(f"{page.name} needs a package that is missing or too old: {error}")


def prose_of(page):
    return FENCE.sub("", page.read_text(encoding="utf-8"))


def anchors_of(page):
    """The anchors that GitHub gives the page's headings."""
    anchors = set()
    for heading in re.findall(r"^#+ +(.+?) *$", prose_of(page), re.MULTILINE):
        slug = re.sub(r"[^\w\- ]", "", re.sub(r"\]\(.*?\)", "", heading).lower()).replace(" ", "-")
        anchors.add(next(name for n in range(100) if (name := f"{slug}-{n}" if n else slug) not in anchors))
    return anchors


def broken_links(page):
    broken = []
    for groups in LINK.findall(re.sub(r"`[^`\n]*`", "", prose_of(page))):
        if not re.match(r"[a-z]+:", link := "".join(groups)):
            path, _, anchor = unquote(link).partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and target.suffix == ".md" and anchor not in anchors_of(target)):
                broken.append(link)
    return broken


@each(PAGES)
def test_relative_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_checks_see_what_is_wrong(tmp_path):
    (page := tmp_path / "page.md").write_text(
        "# The `cap`, again\n[a](#the-cap-again) [b](#none) [c](gone.md) [d](page.md) `[e](code)` [f](mailto:x)\n\n"
        "<!-- not run: slow -->\n```python\n1\n```\n\n- A list:\n\n  ```python\n  1 / 0\n  ```\n"
    )
    assert broken_links(page) == ["#none", "gone.md"]
    skipped, failing = blocks_of(page)
    assert not skipped.runs and failing.runs
    with pytest.raises(ZeroDivisionError) as caught:
        eval(failing.code)
    assert caught.traceback[-1].lineno + 1 == 12
