import dataclasses
import gzip
import json
import os
import sys
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

import unlost
from tests.unlost.data.stock import assistant, fill, read, stored, talk, user, write
from unlost.data import export_format
from unlost.storage import codec, entries


@dataclasses.dataclass
class Receipt:
    total: Decimal


def test_everything_comes_back_through_either_database(database, opened, tmp_path):
    first, second, third = fill(opened(max_tokens=400)), opened(database, max_tokens=400), opened(max_tokens=400)
    kinds = {entry.kind for _, held in stored(first).values() for entry in held}
    assert kinds >= set(entries.KINDS) - {"erasure", "warning", "notes", "correction", "shortening", "summary"}

    written = first.export(tmp_path / "a.jsonl")
    assert second.import_(tmp_path / "a.jsonl") == written
    second.export(tmp_path / "b.jsonl")
    third.import_(tmp_path / "b.jsonl")

    assert stored(first) == stored(second) == stored(third)
    assert (tmp_path / "a.jsonl").read_bytes() == (tmp_path / "b.jsonl").read_bytes()
    assert "nobody's 笔记" in (tmp_path / "a.jsonl").read_text(encoding="utf-8")
    for name in first.conversations():
        before, after = first.conversation(name), second.conversation(name)
        assert after.search("fact") == before.search("fact")  # Both are then indexed as far, which ranking reflects.
        assert after.context("fact 3?").messages == before.context("fact 3?").messages
    assert second.conversation("trip").search("21 grams")[0].text.startswith("Fact 3")
    assert second.archive("ada").search("island")[0].tags == ("travel",)


def test_an_agents_warnings_and_pinned_question_come_back(opened, tmp_path):
    memory, copy = (opened(max_tokens=2500, tokenizer=str.split) for _ in range(2))
    chat = memory.conversation("agent")
    talk(chat, "tools")
    for _ in range(8):
        chat.add(user("more " * 120))
        chat.context(tools=chat.tools())
        chat.add(assistant("so " * 120))
    chat.add(user("Go on."))
    for step in range(30):
        call = {"id": str(step), "type": "function", "function": {"name": "f", "arguments": "{}"}}
        chat.add({"role": "assistant", "content": None, "tool_calls": [call]})
        if step != 28:
            chat.add({"role": "tool", "tool_call_id": str(step), "content": "word " * 30})
    chat.context(system="rule " * 2100)
    chat.add(assistant("Done."))
    held = stored(memory)["conversation", "agent"][1]
    assert any(e.kind == "warning" for e in held) and any(e.kind == "eviction" and e.value["pinned"] for e in held)
    memory.export(tmp_path / "a")
    copy.import_(tmp_path / "a")
    assert stored(copy) == stored(memory)


def test_odd_text_and_values_come_back(database, opened, tmp_path):
    deep = "end"
    for _ in range(codec.MAX_DEPTH - 1):
        deep = {1: deep}
    odd = [b"\0\xff", (1, {2}), datetime(2020, 1, 2), timedelta(3), UUID(int=4), 2**80, float("inf"), {"$unlost": 1}]
    messages = [
        user("nul \0, lone \ud800 \udc80, breaks \r\n \u2028 \x85 \x1a \ufeff"),
        assistant("x" * 2**20),
        {**user("values"), "odd": odd, "object": Receipt(Decimal("1.10"))},
        {**assistant("deep"), "deep": deep},
    ]
    source, middle, last = opened(tokenizer=len), opened(database), opened()
    source.conversation("名 \n'").add(*messages)
    source.conversation("名 \n'").blocks["b"] = "\0\ud800"
    source.export(tmp_path / "a")
    middle.import_(tmp_path / "a")
    middle.export(tmp_path / "b")
    last.import_(tmp_path / "b")
    assert middle.conversation("名 \n'").history() == messages
    assert stored(last) == stored(source)


def test_an_object_keeps_its_class_through_a_process_that_lacks_it(opened, tmp_path, monkeypatch):
    source, copy, message = opened(), opened(), {**user("hi"), "receipt": Receipt(Decimal(2))}
    source.conversation("c").add(message)
    with monkeypatch.context() as patch:
        patch.delattr(sys.modules[__name__], "Receipt")
        source.export(tmp_path / "a")
        copy.import_(tmp_path / "a")
    assert copy.conversation("c").history() == [message]


TEXT = st.text(st.characters(exclude_categories=()), max_size=20)
VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | TEXT | st.binary(max_size=5) | st.dates(),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(TEXT | st.integers(), inner),
    max_leaves=6,
)


