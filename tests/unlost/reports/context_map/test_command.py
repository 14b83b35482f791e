import json
import re
import sqlite3
from contextlib import closing

import pytest
import tiktoken.load

from tests.unlost.reports.context_map.chats import TRIP, assistant, past_of, quarters, trip, user
from unlost.cli.main import main
from unlost.reports.context_map.dry_run import dry_run
from unlost.storage.database import Sql
from unlost.storage.migrations import open_database
from unlost.tokens import vocabulary


@pytest.fixture
def inspect(capsys):
    def run(*arguments, status=0):
        code = main(["inspect", *map(str, arguments)])
        printed = capsys.readouterr()
        assert code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture
def stored(tmp_path, opened):
    memory = opened(tmp_path / "chat.db", max_tokens=800, tokenizer=quarters)
    trip(memory)
    memory.close()
    return tmp_path / "chat.db"


def dry(database, name, max_tokens=None):
    with closing(open_database(database, read_only=True)) as read_only:
        return dry_run(read_only, past_of(database, name), max_tokens)


def everything(database):
    with closing(open_database(database, read_only=True)) as read_only:
        tables = ("tapes", "entries", "passages", "purges")
        return [read_only.read(lambda sql, t=t: sql.rows(f"SELECT * FROM unlost_{t} ORDER BY 1")) for t in tables]


def test_it_lists_and_shows_conversations_and_stores_nothing(database, opened, inspect, tmp_path):
    memory = opened(database, max_tokens=700)
    chat, prompts = trip(memory)
    chat.blocks.define("human", "Ada", shared=True, read_only=True)
    chat.fork(3, id="what-if")
    memory.conversation("empty", user="bo")
    before = everything(database)

    rows = [line.split() for line in inspect(database).splitlines()]
    assert rows[1][:4] == ["portugal-trip", "ada", str(len(chat.history())), str(len(prompts))]
    assert rows[2] == ["what-if", "ada", "3", "1", "0", "-", "fork", "of", "portugal-trip"]
    assert rows[3] == ["empty", "bo", "0", "0", "0", "-"]

    shown = inspect(database, "portugal-trip", "--max-tokens", 250)
    assert "human (up to 175 tokens, shared, read-only)\n    Ada\n  trip (up to 175 tokens)" in shown
    assert re.search(r"Summaries\n  \(none\)", shown)
    assert "of 250 tokens" in shown
    assert "This prompt needs an eviction" in shown
    assert "0 messages" in inspect(database, "empty")
    inspect(database, "what-if", "--html", tmp_path / "new" / "map.html")
    assert everything(database) == before

    chat.handoff("billing", "Owes 32 euros")
    assert re.search(r"\(none\)\n\nAnchors\n  handoff to billing, .*\n    Owes 32", inspect(database, "portugal-trip"))


def test_the_list_the_heading_and_the_page_count_alike_after_forks_and_edits(database, opened, inspect, tmp_path):
    chat, _ = trip(opened(database, max_tokens=700), "edited")
    chat.fork(id="fork")
    trip(opened(database, max_tokens=700), "straight")
    chat.sync([*chat.history()[:3], user("Make it Spain."), assistant("Spain it is.")])

    listed = {}
    for row in inspect(database).splitlines()[1:]:
        name, _, *totals = row.split()[:5]
        heading = inspect(database, name).splitlines()[0]
        inspect(database, name, "--html", tmp_path / "map.html")
        on_page = re.search(r'"totals":\[(.*?)\]', (tmp_path / "map.html").read_text("utf-8"))[1]
        assert totals == re.findall(r"\d+", heading) == re.findall(r"\d+", on_page)
        listed[name] = totals
    assert listed["fork"] == listed["straight"]
    assert listed["straight"][2] != "0"
    assert listed["edited"][1:] == ["29", "0"]


def test_the_file_does_not_change(stored, inspect, tmp_path):
    before = stored.read_bytes(), stored.stat().st_mtime_ns
    for arguments in ([], ["portugal-trip", "--max-tokens", 300], ["--html", tmp_path / "map.html"], ["--prompt", 9]):
        inspect(stored, *arguments)
    assert (stored.read_bytes(), stored.stat().st_mtime_ns) == before


def test_a_typo_creates_nothing(database, inspect, tmp_path):
    assert "Check the path" in inspect(database, "c", "--html", tmp_path / "out" / "map.html", status=1)
    assert "Check the path" in inspect(tmp_path / "no" / "such.db", status=1)
    assert "no unlost data" in inspect(database, status=1) if "://" in database else not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["portugal-trp"], "Did you mean 'portugal-trip'?"),
        (["--prompt", 0], "from 1 to 29"),
        (["--prompt", 1, "--max-tokens", 9], "Leave out"),
        (["--max-tokens", 0], "above 0"),
        (["--max-tokens", 20], "the budget is 20"),
        (["--html", "chat.db"], "would overwrite a database"),
        (["--html", "chat.db-wal"], "would overwrite a database"),
        (["--html", "."], "directory"),
    ],
)
def test_bad_arguments_name_the_fix(stored, inspect, monkeypatch, arguments, said):
    monkeypatch.chdir(stored.parent)
    before = stored.read_bytes()
    assert said in inspect(stored, *arguments, status=1)
    assert stored.read_bytes() == before


