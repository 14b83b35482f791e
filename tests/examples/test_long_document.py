import re

import pytest

import unlost
from tests.openai_server import OpenAIServer, tool_call


@pytest.fixture
def log(tmp_path):
    days = [f"Day {day}: calm sea, light wind and nothing to report. " * 4 for day in range(100)]
    days[71] = "Day 71: we buried the chest under the lighthouse."
    (path := tmp_path / "log.txt").write_text("\n\n".join(days))
    return path


def read_the_page_found(request):
    page = re.search(r"page (\d+): ", request["messages"][-1]["content"])[1]
    return tool_call("read_result", handle="log.txt", page=int(page))


def say_where(request):
    return re.search(r"under the \w+", request["messages"][-1]["content"])[0]


def test_the_agent_searches_and_reads_within_its_window(run, framework, log):
    opening = [tool_call("read_result", handle="log.txt", page=page) for page in range(1, 5)]
    search = tool_call("archival_memory_search", query="buried chest")
    script = [*opening, "Calm seas.", search, read_the_page_found, say_where]
    counter = unlost.TokenCounter("scripted")

    def size(request):
        return counter.prompt(request["messages"], request["tools"])

    with OpenAIServer(script, context_limit=2800, size=size) as server:
        questions = ["How does it begin?", "Where is the chest?"]
        printed = run("long_document", server, questions, log, "--framework", framework, "--window", 3000)
    assert counter.text(log.read_text()) > 2 * 2800
    assert len(server.requests) == len(script) and not server.rejected
    assert "'log.txt', which is in your archive" in server.requests[-1]["messages"][0]["content"]
    assert re.findall(r"^\[(\w+) ", printed.out, re.MULTILINE)[4:] == ["archival_memory_search", "read_result"]
    assert printed.out.endswith("\nunder the lighthouse\n")


def test_says_when_the_model_read_nothing(run, log):
    with OpenAIServer(["A guess."]) as server:
        assert "called no tool" in run("long_document", server, ["Where is the chest?"], log).out


def test_says_that_it_needs_an_api(run, log, capsys):
    with pytest.raises(SystemExit):
        run("long_document", None, [], log)
    assert "needs a model that calls tools" in capsys.readouterr().err