@given(text=TEXT, value=VALUES, at=st.datetimes())
def test_any_message_comes_back_equal(tmp_path_factory, text, value, at):
    path, message = tmp_path_factory.getbasetemp() / "any.jsonl", {**user(text), "value": value}
    with unlost.Memory() as source, unlost.Memory() as copy:
        source.conversation("c").add(message, at=at)
        source.export(path)
        copy.import_(path)
        assert copy.conversation("c").history() == [message]
        assert stored(copy) == stored(source)


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n\r\n").encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: json.dumps([json.loads(line) for line in text.splitlines()], indent=2, sort_keys=False).encode(),
    ],
    ids=["bom", "utf-16 with blank lines", "gzip", "array"],
)
def test_a_file_as_people_save_it_gives_the_same(opened, backup, tmp_path, saved):
    (tmp_path / "saved").write_bytes(saved(backup.read_text(encoding="utf-8")))
    memory = opened()
    memory.import_(tmp_path / "saved")
    memory.export(tmp_path / "again")
    assert (tmp_path / "again").read_bytes() == backup.read_bytes()


def test_one_users_export_holds_nobody_elses(filled, opened, tmp_path):
    copy = opened()
    filled.export(tmp_path / "a", user="ada")
    copy.import_(tmp_path / "a")
    assert stored(copy) == {key: tape for key, tape in stored(filled).items() if tape[0][0] == "ada"}


def test_a_forks_export_brings_its_bases_and_only_what_they_saved(filled, opened, tmp_path):
    copy = opened()
    assert filled.export(tmp_path / "a", conversation="early").conversations == ("trip", "side", "early")
    copy.import_(tmp_path / "a")
    assert copy.conversation("early").history() == filled.conversation("early").history()
    assert copy.archive("ada").names() == ["island"]
    assert "wombat" not in (tmp_path / "a").read_text(encoding="utf-8")


def test_a_users_conversations_can_move_one_at_a_time_in_any_order(database, opened, backup, tmp_path):
    source, copy, watcher = opened(), opened(database), opened(database)
    source.import_(backup)
    for name in ("work", "trip"):
        source.export(tmp_path / name, conversation=name)
        copy.import_(tmp_path / name)
        assert watcher.conversation("work").blocks["job"]
        assert watcher.archive("ada").search("wombat")
    assert watcher.conversation("work").blocks["pets"] == "wants a quokka"
    copy.import_(backup)
    assert watcher.archive("ada").names() == ["island", "digging", "handbook"]
    assert watcher.archive("ada").search("island")


def test_a_second_import_adds_nothing_and_a_later_export_adds_the_rest(filled, opened, backup, tmp_path):
    before, again = stored(filled), filled.import_(backup)
    assert again.messages == 0 and again.skipped > 40 and stored(filled) == before
    later = opened()
    later.import_(backup)
    later.conversation("work").add(user("one more"))
    later.export(tmp_path / "later")
    assert filled.import_(tmp_path / "later").messages == 1
    assert filled.import_(backup).messages == 0
    assert filled.conversation("work").history()[-1] == user("one more")


@pytest.mark.parametrize("owner", ["bob", "eve"])
def test_a_different_conversation_of_the_same_id_is_not_overwritten(database, opened, backup, owner):
    memory = opened(database)
    memory.conversation("other", user=owner).add(user("mine"))
    before = stored(memory)
    with pytest.raises(unlost.MessageError, match=r"line \d+: .*'other'.*Nothing was imported"):
        memory.import_(backup)
    assert stored(memory) == before


def test_an_edited_message_is_counted_again(opened, tmp_path):
    source, copy = opened(), opened(max_tokens=200)
    source.conversation("c").add(user("short"))
    source.export(tmp_path / "a")
    records = read(tmp_path / "a")
    records[2]["body"]["content"] = "long " * 2000
    copy.import_(write(tmp_path / "a", records))
    assert unlost.TokenCounter().text(copy.conversation("c").context().messages[0]["content"]) < 200


def test_an_export_is_of_one_moment_and_does_not_hold_writers_up(
    filled, database, opened, backup, monkeypatch, tmp_path
):
    writer, line = opened(database), export_format.tape_line

    def meddling(tape, base):
        if tape.name == "trip":
            writer.conversation("work").add(user("too late"))
            writer._services.database.write(lambda sql: sql.run("DELETE FROM unlost_entries WHERE kind = 'block'"))
        return line(tape, base)

    monkeypatch.setattr(export_format, "tape_line", meddling)
    filled.export(tmp_path / "a")
    assert (tmp_path / "a").read_bytes() == backup.read_bytes()


def test_a_failed_export_leaves_the_old_file(opened, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    (tmp_path / "a").write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(unlost.StorageError, match="No space left"):
        opened().export(tmp_path / "a")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


@pytest.mark.parametrize("target", ["m.db", "m.db-wal", "link", "hard", "other.db", "."])
def test_an_export_never_replaces_a_database(opened, tmp_path, target):
    memory = opened(tmp_path / "m.db")
    memory.conversation("c").add(user("hi"))
    unlost.Memory(tmp_path / "other.db").close()
    (tmp_path / "link").symlink_to(tmp_path / "m.db")
    os.link(tmp_path / "m.db", tmp_path / "hard")
    with pytest.raises(unlost.ConfigurationError, match=r"database's file|not a regular file"):
        memory.export(tmp_path / target)
    assert opened(tmp_path / "m.db").conversation("c").history() == [user("hi")]
