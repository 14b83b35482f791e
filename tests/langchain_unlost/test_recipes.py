"""Holds conversations with the apps that docs/retrieval.md builds, and reads what their model is sent."""

import pytest
from langchain_core.messages import AIMessage

from tests.langchain_unlost.fakes import RecordingModel
from tests.langchain_unlost.test_retriever import Retriever
from tests.pottery import ANSWER, ASKED, PASSAGES
from tests.test_docs import ROOT, blocks_of

pytest.importorskip("langchain", minversion="1.1")

CONFIG = {"configurable": {"thread_id": "c"}}
TURNS = [ASKED, "Make that shorter.", "When do weaving classes start?"]


@pytest.fixture
def page(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    names = {"retriever": Retriever(), "model": RecordingModel(script=lambda messages: ANSWER)}
    for block in blocks_of(ROOT / "docs/retrieval.md"):
        exec(block.code, names)
    with names["memory"]:
        yield names


@pytest.mark.parametrize(("app", "place"), [("two_step", 0), ("cached", -1), ("graph", -1)])
def test_passages_follow_the_subject_and_are_not_stored(page, app, place):
    for turn in TURNS:
        page[app].invoke({"input": turn} if app == "graph" else {"messages": [("user", turn)]}, CONFIG)
    sent = page["model"].sent
    found = [[text for text in PASSAGES if text in prompt[place].content] for prompt in sent]
    assert found == [PASSAGES[:2], [*PASSAGES[:3], PASSAGES[5]], PASSAGES[3:5]]
    assert [prompt[-1].content.endswith(turn) for prompt, turn in zip(sent, TURNS, strict=True)] == [True] * 3
    said = [text for turn in TURNS for text in (turn, ANSWER)]
    assert [message["content"] for message in page["memory"].conversation("c").history()] == said
    assert [message.content for message in sent[-1][-5:-1]] == said[:4]


def test_the_tool_sends_the_placed_passages(page):
    calling = AIMessage("", tool_calls=[{"name": "search", "args": {"query": ASKED}, "id": "1"}])
    page["model"].script = lambda messages: ANSWER if messages[-1].type == "tool" else calling
    page["with_tool"].invoke({"messages": [("user", "How hot is it?")]}, CONFIG)
    assert page["model"].sent[-1][-1].content == "\n\n".join(PASSAGES[:2])
