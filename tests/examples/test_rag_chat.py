import os
import re
import subprocess
import sys

import pytest

import unlost
from tests.examples.conftest import EXAMPLES
from tests.openai_server import OpenAIServer


def shown(request):
    return "\n".join(message["content"] for message in request["messages"])


def test_answers_from_the_folder_and_shows_the_servers_token_count(run, framework, folder):
    with OpenAIServer(["Within 14 days."]) as server:
        printed = run("rag_chat", server, ["", "When are refunds paid?", " "], folder, "--framework", framework)
    [request] = server.requests
    assert shown(request).index("Refunds are paid within 14 days") > shown(request).index(" opened.")
    assert f"Within 14 days.\n[prompt {server.size(request)} of 1848 tokens, reply " in printed.out
    assert "passages from refunds.md, " in printed.out


def test_resumes_after_a_restart_in_either_framework(run, folder):
    with OpenAIServer(["Hello, Ada."]) as server:
        first = run("rag_chat", server, ["I am Ada. Who are you?"], folder)
        second = run("rag_chat", server, ["Who am I?"], folder, "--framework", "llama-index")
        third = run("rag_chat", server, ["Who am I?"], folder, "--conversation", "another")
    assert "Resuming after 2 messages." in second.out and "Resuming" not in first.out + third.out
    assert "I am Ada." in shown(server.requests[1]) and "Hello, Ada." in shown(server.requests[1])
    assert "Ada" not in shown(server.requests[2])


def test_a_task_is_restated_when_a_turn_adds_to_it_and_no_answer_is_left_out(run, framework, folder):
    lines = ["How do parcels go?", "Write a note about refunds.", "It must mention Norway."]
    with OpenAIServer(["By sea.", "Dear customer."]) as server:
        run("rag_chat", server, lines, folder, "--framework", framework)
    last_turns = [request["messages"][-1]["content"] for request in server.requests[1:]]
    assert [[line in turn for line in lines] for turn in last_turns] == [[False, True, False], [False, True, True]]
    assert "By sea." in shown(server.requests[-1]) and "Dear customer." in shown(server.requests[-1])


def test_an_edit_keeps_the_subjects_passages_and_a_new_question_leaves_them(run, framework, folder):
    lines = ["When are refunds paid?", "Make that shorter.", "How do parcels travel to Norway?"]
    with OpenAIServer(["Refunds take 14 days."]) as server:
        printed = run("rag_chat", server, lines, folder, "--framework", framework)
    assert re.findall(r"passages from ([\w.]+)", printed.out) == ["refunds.md", "refunds.md", "shipping.txt"]


def test_indexes_again_only_when_the_text_has_changed(run, framework, folder):
    (folder / "history.txt").unlink()
    with OpenAIServer() as server:
        runs = []
        for days in (14, 14, 30):
            (folder / "refunds.md").write_text(f"Refunds take {days} days.")
            runs.append(run("rag_chat", server, ["How long do refunds take?"], folder, "--framework", framework))
    assert ["Indexing" in printed.err for printed in runs] == [True, False, True]
    assert [re.findall(r"take (\d+) days", shown(request)) for request in server.requests] == [["14"], ["14"], ["30"]]


def test_a_long_chat_fits_and_loses_nothing(run, framework, folder, caplog):
    questions = [f"What happened in {1900 + n}? " + "Please tell me all of it. " * 5 for n in range(10)]
    counter = unlost.TokenCounter("scripted")
    with OpenAIServer(context_limit=650, size=lambda request: counter.prompt(request["messages"])) as server:
        run("rag_chat", server, questions, folder, "--framework", framework, "--window", 700, "--reply", 50)
    assert len(server.requests) == 10 and not server.rejected and not caplog.records
    assert "<earlier_messages>" in shown(server.requests[-1])
    with unlost.Memory("rag_chat.db") as memory:
        stored = memory.conversation("main").history()
    assert [message["content"] for message in stored[::2]] == [question.strip() for question in questions]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "The model's API failed: .*Scripted failure 401"),
        (["--window", 100], "leaves no room"),
        (["--database", "texts/refunds.md"], "refunds.md"),
    ],
)
def test_an_expected_failure_is_one_line(run, folder, arguments, complaint):
    with OpenAIServer([401]) as server, pytest.raises(SystemExit, match=complaint):
        run("rag_chat", server, ["Hello."], folder, *arguments)


def test_a_second_chat_on_one_index_is_refused(run, folder):
    from support.collection import open_collection

    with (
        open_collection("rag_chat.db.documents.qdrant", "langchain"),
        OpenAIServer() as server,
        pytest.raises(SystemExit, match="Another chat is using"),
    ):
        run("rag_chat", server, [], folder)


@pytest.mark.skipif(not os.environ.get("UNLOST_REAL_MODEL"), reason="downloads 800 MB; set UNLOST_REAL_MODEL=1")
def test_the_real_local_model_answers_from_the_folder(examples_extra, framework, folder):
    (folder / "history.txt").unlink()
    command = [sys.executable, EXAMPLES / "rag_chat.py", folder, "--framework", framework, "--reply", "30"]
    done = subprocess.run(command, input="How soon do I get my money back?", capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "14 days" in done.stdout and "passages from refunds.md" in done.stdout
