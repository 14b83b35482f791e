"""Databases that the real libraries wrote."""

import json
import operator
import sqlite3
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

import pytest

from unlost import MessageError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(params=["sqlite", "postgres"])
def source(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_server").new_url()
    (tmp_path / "old").mkdir()
    return f"sqlite:///{tmp_path / 'old' / 'app.db'}"


@contextmanager
def untouched(folder):
    before = {path.name: path.read_bytes() for path in folder.glob("*")}
    yield
    assert {path.name: path.read_bytes() for path in folder.glob("*")} == before


def test_sql_chat_message_history(imported, source, tmp_path):
    sql = pytest.importorskip("langchain_community.chat_message_histories.sql")
    url = source.replace("postgresql:", "postgresql+psycopg:")
    chats = {name: sql.SQLChatMessageHistory(name, connection=url) for name in "ab"}
    for number in range(6):
        for name, chat in chats.items():
            (chat.add_ai_message if number % 2 else chat.add_user_message)(f"{name}{number}")
    for chat in chats.values():
        chat.engine.dispose()
    with untouched(tmp_path / "old"):
        assert imported(source) == {name: [f"{name}{number}" for number in range(6)] for name in "ab"}


async def test_llama_index_memory(imported, tmp_path):
    pytest.importorskip("llama_index.core")
    from llama_index.core.llms import ChatMessage
    from llama_index.core.memory import Memory

    texts, path = [f"message {number} " * 20 for number in range(6)], tmp_path / "app.db"
    for name in "ab":
        address = f"sqlite+aiosqlite:///{path}"
        memory = Memory.from_defaults(name, token_limit=150, tokenizer_fn=str.split, async_database_uri=address)
        for number, text in enumerate(texts):
            await memory.aput(ChatMessage(role=("user", "assistant")[number % 2], content=text))
        assert len(await memory.aget()) < len(texts)  # Archived rows are history too.
        await memory.sql_store._async_engine.dispose()
    assert imported(path) == {"a": texts, "b": texts}
    assert imported.times["a"] == sorted(imported.times["a"]) and imported.times["a"][-1] < imported.times["b"][0]


def test_an_apps_own_tables(imported, tmp_path):
    path = tmp_path / "app.db"
    with closing(sqlite3.connect(path, isolation_level=None)) as app:
        app.execute("PRAGMA journal_mode=WAL")
        app.execute("CREATE TABLE users (id, name)")
        with pytest.raises(MessageError, match=r"no table .*it has users.*--table"):
            imported(path)
        app.execute('CREATE TABLE "chat log" (chat_id, user_id, role, content, tool_calls, sent_at)')
        call = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        rows = [("assistant", None, json.dumps([call]), "2024-05-08 12:01"), ("user", "Hi", None, "2024-05-08 12:00")]
        app.executemany("""INSERT INTO "chat log" VALUES (1, 'ada', ?, ?, ?, ?)""", rows)
        assert imported(path) == {"1": ["Hi", None]} and imported.users == {"1": "ada"}
        assert imported.memory.conversation("1").history()[1]["tool_calls"] == [call]
        app.execute("""CREATE VIEW asked AS SELECT * FROM "chat log" WHERE role = 'user'""")
        with pytest.raises(MessageError, match=r"several tables .*chat log, asked.*--table"):
            imported(path)
    assert imported(path, table="asked") == {"1": ["Hi"]}


def test_an_unlost_database_is_sent_to_export(imported, opened, tmp_path):
    opened(tmp_path / "other.db").close()
    with pytest.raises(MessageError, match="unlost export"):
        imported(tmp_path / "other.db")


@contextmanager
def saver_at(source, **options):
    serde = pytest.importorskip("langgraph.checkpoint.serde.jsonplus").JsonPlusSerializer(**options)
    if not hasattr(serde, "with_msgpack_allowlist"):
        pytest.skip("This langgraph-checkpoint cannot read safely.")
    if source.startswith("sqlite"):
        opening = pytest.importorskip("langgraph.checkpoint.sqlite").SqliteSaver.from_conn_string(source[10:])
    else:
        opening = pytest.importorskip("langgraph.checkpoint.postgres").PostgresSaver.from_conn_string(source)
    with opening as saver:
        saver.serde = serde
        saver.setup()
        yield saver


def graph(saver, reducer="add_messages", extra=None):
    graphs = pytest.importorskip("langgraph.graph")
    from langchain_core.messages import AIMessage

    def each(messages, writes):
        return graphs.add_messages(messages, [message for write in writes for message in write])

    if reducer == "delta":
        channel = pytest.importorskip("langgraph.channels.delta").DeltaChannel(each, snapshot_frequency=3)
    else:
        channel = operator.add if reducer == "add" else graphs.add_messages
    builder = graphs.StateGraph(TypedDict("State", {"messages": Annotated[list, channel], "extra": object}))
    builder.add_node("reply", lambda state: {"messages": [AIMessage(f"re {len(state['messages'])}")], "extra": extra})
    return builder.set_entry_point("reply").compile(checkpointer=saver)


def ask(app, thread, text):
    from langchain_core.messages import HumanMessage

    config = {"configurable": {"thread_id": thread, "user_id": f"owner of {thread}"}}
    return app.invoke({"messages": [HumanMessage(text)]}, config)["messages"]


@pytest.mark.parametrize("reducer", ["add_messages", "add", "delta"])
def test_langgraph_checkpoints(imported, source, tmp_path, reducer):
    with saver_at(source) as saver:
        app = graph(saver, reducer)
        for thread, text in ("a1", "b1", "a2"):
            ask(app, thread, text)
    with untouched(tmp_path / "old"):
        assert imported(source) == {"a": ["1", "re 1", "2", "re 3"], "b": ["1", "re 1"]}
    assert imported.users == {"a": "owner of a", "b": "owner of b"}
    assert imported.times["a"][1] < imported.times["b"][0] < imported.times["a"][2]


def test_what_a_graph_removed_stays_out(imported, tmp_path):
    with saver_at(source := f"sqlite:///{tmp_path / 'app.db'}") as saver:
        from langchain_core.messages import RemoveMessage

        first = ask(app := graph(saver), "a", "1")[0]
        app.update_state({"configurable": {"thread_id": "a"}}, {"messages": [RemoveMessage(first.id)]})
        state = app.get_state({"configurable": {"thread_id": "a"}})
    assert imported(source) == {"a": ["re 1"]} and imported.users == {"a": "owner of a"}
    thread = {"thread_id": "a", "values": {"messages": [one.model_dump() for one in state.values["messages"]]}}
    assert imported([{**thread, "metadata": {"owner": "ada"}}, {"thread_id": "new", "values": None}]) == {"a": ["re 1"]}
    assert imported.users == {"a": "ada"}


class Counted:
    """The app's own class, which only pickle can write."""

    built = 0

    def __init__(self):
        Counted.built += 1

    def __reduce__(self):
        return Counted, ()


def test_a_checkpoint_is_never_unpickled(imported, tmp_path):
    with saver_at(source := f"sqlite:///{tmp_path / 'app.db'}", pickle_fallback=True) as saver:
        ask(graph(saver, extra=Counted()), "a", "1")
    built = Counted.built
    with pytest.raises(MessageError, match="never unpickles"):
        imported(source)
    assert Counted.built == built
