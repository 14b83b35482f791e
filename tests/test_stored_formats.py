"""Stored data keeps opening. tests/fixtures holds a database of each format version, and none of them is ever remade.

For a new format version, run this file as a module: it writes that version's fixture.
"""

import json
import shutil
from contextlib import closing
from datetime import datetime
from pathlib import Path

import pytest

import unlost
from tests.unlost.memory.chats import assistant, call, prose, result, section, shown, small_talk, talk, user
from unlost.cli.main import main
from unlost.reports.context_map.listing import find_conversation
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.storage.migrations import MIGRATIONS, open_database
from unlost.storage.schema import SECOND_FORMAT

FIXTURES = Path(__file__).with_name("fixtures")
VERSIONS = range(1, len(MIGRATIONS) + 1)
SETTINGS = {"max_tokens": 1200, "tokenizer": str.split}
AT = datetime(2025, 5, 8, 12)

ODD = {**user("My locker code is 7731. 北京 a\0b"), "extra": (b"\xff", {1: "\ud800"}, AT)}
OPENING = [
    {"role": "system", "content": "Be brief."},
    ODD,
    call("a", q=1),
    result("a", prose(600)),
    assistant("Noted."),
]
HISTORY = [*OPENING, *small_talk(30), user("Edited."), assistant("Yes."), user("From a fork."), assistant("Merged.")]


def write(path):
    with unlost.Memory(path, summarizer=lambda _: "They spoke of lockers.", **SETTINGS) as memory:
        chat = memory.conversation("c1", user="ada")
        chat.blocks["human"] = "Ada."
        chat.blocks.define("profile", "Lives in Oslo.", shared=True, read_only=True)
        chat.archive.add("The boiler is serviced in October.", name="house", tags=["home"])
        for message in [*OPENING, *small_talk(30), user("Abandoned.")]:
            if message["role"] == "assistant":
                chat.context(tools=chat.tools())
            chat.add(message, at=AT)
        chat.sync(HISTORY[:-2])
        fork = chat.fork(id="trial")
        fork.add(*HISTORY[-2:])
        fork.merge()
        chat.search("locker")
        other = memory.conversation("c2")
        other.add(*small_talk(1))
        other.reset()
        other.add(user("My bill?"))
        other.handoff("billing", state="Customer 42.")


def check(memory):
    chat = memory.conversation("c1")
    assert (memory.conversations(), chat.user) == (["c1", "trial", "c2"], "ada")
    assert chat.history() == HISTORY
    assert user("Abandoned.") in chat.history(branches=True)
    assert dict(chat.blocks) == {"profile": "Lives in Oslo.", "human": "Ada."}
    assert [(hit.name, hit.tags) for hit in chat.archive.search("boiler")] == [("house", ("home",))]
    assert [(hit.text, hit.at.day) for hit in chat.search("北京")] == [(ODD["content"], 8)]
    context = chat.context("What is my locker code?")
    assert context.messages[0] == OPENING[0]
    assert section(context, "earlier_summary").endswith("They spoke of lockers.")
    assert "7731" in section(context, "recalled_messages")
    assert shown(memory.conversation("c2").context()).endswith("Customer 42.\n</handoff_state>\n\nMy bill?")
    chat.add(user("Still writable."))
    assert chat.search("writable")


@pytest.mark.parametrize("version", VERSIONS)
def test_a_database_of_each_format_opens_whole(opened, tmp_path, capsys, version):
    path = shutil.copy(FIXTURES / f"format-{version}.db", tmp_path)
    check(opened(path, **SETTINGS))
    assert main(["inspect", path, "c1", "--prompt", "1"]) == 0
    assert "Be brief." in capsys.readouterr().out


@pytest.mark.parametrize("version", VERSIONS)
def test_commands_that_only_read_leave_each_format_as_it_is(opened, tmp_path, capsys, version):
    path, export = Path(shutil.copy(FIXTURES / f"format-{version}.db", tmp_path)), tmp_path / "export.jsonl"
    before = path.read_bytes()
    assert main(["inspect", str(path), "c1"]) == main(["export", str(path), str(export)]) == 0
    assert "Be brief." in capsys.readouterr().out and path.read_bytes() == before
    memory = opened(**SETTINGS)
    memory.import_(export)
    check(memory)


def test_the_first_format_is_read_and_migrated_on_every_database(opened, database, tmp_path):
    opened(database, **SETTINGS).import_(FIXTURES / "format-1.jsonl")
    undo = [f'ALTER TABLE {table.name} DROP "{new.name}"' for table, added in SECOND_FORMAT.items() for new in added]
    undo += ["DROP INDEX unlost_tapes_by_base", "DELETE FROM unlost_migrations WHERE version > 1"]
    with closing(open_database(database)) as stored:
        stored.write(lambda sql: [sql.run(statement) for statement in undo])
    assert main(["inspect", database, "c1"]) == main(["export", database, str(tmp_path / "export.jsonl")]) == 0
    check(opened(database, **SETTINGS))


@pytest.mark.parametrize("version", VERSIONS)
def test_an_export_of_each_format_imports_whole(opened, database, version):
    memory = opened(database, **SETTINGS)
    memory.import_(FIXTURES / f"format-{version}.jsonl")
    check(memory)


def test_a_conversation_of_format_2_goes_on_with_its_summary_its_notes_and_its_past_prompts(opened, database):
    memory = opened(database, summarizer=lambda prompt: f"Later: {'Alder Hall' * ('Alder' in prompt)}", **SETTINGS)
    memory.import_(FIXTURES / "format-2-shortened.jsonl")
    chat = memory.conversation("c")
    notes = ["Always answer in Spanish.", "Ei hymiöitä.", "I live in York."]
    assert [summary.text for summary in chat.summaries()] == ["They planned a walk to Alder Hall."]
    for context in talk(chat, 90):
        assert "Alder Hall" in section(context, "earlier_summary")
        assert all(note in section(context, "earlier_messages") for note in notes)
        assert "rest in message" not in shown(context)
    assert [note.text for note in chat.notes] == notes
    assert chat.summaries("walk")[0].text == "They planned a walk to Alder Hall."

    past = memory._services.database.read(lambda sql: PromptLog(sql, find_conversation(sql, "c")))
    last = [prompt for prompt in past.prompts if not prompt.record.layout][-1]
    sent = json.loads((FIXTURES / "format-2-shortened-prompt.json").read_text(encoding="utf-8"))
    assert "rest in message" in str(sent)
    assert past.rebuild(last, unlost.TokenCounter(str.split)).messages == sent


if __name__ == "__main__":
    newest = FIXTURES / f"format-{VERSIONS[-1]}.db"
    assert not newest.exists(), "a released format's fixture is never remade"
    write(newest)
    with unlost.Memory(newest) as written:
        written.export(newest.with_suffix(".jsonl"))
