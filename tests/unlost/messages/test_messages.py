import copy

import pytest

from unlost import MessageError, TokenCounter, consolidate
from unlost.messages.content import ToolCall
from unlost.messages.message import NATIVE, Message

IMAGE = {"type": "image_url", "image_url": {"url": "https://example.com/a.png"}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}
CALL = {"id": "a", "type": "function", "function": {"name": "look", "arguments": '{"q": 1}'}}


def block(text, **fields):
    return {"type": "text", "text": text, **fields}


def user(content, **fields):
    return Message.parse({"role": "user", "content": content, **fields})


@pytest.mark.parametrize(
    "message",
    [
        {"role": "developer", "content": "Be brief."},
        {"role": "function", "name": "look", "content": "4"},
        {"role": "user", "content": ["a", IMAGE], "x": {"y": [1]}},
        {"role": "user", "content": [{"text": "a"}, {"video": {}}]},
        {"role": "assistant", "content": [THINKING, {"type": "new"}]},
        {"role": "assistant", "content": None, "reasoning_content": "Hm."},
        {"role": "assistant", "refusal": "No."},
        {"role": "assistant", "content": [{"type": "tool_use", "id": "a"}], "tool_calls": [CALL]},
    ],
)
def test_a_message_of_any_form_comes_back_equal(opened, message):
    chat = opened().conversation("c")
    chat.add(message)
    assert chat.history() == [message]


def test_a_call_that_is_also_a_content_block_is_counted_once():
    plain = {"role": "assistant", "content": [], "tool_calls": [CALL]}
    with_block = {**plain, "content": [{"type": "tool_use", "id": "a"}]}
    assert TokenCounter().message(with_block) == TokenCounter().message(plain)


@pytest.mark.parametrize(
    ("fields", "call"),
    [
        ({"tool_calls": [CALL]}, ToolCall("a", "look", '{"q": 1}')),
        (
            {"tool_calls": [{"id": 7, "function": {"name": "f", "arguments": {"q": "é"}}}]},
            ToolCall("7", "f", '{"q": "é"}'),
        ),
        (
            {"tool_calls": [{"id": "a", "custom": {"name": "sql", "input": "SELECT 1"}}]},
            ToolCall("a", "sql", "SELECT 1"),
        ),
        ({"function_call": {"name": "look", "arguments": "{}"}}, ToolCall(None, "look", "{}")),
    ],
)
def test_every_form_of_call_is_read(fields, call):
    assert Message.parse({"role": "assistant", **fields}).calls == (call,)


def test_a_dict_for_the_provider_is_a_copy_without_native_fields(opened):
    chat = opened().conversation("c")
    chat.add({"role": "user", "content": [block("a")], NATIVE: {"langchain": {"id": "1"}}})
    [sent] = chat.context().messages
    sent["content"][0]["text"] = "changed"
    assert chat.context().messages == [{"role": "user", "content": [block("a")]}]


def test_edits_keep_other_blocks_and_fields_and_leave_the_original():
    content = [IMAGE, block("a", cache_control={}), IMAGE, block("b")]
    message, before = user(content, name="ada"), copy.deepcopy(content)
    assert (message.text, message.attachments) == ("a\nb", [IMAGE, IMAGE])
    assert message.with_text("c") == user([IMAGE, block("c", cache_control={}), IMAGE], name="ada")
    assert message.suffixed("d") == user([*content, block("d")], name="ada")
    assert user("c", name="ada").merged(message) == user([block("c"), *content], name="ada")
    assert content == before


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        ("Hi", "must be a dict"),
        ({"content": "Hi"}, "Unknown message role None"),
        ({"role": ["user"]}, "Use one of: system, developer, user"),
        ({"role": "user", "content": {"a": 1}}, "not dict. Convert it"),
        ({"role": "user", "content": [1]}, "A content block must be"),
        ({"role": "assistant", "tool_calls": CALL}, "Put the calls in a list"),
        ({"role": "assistant", "tool_calls": [{"name": "look"}]}, "A tool call must look like"),
    ],
)
def test_a_bad_message_is_named_by_its_number(data, fault):
    with pytest.raises(MessageError, match=f"^Message 2: .*{fault}"):
        consolidate([{"role": "user", "content": "Hi"}, data])


@pytest.mark.parametrize("messages", ["Hi", {"role": "user", "content": "Hi"}, None])
def test_one_message_is_not_a_list(messages):
    with pytest.raises(MessageError, match="Put the messages in a list"):
        consolidate(messages)
