"""What every database must do, and how each fails."""

import dataclasses
import enum
import sqlite3
from contextlib import closing
from datetime import date, datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

import unlost
from tests import postgres
from tests.unlost.memory.chats import assistant, prose, small_talk, user
from unlost.storage import codec, migrations


class Colour(str, enum.Enum):
    RED = "red"


class Source(BaseModel):
    page: int
    colour: Colour


@dataclasses.dataclass(frozen=True)
class Point:
    x: tuple


RICH = [b"\xff", {1, 2}, {1: "a"}, {"$unlost": "bytes"}, 2**80, float("inf"), "\ud83d" + "\ude00", Decimal("1.10")]
RICH += [datetime(2024, 1, 2, tzinfo=timezone.utc), date(2024, 1, 2), timedelta(3), UUID(int=5), Path("a/b")]
RICH += [Source(page=1, colour=Colour.RED), Point((1, 2))]

leaves = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary() | st.text(st.characters())
values = st.recursive(leaves, lambda v: st.lists(v) | st.tuples(v) | st.dictionaries(leaves, v), max_leaves=12)


@given(values)
def test_any_value_comes_back_equal_from_valid_text(value):
    assert codec.loads(codec.dumps(value).encode().decode()) == value


def test_a_class_that_is_not_loaded_is_not_imported():
    stored = codec.dumps(Point((1,))).replace(__name__, "this")
    assert codec.loads(stored) == {"x": (1,)}


def test_odd_text_and_provider_fields_come_back_equal(opened, database):
    added = [user("a\0b \ud800 %s ?"), assistant("x" * 2**20), {**user(None), "extra": RICH}, user("长" * 50_000)]
    opened(database).conversation("c").add(*added)
    chat = opened(database).conversation("c")
    assert chat.history() == added
    assert chat.context().tokens <= 4000


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: {"role": "robot", "content": "x"}, "Message 2: Unknown message role 'robot'. Use one of"),
        (lambda: "text", "must be a dict"),
        (lambda: user(3), "content must be"),
        (lambda: {**user("x"), "extra": object()}, "cannot be stored"),
        (lambda: {**user("x"), "extra": nested(5000)}, "100 levels"),
        (lambda: user([{"type": "x", "content": nested(5000)}]), "100 levels"),
        (lambda: {**user("x"), "function_call": {"name": "f", "arguments": nested(200_000)}}, "Flatten"),
        (lambda: user("x" * (codec.MAX_CHARACTERS + 1)), "limit of 64"),
    ],
)
def test_one_bad_message_stores_none(opened, make, says):
    chat = opened().conversation("c")
    with pytest.raises(unlost.MessageError, match=says):
        chat.add(user("fine"), make())
    assert chat.history() == []


@pytest.mark.parametrize("name", ["", None, "a\0b", "x" * 300, 1.5])
def test_a_bad_id_is_named(opened, name):
    with pytest.raises(unlost.ConfigurationError, match="conversation's id"):
        opened().conversation(name)


@pytest.mark.parametrize("content", [b"x", b"a letter to a friend\n" * 100, "sqlite"])
def test_a_file_that_is_not_ours_is_left_as_it_is(tmp_path, content):
    path = tmp_path / "other.db"
    if content == "sqlite":
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE orders (id)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    with pytest.raises(unlost.StorageError, match=r"not an unlost database.*another path"):
        unlost.Memory(path)
    assert (path.read_bytes(), list(tmp_path.iterdir())) == (before, [path])


def test_a_later_format_is_migrated_to_once_and_then_refused_by_this_one(opened, database, monkeypatch):
    opened(database).conversation("c").add(user("kept"))
    with monkeypatch.context() as patch:
        later = ("a later table", lambda sql: sql.run("CREATE TABLE unlost_later (id INTEGER)"))
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, later])
        for _ in range(2):
            assert opened(database).conversation("c").history() == [user("kept")]
    with pytest.raises(unlost.StorageError, match=r"from a newer unlost.*Upgrade"):
        unlost.Memory(database)


def test_a_failed_migration_changes_nothing(opened, database, monkeypatch):
    opened(database)
    with monkeypatch.context() as patch:
        broken = ("broken", lambda sql: [sql.run("DROP TABLE unlost_entries"), sql.run("NONSENSE")])
        patch.setattr(migrations, "MIGRATIONS", [*migrations.MIGRATIONS, broken])
        with pytest.raises(unlost.StorageError):
            unlost.Memory(database)
    opened(database).conversation("c").add(user("still works"))
    assert opened(database).conversation("c").history() == [user("still works")]


def test_a_full_disk_raises_loses_nothing_and_passes(opened, tmp_path):
    memory = opened(tmp_path / "m.db", max_tokens=600)
    chat, run = memory.conversation("c"), memory._services.database.read
    chat.add(*small_talk(3))
    run(lambda sql: sql.rows("PRAGMA max_page_count=1"))
    with pytest.raises(unlost.StorageError, match=r"full.*Free some disk space"):
        chat.add(user("short"), assistant(prose(9000)))
    assert chat.history() == chat.context().messages == small_talk(3)
    run(lambda sql: sql.rows("PRAGMA max_page_count=100000"))
    chat.add(user("again"))
    assert chat.history() == [*small_talk(3), user("again")]


def test_a_server_crash_mid_conversation_loses_no_acknowledged_message(opened, postgres_server):
    server = postgres.Server()
    try:
        url = server.new_url().replace("unlost@", "unlost:hunter2@")
        chat = opened(url).conversation("c")
        chat.add(*small_talk(2))
        server.stop("immediate")
        server.start()
        chat.add(user("after a restart"))
        server.stop("immediate")
        with pytest.raises(unlost.StorageError, match="database is running") as raised:
            chat.add(assistant("while it is down"))
        assert "hunter2" not in str(raised.value)
        server.start()
        assert chat.history() == chat.context().messages == [*small_talk(2), user("after a restart")]
    finally:
        server.remove()


def test_a_closed_memory_says_so():
    with unlost.Memory() as memory:
        chat = memory.conversation("c")
    with pytest.raises(unlost.StorageError, match="closed"):
        chat.add(user("late"))
