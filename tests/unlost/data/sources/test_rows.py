"""Logs with a message in each record: whose they are, their order and their times."""

import json
import random
import tracemalloc
import zipfile

import pytest

from tests.processes import in_new_process
from tests.unlost.data.stock import assistant, stored, user, write
from unlost import ConfigurationError, MessageError
from unlost.data.sources import reading
from unlost.data.sources.history import Hints

NOON = 1715169600  # 2024-05-08T12:00:00Z


def two_chats(field, owner="user_id"):
    return [
        {**say(f"{name}{number}"), field: name, owner: who}
        for number, say in enumerate((user, assistant))
        for name, who in (("a", "ada"), ("b", "bob"))
    ]


APART = {"a": ["a0", "a1"], "b": ["b0", "b1"]}


@pytest.mark.parametrize(
    ("field", "owner"), [("sessionId", "userId"), ("chat_id", "customer_id"), ("key", "owner"), ("Thread ID", "USER")]
)
@pytest.mark.parametrize("holder", [None, "messages", "rows"])
def test_ids_are_found_in_any_spelling(imported, field, owner, holder):
    rows = two_chats(field, owner)
    assert imported([{holder: rows}] if holder else rows) == APART
    assert imported.users == {"a": "ada", "b": "bob"}


def test_ids_are_found_in_metadata_and_a_user_on_any_row(imported):
    rows = [{**assistant("a0"), "metadata": {"session_id": 7.0}}, {**user("a1"), "session_id": 7, "user": {"id": 3}}]
    assert imported(rows) == {"7": ["a0", "a1"]} and imported.users == {"7": "3"}


@pytest.mark.parametrize("field", ["room", "ticketId", "samtale", "id"])
def test_an_unknown_field_that_divides_the_rows_is_asked_about(imported, field):
    rows = [{key: value for key, value in row.items() if key != "user_id"} for row in two_chats(field)]
    with pytest.raises(MessageError, match=f"--conversation-field {field}\\b"):
        imported(rows)
    assert imported(rows, conversation_field=field) == APART
    assert imported(rows, conversation="all") == {"all": ["a0", "b0", "a1", "b1"]}


def test_fields_of_single_messages_raise_no_question(imported):
    rows = [
        {**say(str(n)), "id": f"m{n}", "model": f"v{n // 2}", "ms": n} for n, say in enumerate([user, assistant] * 2)
    ]
    assert imported(rows) == {"log": list("0123")}


def test_two_users_never_share_a_conversation(imported):
    rows = [{**row, "session_id": 1} for row in two_chats("x")]
    with pytest.raises(MessageError, match=r"line 2: .*two users.*--conversation-field user_id,session_id"):
        imported(rows)
    assert imported(rows, conversation_field="user_id,session_id") == {"ada/1": APART["a"], "bob/1": APART["b"]}
    with pytest.raises(MessageError, match=r"two users.*--conversation-field"):
        imported(two_chats("x"))


def test_an_unknown_user_field_is_noted_and_a_misspelt_one_refused(imported):
    rows = two_chats("chat_id", "member_id")
    imported(rows)
    assert "'member_id'" in imported.report.notes[0]
    imported(rows, user_field="member_id")
    assert imported.users == {"a": "ada", "b": "bob"} and not imported.report.notes
    with pytest.raises(MessageError, match=r"'membr_id'\. Check --user-field"):
        imported(rows, user_field="membr_id")
    with pytest.raises(ConfigurationError, match="user_field"):
        imported(rows, user_field=3)


def test_other_columns_are_kept_and_never_sent(imported):
    columns = {"session_id": "s", "ip": "10.1.2.3", "created_at": NOON, "tool_calls": None, "name": None}
    imported([{"Role": "HUMAN", "text": "Hi", **columns}, {"sender": "bot", "message": 42, **columns}])
    chat = imported.memory.conversation("s")
    assert chat.context().messages == [user("Hi"), assistant("42")]
    assert chat.history()[0]["_native"] == {"import": {"ip": "10.1.2.3"}}


