import logging
import random
import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import unlost
from tests.unlost.data.stock import assistant, fill, rows, stored, talk, user
from unlost.storage import secure_delete


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.glob("m.db*"))


def test_a_conversation_goes_with_its_forks_and_what_it_saved(filled):
    assert filled.conversation("early").search("quokka") and filled.archive("ada").search("quokka")
    before = stored(filled)
    report = filled.forget(conversation="trip")
    assert report.conversations == ("trip", "side", "early") and report.messages > 30 and not report.notes
    assert "quokka" not in rows(filled)
    assert filled.conversations() == ["work", "other", "loose", "empty"]
    assert all(stored(filled)["conversation", name] == before["conversation", name] for name in filled.conversations())
    assert dict(filled.conversation("work").blocks) == {"job": "writes about wombat burrows"}
    assert filled.archive("ada").names() == ["digging", "handbook"]
    assert [hit.name for hit in filled.archive("ada").search("quokka wombat")] == ["digging"]


def test_a_user_goes_whole_and_others_stay(filled):
    filled.conversation("trip").search("quokka", scope="user")
    others = {key: tape for key, tape in stored(filled).items() if tape[0][0] != "ada"}
    assert filled.forget(user="ada").conversations == ("trip", "side", "early", "work")
    assert {key: tape for key, tape in stored(filled).items() if key[0] != "erased"} == others
    assert not any(word in rows(filled) for word in ("quokka", "wombat", "numbat", "'ada'"))
    assert filled.conversation("other").search("dingo")


@pytest.mark.parametrize(
    ("names", "match"),
    [
        ({}, "Name a conversation or a user"),
        ({"conversation": "trap"}, "no conversation 'trap'"),
        ({"user": "trip"}, "Nothing is stored for the user 'trip'"),
        ({"conversation": "trip", "user": "bob"}, "no conversation 'trip' of the user 'bob'"),
        ({"conversation": "", "user": "ada"}, "conversation's id"),
    ],
)
def test_an_unknown_id_erases_nothing(opened, backup, names, match):
    memory = opened()
    memory.import_(backup)
    before = stored(memory)
    with pytest.raises(unlost.ConfigurationError, match=match):
        memory.forget(**names)
    assert stored(memory) == before


@pytest.mark.parametrize("names", [{"conversation": "trip"}, {"user": "ada"}])
def test_the_bytes_leave_the_file_and_its_log(opened, tmp_path, names):
    memory, other = fill(opened(tmp_path / "m.db", max_tokens=400)), opened(tmp_path / "m.db")
    assert other.conversation("trip").search("quokka", scope="user") and other.archive("ada").search("quokka")
    assert b"uokka" in on_disk(tmp_path)
    memory.forget(**names)
    assert b"uokka" not in on_disk(tmp_path) and b"dingo" in on_disk(tmp_path)


