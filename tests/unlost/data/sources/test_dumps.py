import json
import subprocess
import sys
from datetime import datetime, timezone

import pytest

import unlost
from tests.unlost.data.stock import assistant, stored, user, write

CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}
CHAT = [
    {"role": "system", "content": "Be brief."},
    user("Weather in 奥斯陆?"),
    {"role": "assistant", "content": None, "tool_calls": [CALL], "refusal": None},
    {"role": "tool", "tool_call_id": "c1", "content": "rain"},
    assistant("Rain."),
]


def histories(memory):
    return {name: memory.conversation(name).history() for name in memory.conversations()}


@pytest.mark.parametrize("records", [CHAT, [CHAT], [{"messages": CHAT}], [[{"messages": CHAT}]]])
def test_openai_messages_take_the_files_name_or_the_given_one(opened, tmp_path, records):
    memory, path = opened(), write(tmp_path / "support.jsonl", records)
    assert memory.import_(path) == unlost.DataReport(("support",), 5)
    memory.import_(path, conversation="c", user="ada")
    assert histories(memory) == {"support": CHAT, "c": CHAT}
    assert memory.conversations("ada") == ["c"]


def test_odd_text_is_imported(database, opened, tmp_path):
    messages, memory = [user("\0 \ud800"), assistant("é" * 2**19)], opened(database, tokenizer=len)
    memory.import_(write(tmp_path / "odd", messages))
    assert histories(memory) == {"odd": messages}


def test_each_list_is_a_conversation(opened, tmp_path):
    memory = opened()
    records = [{"messages": CHAT}, [user("b")], {"id": 7, "user": "bob", "messages": [user("c")]}]
    memory.import_(write(tmp_path / "log.jsonl", records))
    assert histories(memory) == {"log": CHAT, "log-2": [user("b")], "7": [user("c")]}
    assert memory.conversations("bob") == ["7"]


def test_a_log_of_many_sessions_is_kept_apart_and_dated(database, opened, tmp_path):
    records = [
        {**user("a1"), "session_id": "a", "user_id": "ada", "timestamp": "2023-05-08T12:00:00+02:00"},
        {**user("b1"), "session_id": "b", "user_id": "bob", "timestamp": 1683540000},
        {**assistant("a2"), "session_id": "a", "timestamp": 1683540000000},
    ]
    memory, path = opened(database), write(tmp_path / "log", records)
    for names, match in (({"conversation": "c"}, "several conversations"), ({"user": "ada"}, "another user")):
        with pytest.raises(unlost.MessageError, match=f"line 2: .*{match}"):
            memory.import_(path, **names)
    memory.import_(path)
    assert histories(memory) == {"a": [user("a1"), assistant("a2")], "b": [user("b1")]}
    times = {hit.at for name in "ab" for hit in memory.conversation(name).search()}
    assert times == {datetime(2023, 5, 8, 10, tzinfo=timezone.utc)}


def test_a_dump_imported_again_neither_doubles_nor_overwrites(database, opened, tmp_path):
    memory, path = opened(database), tmp_path / "c"
    memory.import_(write(path, CHAT[:2]), user="ada")
    assert memory.import_(write(path, CHAT)) == unlost.DataReport(("c",), 3, skipped=2)
    assert memory.import_(path) == unlost.DataReport(("c",), 0, skipped=5)
    with pytest.raises(unlost.MessageError, match="started for another user"):
        memory.import_(path, user="bob")
    with pytest.raises(unlost.MessageError, match=r"line 2: .*stored already"):
        memory.import_(write(path, [CHAT[0], user("something else")]))
    assert histories(memory) == {"c": CHAT}


def langchain_messages():
    lc = pytest.importorskip("langchain_core.messages")
    return [
        lc.SystemMessage("Be brief."),
        lc.HumanMessage([{"type": "text", "text": "天气?"}], id="q1", name="ada", additional_kwargs={"k": {"lc": 2}}),
        lc.AIMessage("", tool_calls=[{"name": "weather", "args": {"city": "Oslo"}, "id": "c1"}]),
        lc.ToolMessage("rain", tool_call_id="c1", artifact={"mm": 3}, status="error"),
        lc.AIMessageChunk("Rain.", response_metadata={"model_name": "m"}),
        lc.ChatMessage("Agreed.", role="critic"),
    ]


@pytest.mark.parametrize("form", ["messages_to_dict", "dumps", "dumpd", "dumps each", "model_dump", "file history"])
@pytest.mark.filterwarnings("ignore")
def test_langchain_dumps(opened, tmp_path, form):
    messages, memory, path = langchain_messages(), opened(), tmp_path / "c.json"
    from langchain_core.load import dumpd, dumps
    from langchain_core.messages import messages_to_dict

    from langchain_unlost.convert import from_core

    if form == "file history":
        files = pytest.importorskip("langchain_community.chat_message_histories.file")
        files.FileChatMessageHistory(str(path)).add_messages(messages)
    elif form == "dumps":
        path.write_text(dumps(messages, pretty=True))
    else:
        records = {
            "messages_to_dict": lambda: [messages_to_dict(messages)],
            "dumpd": lambda: map(dumpd, messages),
            "dumps each": lambda: [[dumps(message) for message in messages]],
            "model_dump": lambda: (message.model_dump() for message in messages),
        }
        write(path, records[form]())
    memory.import_(path)
    assert list(map(from_core, memory.conversation("c").history())) == messages
    assert stored(memory)["conversation", "c"][1][1].key == "q1"
    assert memory.import_(path).skipped == len(messages)


