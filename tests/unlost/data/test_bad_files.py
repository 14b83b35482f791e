import json
import logging

import pytest

import unlost
from tests.unlost.data.stock import read, stored, user, write
from unlost.data import entry_schemas
from unlost.memory.window.recording import Record
from unlost.storage import codec


def refused(memory, path, match, **names):
    with pytest.raises(unlost.MessageError, match=match) as raised:
        memory.import_(path, **names)
    assert stored(memory) == {}
    return str(raised.value)


def test_a_bad_last_line_leaves_nothing_behind(database, opened, backup, tmp_path):
    lines = backup.read_bytes().splitlines(keepends=True)
    (tmp_path / "a").write_bytes(b"".join([*lines[:-1], b"{oops\n"]))
    refused(opened(database), tmp_path / "a", f"line {len(lines)}: not valid JSON")
    messages = write(tmp_path / "b", [*[user("fine")] * 450, {"role": "robot", "content": "x"}])
    refused(opened(database), messages, "line 451: Unknown message role")


@pytest.mark.parametrize(
    ("damage", "match"),
    [
        (lambda records: records[:-1], "cut short"),
        (lambda records: records[:1], "cut short"),
        (lambda records: records[:20] + records, "line 21: .*cut short"),
        (lambda records: records[1:], "line 1: .*outside an export"),
        (lambda records: records[2:], "line 1: .*export with its first line"),
        (lambda records: records[:3] + records[4:], "line 4: .*lost, repeated or moved"),
        (lambda records: records[:-2] + records[-1:], "lines were lost or added"),
        (lambda records: [*records, user("hi")], "outside an export"),
        (lambda records: [{**records[0], "version": 2}, *records[1:]], "line 1: .*Upgrade unlost"),
        (lambda records: [records[0], {**records[1], "base": "nowhere"}], "line 2: .*forked from"),
        (lambda records: [{**records[0], "version": "one"}], "line 1: the export's version"),
        (lambda records: [], "is empty"),
    ],
)
def test_missing_and_extra_lines_are_noticed(opened, backup, tmp_path, damage, match):
    refused(opened(), write(tmp_path / "a", damage(read(backup))), match)


@pytest.mark.parametrize(
    ("kind", "change"),
    [
        ("user", {"body": {"role": "assistant", "content": "x"}}),
        ("user", {"body": {"role": "user", "content": {"$unlost": "decimal", "value": "quokka"}}}),
        ("user", {"at": "quokka"}),
        ("user", {"tokens": 2**40}),
        ("user", {"key": "a\0b"}),
        ("user", {"kind": ["user"]}),
        ("block", {"key": None}),
        ("branch", {"body": {"to": 999}}),
        ("eviction", {"pinned": 2}),
        ("eviction", {"first_at": 2**62}),
        ("prompt", {"anchor": 1}),
        ("prompt", {"role_order": "quokka"}),
        ("prompt", {"queue": [{"$unlost": "set", "value": [1, 2]}]}),
    ],
)
def test_an_entry_that_could_not_be_loaded_is_named(opened, backup, tmp_path, kind, change):
    records = read(backup)
    number, record = next((n, r) for n, r in enumerate(records, 1) if r.get("kind") == kind and "seq" in r)
    (record["body"] if kind in ("eviction", "prompt") else record).update(change)
    assert "quokka" not in refused(opened(), write(tmp_path / "a", records), f"line {number}: ")


def test_every_field_of_every_body_is_checked(opened, backup, tmp_path):
    memory, records, seen = opened(), read(backup), set()
    for index, record in enumerate(records):
        if "seq" in record and record["kind"] not in ("system", "user", "assistant", "tool", "preamble"):
            for field in {*(record["body"] or ()), "unheard_of"}:
                broken = {**record, "body": {**(record["body"] or {}), field: 1.5}}
                path = write(tmp_path / "a", [*records[:index], broken, *records[index + 1 :]])
                refused(memory, path, f"line {index + 1}: .*body of this")
            seen.add(record["kind"])
    assert seen >= {"eviction", "anchor", "branch", "block", "document", "prompt", "end"}


def test_an_export_may_hold_every_field_that_a_prompts_record_has():
    assert set(Record._fields) == set(entry_schemas.PromptRecord.__annotations__)


@pytest.mark.parametrize("in_export", [False, True])
def test_the_limits_on_size_and_nesting_hold_on_import(opened, backup, tmp_path, monkeypatch, in_export):
    def file(extra):
        message = {"role": "system", "content": "hi", "audio": extra}
        head, tape, entry = read(backup)[:3]
        closing = {"unlost": "end", "tapes": 1, "entries": 1}
        return write(tmp_path / "a", [head, tape, {**entry, "body": message}, closing] if in_export else [message])

    def nested(levels):
        return json.loads("[" * levels + "]" * levels)

    assert opened().import_(file(nested(99))).messages == 1
    refused(opened(), file(nested(100)), r"line \d: .*more than 100 levels")
    refused(opened(), file(nested(300)), r"line \d: .*more than 200 levels")
    monkeypatch.setattr(codec, "MAX_CHARACTERS", 2**20)
    refused(opened(), file("x" * 2**20), r"line \d: .*limit of 1 Mi characters")


def test_a_message_over_the_real_size_limit_is_refused(opened):
    chat = opened().conversation("c")
    with pytest.raises(unlost.MessageError, match="limit of 64 Mi characters"):
        chat.add(user("x" * (64 * 2**20 + 1)))
    assert chat.history() == []


@pytest.mark.parametrize(
    "record",
    [
        "quokka",
        ["quokka"],
        {"role": "user", "said": "quokka"},
        {"role": "user", "content": {"quokka": 1}},
        {"role": "user", "content": "x", "timestamp": "quokka"},
        {"messages": [user("x")], "user": {"about": "quokka"}},
        {"messages": "quokka"},
        {"type": "tool", "data": {"content": "quokka"}},
        {"role": "user", "blocks": [{"block_type": "quokka", "text": "quokka"}]},
    ],
)
def test_errors_and_logs_do_not_quote_a_record(opened, tmp_path, caplog, record):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(unlost.UnlostError, match=r"line 2|pip install") as raised:
        opened().import_(write(tmp_path / "a", [user("fine"), record]))
    assert "quokka" not in str(raised.value) + caplog.text
    assert raised.value.__cause__ is None or isinstance(raised.value, unlost.MissingExtraError)


def test_bad_arguments_get_our_own_errors(opened, backup, tmp_path):
    memory = opened(tmp_path / "m.db")
    refused(memory, tmp_path / "absent", "No such file")
    for call in (
        lambda: memory.import_(backup, user="ada"),
        lambda: memory.import_(tmp_path / "m.db"),
        lambda: memory.import_(None),
        lambda: memory.export(""),
        lambda: memory.export(tmp_path / "out", user="nobody"),
    ):
        with pytest.raises(unlost.ConfigurationError):
            call()
    with pytest.raises(unlost.StorageError, match="folder exists"):
        memory.export(tmp_path / "absent" / "out")
    assert not (tmp_path / "out").exists()