@pytest.mark.parametrize("seed", range(20))
def test_rows_in_any_order_are_stored_as_they_were_said(imported, seed):
    rng = random.Random(seed)
    coarse, numbered = rng.choice([1, 2, 99]), seed % 2
    rows = [
        {**say(f"{name}{n}"), "chat_id": name, "created_at": NOON + n // coarse, **({"id": n} if numbered else {})}
        for n, say in enumerate([user, assistant] * 3)
        for name in "ab"
    ]
    orders = [rows, rows[::-1], sorted(rows, key=lambda row: -row["created_at"])]
    for order in [*orders, rng.sample(rows, len(rows))] if numbered or coarse == 1 else orders:
        assert imported(order) == {name: [f"{name}{n}" for n in range(6)] for name in "ab"}


def test_a_list_keeps_its_order_unless_it_runs_backwards(imported):
    def listed(*seconds):
        return [{"id": "c", "messages": [{**user(str(n)), "at": NOON + at} for n, at in enumerate(seconds)]}]

    assert imported(listed(1, 0, 5)) == {"c": ["0", "1", "2"]}
    assert imported(listed(5, 1, 0)) == {"c": ["2", "1", "0"]}


def test_a_log_of_growing_requests_is_not_doubled(imported):
    chat = [user("0"), assistant("1"), user("2")]
    assert imported([{"session_id": "s", "messages": chat[:n]} for n in (1, 3)]) == {"s": ["0", "1", "2"]}


@pytest.mark.parametrize(
    ("given", "options"),
    [
        *((NOON * 1000**power, {}) for power in range(4)),
        (f"{NOON}.0", {}),
        (20240508120000, {}),
        ("2024-05-08 14:00:00.000000+02", {}),
        ("2024-05-08 12:00:00 UTC", {}),
        ("2024/05/08 12:00", {}),
        ("May 8, 2024 12:00 PM", {}),
        ("Wed, 08 May 2024 12:00:00 GMT", {}),
        ("Wed May 08 2024 14:00:00 GMT+0200 (Central European Summer Time)", {}),
        ("2024-05-08 14:00:00 +0200 CEST", {}),
        ({"$date": {"$numberLong": f"{NOON}000"}}, {}),
        ("08/05/2024 12:00", {"time_format": "%d/%m/%Y %H:%M"}),
        ("2024-05-08 14:00", {"time_zone": "Europe/Oslo"}),
        ("2024-05-08 08:00 EDT", {"time_zone": "America/New_York"}),
    ],
)
def test_times(imported, given, options):
    imported([{**user("hi"), "createdAt": given}, assistant("hello")], **options)
    assert imported.times == {"log": ["2024-05-08T12:00:00"] * 2}


@pytest.mark.parametrize(
    ("given", "flag"),
    [
        ("08/05/2024", "--time-format"),
        ("13/05/24", "--time-format"),
        ("12:00", "--time-format"),
        (45420.5, "--time-format"),
        ("1e99", "--time-format"),
        (True, "--time-format"),
        ("2024-05-08 12:00 CST", "--time-zone"),
    ],
)
def test_a_time_with_two_readings_is_refused(imported, given, flag):
    rows = [{**user("hi"), "timestamp": given}]
    with pytest.raises(MessageError, match=f"line 1: the time in 'timestamp' .*{flag}"):
        imported(rows)
    assert imported(rows, time_field="none") == {"log": ["hi"]}


def node(parent, role, *parts, **more):
    content = {"content_type": "text", "parts": list(parts)}
    return {"parent": parent, "message": {"author": {"role": role}, "create_time": NOON, "content": content, **more}}


@pytest.mark.parametrize("zipped", [False, True])
def test_chatgpts_export_gives_the_current_branch(imported, tmp_path, zipped):
    mapping = {
        "root": {"parent": None, "message": None},
        "s": node("root", "system", ""),
        "q": node("s", "user", {"content_type": "image_asset_pointer"}, "What is this?"),
        "call": node("q", "assistant", "search()", recipient="web"),
        "result": node("call", "tool", "pages"),
        "kept": node("result", "assistant", "A heron."),
        "dropped": node("q", "assistant", "A crane."),
    }
    path = write(tmp_path / "conversations.json", [[{"id": "c", "mapping": mapping, "current_node": "kept"}]])
    if zipped:
        with zipfile.ZipFile(path := tmp_path / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.write(tmp_path / "conversations.json", "conversations.json")
    assert imported(path) == {"c": ["[attachment]\nWhat is this?", "A heron."]}
    assert [note[:11] for note in sorted(imported.report.notes)] == ["Left out: 1", "Left out: 2"]
    mapping["root"]["parent"] = "kept"
    with pytest.raises(MessageError, match="not as ChatGPT writes it"):
        imported([{"mapping": mapping, "current_node": "kept"}])


def test_sharegpt_with_tools(imported):
    said = [("human", "Rain?"), ("function_call", json.dumps({"name": "f", "arguments": {}})), ("observation", "no")]
    turns = [{"from": who, "value": text} for who, text in [*said, ("gpt", "No.")]]
    assert imported([{"id": "g", "system": "Be brief.", "conversations": turns}]) == {
        "g": ["Be brief.", "Rain?", None, "no", "No."]
    }
    call, result = imported.memory.conversation("g").history()[2:4]
    assert call["tool_calls"][0]["id"] == result["tool_call_id"]


def read_and_measured(path):
    tracemalloc.start()
    with reading.histories(path, reading.records(path, None), Hints()) as histories:
        return [len(history.rows) for history in histories], tracemalloc.get_traced_memory()[1]


def test_one_conversation_is_in_memory_at_a_time(tmp_path):
    path = write(tmp_path / "big.json", [[{**user("x" * 20_000), "chat_id": n % 300} for n in range(900)]])
    sizes, peak = in_new_process(read_and_measured, path)
    assert sizes == [3] * 300 and peak < path.stat().st_size / 3


def test_ids_inside_a_frameworks_message_are_asked_about(imported):
    pytest.importorskip("langchain_core")
    rows = [{"type": "human", "data": {"content": name, "additional_kwargs": {"session_id": name}}} for name in "ab"]
    with pytest.raises(MessageError, match=r"--conversation-field additional_kwargs\.session_id"):
        imported(rows)
    assert imported(rows, conversation_field="additional_kwargs.session_id") == {"a": ["a"], "b": ["b"]}


def test_questions_alone_and_rows_with_no_id_are_not_merged_in_silence(imported):
    with pytest.raises(MessageError, match="--conversation-field sala"):
        imported([{**user(name), "sala": name} for name in "ab"])
    assert imported([{**user("a"), "chat_id": "a"}, {**user("b"), "chat_id": None}]) == {"a": ["a"], "log": ["b"]}
    assert "name no conversation" in imported.report.notes[0]


def test_a_message_keeps_its_zone(imported):
    for given, options in (("2024-05-08T23:30:00-05:00", {}), (NOON, {"time_zone": "America/Chicago"})):
        imported([{**user("hi"), "at": given}], **options)
        assert stored(imported.memory)["conversation", "log"][1][0].offset == -5 * 3600


@pytest.mark.parametrize("empty", [None, ""])
def test_a_date_stands_alone_where_the_time_column_is_empty(imported, empty):
    imported([{**user("a"), "date": "2024-05-08", "time": "12:00"}, {**user("b"), "date": "2024-05-09", "time": empty}])
    assert imported.times == {"log": ["2024-05-08T12:00:00", "2024-05-09T00:00:00"]}


@pytest.mark.parametrize("state", [7, True, "text"])
def test_a_thread_whose_state_holds_no_messages_is_refused(imported, state):
    with pytest.raises(MessageError, match="line 1: this is not a message"):
        imported([{"thread_id": "t", "values": state}])