def test_a_damaged_record_is_reported(stored, inspect):
    with closing(sqlite3.connect(stored)) as connection, connection:
        connection.execute("UPDATE unlost_entries SET body = '{' WHERE kind = 'prompt'")
    assert "cannot be read" in inspect(stored, "portugal-trip", status=1)


def test_a_past_prompt_is_printed_in_full(stored, inspect):
    shown = inspect(stored, "portugal-trip", "--prompt", 28)
    assert shown.startswith("Prompt 28 of 29")
    assert re.search(r"<recalled_messages>.*severe peanut allergy.*</recalled_messages>", shown, re.DOTALL)
    assert shown.endswith(f"{TRIP[-2][0]}\n")


def test_no_text_can_steer_the_terminal(tmp_path, opened, inspect):
    nasty = "a\x1b[2J\x9b\r\x07\u202eb"
    chat = opened(tmp_path / "m.db").conversation(nasty, user=nasty)
    chat.blocks[nasty] = nasty
    chat.handoff(nasty, nasty)
    chat.add(user(nasty + "\0\ud800"))
    chat.context(nasty)
    chat.add(assistant(nasty))
    for arguments in ([], [nasty], [nasty, "--prompt", 1]):
        shown = inspect(tmp_path / "m.db", *arguments)
        assert shown.replace("\n", "").isprintable()
        assert r"a\x1b[2J\x9b" in shown


@pytest.mark.parametrize("settings", [{}, {"recall": 0.6, "recall_scope": "user", "keep_tool_traffic": False}])
def test_the_dry_run_is_what_the_app_then_gets(tmp_path, opened, settings):
    if vocabulary.load("o200k_base") is None:
        pytest.skip("only a vocabulary on disk makes a dry run exact")
    memory = opened(tmp_path / "m.db", max_tokens=1100, system="Be warm.", **settings)
    memory.conversation("earlier", user="ada").add(user("The donkeys bit me last year."))
    chat, _ = trip(memory)
    request = {"system": "Today is Monday.", "tools": chat.tools()[:2]}
    chat.context(**request)
    chat.add(
        assistant("Anything else?"),
        *[say(text) for pair in TRIP[:9] for say, text in zip((user, assistant), pair, strict=True)],
    )
    chat.instructions = "Answer in Portuguese."
    chat.add(user("What did the farm with the donkeys cost?"))
    guess = dry(tmp_path / "m.db", chat.id).context
    real = chat.context(**request)
    assert (guess.messages, guess.parts) == (real.messages, real.parts)
    assert "recalled" in {part.fate for part in guess.parts}


def test_a_dry_run_keeps_the_counts_of_a_tokenizer_that_it_lacks(tmp_path, opened):
    chat = opened(tmp_path / "m.db", tokenizer=len).conversation("c")
    chat.add(user("x" * 300), assistant("y" * 200))
    run = dry(tmp_path / "m.db", "c")
    assert [part.tokens for part in run.context.parts if part.handle] == [307, 207]
    assert run.assumptions[0] == "The budget is 4000 tokens, the default."
    assert "tokenizer is not at hand" in run.assumptions[2]


def test_it_downloads_no_vocabulary(tmp_path, opened, inspect, monkeypatch):
    opened(tmp_path / "m.db").conversation("c").add(user("Hello"))
    asked = []
    monkeypatch.setattr(vocabulary, "_folders", lambda: iter(()))
    monkeypatch.setattr(vocabulary, "load", asked.append)
    monkeypatch.setattr(tiktoken.load, "read_file", asked.append)
    assert "other text is estimated" in inspect(tmp_path / "m.db", "c")
    assert asked == []


def test_blocks_that_outgrew_the_last_budget_leave_the_rest_readable(tmp_path, opened, inspect):
    chat = opened(tmp_path / "m.db").conversation("c")
    chat.context(max_tokens=60)
    chat.add(assistant("Hello"))
    chat.blocks["notes"] = "word " * 200
    shown = inspect(tmp_path / "m.db", "c")
    assert "notes (up to 1000 tokens)" in shown
    assert "Current prompt" not in shown


def test_a_page_holds_each_message_once_and_takes_few_queries(tmp_path, opened, inspect, monkeypatch):
    chat = opened(tmp_path / "m.db", recall=0).conversation("c")
    for turn in range(150):
        chat.add(user(f"question-{turn}-"))
        chat.context()
        chat.add(assistant("Yes."))
    queries, rows = [], Sql.rows
    monkeypatch.setattr(Sql, "rows", lambda sql, *given, **named: queries.append(given) or rows(sql, *given, **named))
    inspect(tmp_path / "m.db", "--html", tmp_path / "map.html")
    page = (tmp_path / "map.html").read_text("utf-8")
    assert len(json.loads(re.search(r'application/json">(.*?)</script>', page)[1])["prompts"]) == 151
    assert page.count("question-3-") == 1
    assert len(queries) < 60


def test_a_recorded_prompt_names_its_speakers(inspect, opened, tmp_path):
    chat = opened(tmp_path / "chat.db").conversation("room")
    chat.add({"role": "user", "name": "ada", "content": "Is it done?"})
    chat.context()
    chat.add({"role": "assistant", "content": "Yes."})
    assert "0 user (ada)\n  Is it done?" in inspect(tmp_path / "chat.db", "room", "--prompt", 1)
