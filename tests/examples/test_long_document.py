import re

import pytest

import unlost
from tests.openai_server import OpenAIServer, tool_call

COUNTER = unlost.TokenCounter("scripted")
SCAN = "Read every page, and list what was buried."
BURIAL = re.compile(r"we buried [\w ]+\.")


@pytest.fixture
def log(tmp_path):
    days = [f"Day {day}: calm sea, light wind and nothing to report. " * 4 for day in range(450)]
    days[3] = "Day 3: we buried the anchor at sea."
    days[271] = "Day 271: we buried the chest under the lighthouse."
    (path := tmp_path / "log.txt").write_text("\n\n".join(days))
    return path


def read_the_page_found(request):
    page = re.search(r"page (\d+): ", request["messages"][-1]["content"])[1]
    return tool_call("read_result", handle="log.txt", page=int(page))


def say_where(request):
    return re.search(r"under the \w+", request["messages"][-1]["content"])[0]


def size(request):
    return COUNTER.prompt(request["messages"], request.get("tools", ()))


def serving(script):
    """A server whose agent follows the script, and whose summarizer keeps the burials if it sees them asked for."""

    def reply(request):
        if "tools" in request:
            step = script.pop(0)
            return step(request) if callable(step) else step
        prompt = request["messages"][-1]["content"]
        return " ".join(["The user had a log read.", *(BURIAL.findall(prompt) if SCAN in prompt else ())])

    # LlamaIndex's client adds some 80 tokens to the tools' schemas after they were counted.
    return OpenAIServer(default=reply, context_limit=2900, size=size)


def list_burials(request):
    return " ".join(BURIAL.findall(str(request["messages"])))


def test_the_agent_searches_and_reads_within_its_window(run, framework, log):
    opening = [tool_call("read_result", handle="log.txt", page=page) for page in range(1, 5)]
    search = tool_call("archival_memory_search", query="buried chest")
    script = [*opening, "Calm seas.", search, read_the_page_found, say_where]
    with serving(script) as server:
        questions = ["How does it begin?", "Where is the chest?"]
        printed = run("long_document", server, questions, log, "--framework", framework, "--window", 3000)
    assert not script and not server.rejected
    assert "'log.txt', which is in your archive" in server.requests[-1]["messages"][0]["content"]
    assert re.findall(r"^\[(\w+) ", printed.out, re.MULTILINE)[4:] == ["archival_memory_search", "read_result"]
    assert printed.out.endswith("\nunder the lighthouse\n")


def test_a_scan_of_ten_windows_answers_with_what_its_first_page_held(run, framework, log):
    def next_page(request):
        page, total = map(int, re.search(r"Page (\d+) of (\d+)\.$", request["messages"][-1]["content"]).groups())
        return tool_call("read_result", handle="log.txt", page=page + 1) if page < total else list_burials(request)

    with serving([tool_call("read_result", handle="log.txt"), *[next_page] * 99]) as server:
        printed = run("long_document", server, [SCAN], log, "--framework", framework, "--window", 3000)
    assert COUNTER.text(log.read_text()) > 10 * 3000 and not server.rejected
    assert printed.out.endswith("\nwe buried the anchor at sea. we buried the chest under the lighthouse.\n")


def test_a_paste_of_ten_windows_keeps_the_part_asked_about(run, framework, log):
    with serving([say_where]) as server:
        arguments = "--framework", framework, "--window", 3000, "--paste"
        printed = run("long_document", server, ["Where is the chest?"], log, *arguments)
    assert printed.out.endswith("\nunder the lighthouse\n") and not server.rejected


def test_says_when_the_model_read_nothing(run, log):
    with OpenAIServer(["A guess."]) as server:
        assert "called no tool" in run("long_document", server, ["Where is the chest?"], log).out


def test_says_that_it_needs_an_api(run, log, capsys):
    with pytest.raises(SystemExit):
        run("long_document", None, [], log)
    assert "needs a model that calls tools" in capsys.readouterr().err