def test_no_copy_stays_in_pages_that_were_shared_with_others(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(secure_delete, "_WASTED_SHARE", 100)  # Compacting would hide a copy.
    memory, chance = opened(tmp_path / "m.db", tokenizer=len), random.Random(2)
    for turn in range(400):
        name = chance.choice("abcdefgh")
        chat = memory.conversation(name, user=name)
        chat.add(*[user(f"zq{name}x " * chance.randint(1, 60)) for _ in range(chance.randint(1, 4))])
        if turn % 5 == 0:
            chat.search("hello")
    for name in "abcdefg":
        memory.forget(user=name)
        assert f"zq{name}x".encode() not in on_disk(tmp_path)


def test_the_bytes_leave_while_others_write_and_index(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(secure_delete, "READERS_SECONDS", 60)
    memory, stop = opened(tmp_path / "m.db", tokenizer=len), threading.Event()
    memory.conversation("bulk").add(*[user(" ".join(f"w{n}x{m}" for m in range(20))) for n in range(100)])
    memory.conversation("bulk").search("w1x1")

    def chat_on(chat):
        while not stop.wait(0.005):
            chat.add(user("hello there"))
            chat.search("hello")

    with ThreadPoolExecutor() as pool:
        others = [pool.submit(chat_on, each.conversation("t")) for each in (memory, opened(tmp_path / "m.db"))]
        try:
            for letter in "abz":
                memory.conversation("v").add(user(f"{letter}qxsecret"))
                memory.conversation("v").search("secret")
                assert not memory.forget(conversation="v").notes
                # In another process, since closing the file here would drop SQLite's locks.
                assert subprocess.run(["grep", "-aq", "qxsecret", *tmp_path.glob("m.db*")]).returncode == 1
        finally:
            stop.set()
    assert [other.result() for other in others] == [None, None]


def test_a_reader_that_keeps_the_log_is_reported(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(secure_delete, "READERS_SECONDS", 0.05)
    memory = opened(tmp_path / "m.db")
    memory.conversation("c").add(user("quokka"))
    with closing(sqlite3.connect(tmp_path / "m.db", isolation_level=None)) as reader:
        reader.execute("BEGIN")
        reader.execute("SELECT count(*) FROM unlost_entries").fetchall()
        (note,) = memory.forget(conversation="c").notes
        assert "bytes may still be" in note and memory.conversations() == []
        reader.execute("COMMIT")
        reader.executescript(note.split("`")[1])
    assert b"quokka" not in on_disk(tmp_path)


@pytest.mark.parametrize("names", [{"conversation": "trip"}, {"user": "ada"}])
def test_another_memory_does_not_bring_it_back(filled, database, opened, names):
    other = opened(database, max_tokens=400, recall_scope="user")
    trip, work = other.conversation("trip", user="ada"), other.conversation("work", user="ada")
    assert "quokka" in repr(work.context("Fact 3 weighs what?").messages)
    assert "quokka" in repr(trip.context("And the quokka?").messages)
    filled.forget(**names)
    for chat in (trip, work):
        chat.add(assistant("A reply that was under way."))
        assert "quokka" not in repr([chat.context("Fact 3 weighs what?").messages, chat.history(), chat.blocks])
        assert not chat.search("quokka", scope="user")
        talk(chat, "emus", 2)
    assert "quokka" not in rows(filled)


def test_a_summary_under_way_is_not_stored(database, opened):
    def summarize(prompt):
        eraser.forget(conversation="c")
        eraser.conversation("c").add(user("a new start"))
        return "quokka"

    eraser, chat = opened(database), opened(database, max_tokens=200, summarizer=summarize).conversation("c")
    chat.add(*[user("quokka " * 12), assistant("quokka " * 12)] * 6)
    chat.context()
    assert "quokka" not in rows(eraser) and chat.context().messages == [user("a new start")]


def test_writers_beside_it_leave_no_orphans(database, opened):
    memory, stop, failures = opened(database), threading.Event(), []

    def write():
        chat = memory.conversation("c", user="ada")
        try:
            while not stop.wait(0.002):
                chat.add(user("q"), assistant("a"))
                chat.blocks.define("b", "x", shared=True)
        except Exception as error:
            failures.append(error)

    writer = threading.Thread(target=write)
    writer.start()
    for _ in range(4):
        memory.conversation("c", user="ada")
        memory.forget(user="ada")
    stop.set()
    writer.join()
    orphans = "SELECT count(*) FROM unlost_entries WHERE tape > 0 AND tape NOT IN (SELECT id FROM unlost_tapes)"
    assert not failures and memory._services.database.read(lambda sql: sql.value(orphans)) == 0


@pytest.mark.parametrize(
    ("first", "forgotten", "later", "left"),
    [
        ("Ada", "Ada\nhas a quokka", "Ada\nhas a quokka\nlikes tea", "Ada\nlikes tea"),
        ("Ada", "Ada, has a quokka", "Ada, has a quokka, likes tea", "Ada, likes tea"),
        ("pet: cat\nAda", "pet: quokka\nAda", "Ada\ntea\npet: quokka", "Ada\ntea\npet: cat"),
        ("Ada", "Ada\nquokka", "Ada\nquokka and tea", "Ada\n and tea"),
        ("Ada", "Ada\nquokka\na", "Bob has a cat", "Bob has a cat"),
    ],
)
def test_its_lines_leave_later_versions_of_a_shared_block(opened, caplog, first, forgotten, later, left):
    memory = opened()
    kept, gone = (memory.conversation(name, user="ada") for name in ("kept", "gone"))
    kept.blocks.define("human", first, shared=True)
    gone.blocks["human"] = forgotten
    kept.blocks["human"] = later
    (note,) = memory.forget(conversation="gone").notes
    assert [text for _, text in kept.blocks.history("human")] == [first, left]
    assert kept.blocks["human"] == left and "quokka" not in rows(memory)
    assert "'human'" in note and caplog.record_tuples == [("unlost", logging.WARNING, note)]


def test_a_merged_fork_says_where_its_messages_remain(filled):
    report = filled.forget(conversation="side")
    assert report.conversations == ("side", "early") and "'trip' still holds" in report.notes[0]
    assert filled.conversation("trip").search("fur") and "An early" not in rows(filled)


def test_what_is_left_round_trips_and_a_backup_restores_the_rest(filled, opened, backup, tmp_path):
    copy = opened()
    filled.forget(conversation="trip")
    filled.export(tmp_path / "a")
    copy.import_(tmp_path / "a")
    assert stored(copy) == stored(filled)
    assert "pets" not in filled.conversation("work").blocks
    filled.import_(backup)
    assert filled.conversation("work").blocks["pets"] == "wants a quokka"