def test_a_langchain_constructor_is_never_run(opened, tmp_path, monkeypatch):
    pytest.importorskip("langchain_core")
    monkeypatch.setenv("TEST_SETTING", "private")
    other = {"lc": 1, "type": "constructor", "id": ["langchain", "schema", "document", "Document"], "kwargs": {}}
    with pytest.raises(unlost.MessageError, match="not one of its standard messages"):
        opened().import_(write(tmp_path / "c", [other]))
    inner = {"other": other, "secret": {"lc": 1, "type": "secret", "id": ["TEST_SETTING"]}}
    message = {**other, "id": ["HumanMessage"], "kwargs": {"content": "hi", "additional_kwargs": inner}}
    memory = opened()
    memory.import_(write(tmp_path / "c", [message]))
    assert memory.conversation("c").history()[0]["_native"]["langchain"]["additional_kwargs"] == inner


@pytest.mark.parametrize("form", ["model_dump_json", "array", "persist", "to_string"])
@pytest.mark.filterwarnings("ignore")
def test_llama_index_dumps(opened, tmp_path, form):
    types = pytest.importorskip("llama_index.core.base.llms.types")
    from llama_index.core.memory import ChatMemoryBuffer
    from llama_index.core.storage.chat_store import SimpleChatStore

    from llama_index_unlost.convert import from_core

    class Store(SimpleChatStore):
        # The same JSON. The field's own serializer fails under recent versions of pydantic.
        store: dict[str, list[types.ChatMessage]] = {}

    (tmp_path / "gone.png").write_bytes(b"x")
    images = [{"image": b"\x89PNG\r\n\x1a\nabc"}, {"url": "http://localhost/a.png"}, {"path": tmp_path / "gone.png"}]
    blocks = [types.TextBlock(text="天气?"), *(types.ImageBlock(**image) for image in images)]
    messages = [
        types.ChatMessage(role="user", blocks=blocks),
        types.ChatMessage(role="assistant", additional_kwargs={"tool_calls": [CALL]}),
        types.ChatMessage(role="tool", content="rain", additional_kwargs={"tool_call_id": "c1"}),
        types.ChatMessage(role="model", content="Rain."),
    ]
    if hasattr(types, "ToolCallBlock"):
        call = types.ToolCallBlock(tool_call_id="c2", tool_name="f", tool_kwargs={"a": 1})
        messages.append(types.ChatMessage(role="assistant", blocks=[types.ThinkingBlock(content="hm"), call]))
    memory, path, expected = opened(), tmp_path / "c.json", {"c": messages}
    if form in ("persist", "to_string"):
        del messages[0].blocks[1:]  # Not every version can write bytes, addresses or paths there.
    if form == "persist":
        expected = {"ada": messages, "bob": messages[3:]}
        Store(store=expected).persist(str(path))
    elif form == "to_string":
        buffer = ChatMemoryBuffer.from_defaults(chat_history=messages, chat_store=Store(), tokenizer_fn=str.split)
        path.write_text(buffer.to_string(), encoding="utf-8")
    elif form == "array":
        write(path, [[message.model_dump(mode="json") for message in messages]])
    else:
        path.write_text("\n".join(message.model_dump_json() for message in messages), encoding="utf-8")
    (tmp_path / "gone.png").unlink()
    memory.import_(path)
    assert {name: [from_core(m) for m in history] for name, history in histories(memory).items()} == expected


def test_a_frameworks_refusal_names_the_field(opened, tmp_path):
    pytest.importorskip("langchain_core")
    with pytest.raises(unlost.MessageError, match="line 1: langchain-core cannot read the content of this message"):
        opened().import_(write(tmp_path / "c", [{"type": "human", "data": {"content": 1.5}}]))


def test_a_store_saved_before_messages_had_blocks(opened, tmp_path):
    pytest.importorskip("llama_index.core")
    store = {"store": {"k": [{**user("hi"), "additional_kwargs": {}}]}, "class_name": "SimpleChatStore"}
    memory = opened()
    memory.import_(write(tmp_path / "c", [json.dumps(store)]))
    assert histories(memory) == {"k": [user("hi")]}


@pytest.mark.parametrize(
    ("adapter", "extra", "record"),
    [
        ("langchain_unlost", "langchain", {"type": "human", "data": {"content": "hi"}}),
        ("llama_index_unlost", "llama-index", {"role": "user", "blocks": []}),
    ],
)
def test_a_missing_framework_gives_its_install_command(opened, tmp_path, monkeypatch, adapter, extra, record):
    monkeypatch.setitem(sys.modules, f"{adapter}.message_reader", None)
    with pytest.raises(unlost.MissingExtraError, match=rf"unlost\[{extra}\]"):
        opened().import_(write(tmp_path / "c", [record]))


def test_plain_messages_load_no_framework(tmp_path):
    program = "import sys, unlost; unlost.Memory(tokenizer=len).import_(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, write(tmp_path / "c", CHAT)], text=True)
    assert "unlost.data.sources.frameworks" in loaded and "langchain" not in loaded and "llama_index" not in loaded
