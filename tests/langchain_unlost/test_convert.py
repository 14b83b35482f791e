import copy
from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st
from langchain_core import messages as lc

from langchain_unlost.convert import from_core, to_core
from unlost import MessageError, TokenCounter
from unlost.messages.message import NATIVE

CALL = {"name": "weather", "args": {"city": "北京"}, "id": "c1"}
RAW_CALL = {"id": "c1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Oslo"}'}}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
THINKING = {"type": "thinking", "thinking": "Hm.", "signature": "sig"}
TOOL_USE = {"type": "tool_use", "id": "c1", "name": "weather", "input": {"city": "北京"}}
USAGE = {"input_tokens": 3, "output_tokens": 4, "total_tokens": 7}

MESSAGES = [
    lc.HumanMessage(""),
    lc.HumanMessage([]),
    lc.HumanMessage(["bare", {"type": "text", "text": "x", "cache_control": {"type": "ephemeral"}}, IMAGE]),
    lc.HumanMessage("x", name="ada", id="m1", additional_kwargs={"reasoning": "mine", "n": None}, mood="glad"),
    lc.SystemMessage("x"),
    lc.SystemMessage("x", additional_kwargs={"__openai_role__": "developer"}),
    lc.AIMessage("x", id="r", usage_metadata=USAGE, response_metadata={"model_name": "m", "logprobs": None}),
    lc.AIMessage("x", additional_kwargs={"reasoning_content": "Hm.", "refusal": None}),
    lc.AIMessage("", tool_calls=[CALL, {**CALL, "id": None}]),
    lc.AIMessage("", tool_calls=[{**CALL, "args": {"when": datetime(2024, 1, 2), "pair": (1, 2), "raw": b"\0"}}]),
    lc.AIMessage("", additional_kwargs={"tool_calls": [RAW_CALL]}),
    lc.AIMessage("", additional_kwargs={"function_call": RAW_CALL["function"]}),
    lc.AIMessage("", tool_calls=[CALL], additional_kwargs={"function_call": RAW_CALL["function"]}),
    lc.AIMessage([THINKING, TOOL_USE], tool_calls=[CALL]),
    lc.AIMessage("", tool_calls=[CALL], invalid_tool_calls=[{"name": "f", "args": "{", "id": "c2", "error": "bad"}]),
    lc.AIMessage("", invalid_tool_calls=[{"name": None, "args": None, "id": None, "error": None}]),
    lc.ToolMessage("x", tool_call_id="c1", name="weather", status="error", artifact={"rows": [(1, b"a")]}),
    lc.ToolMessage([IMAGE], tool_call_id="c1", artifact=0),
    lc.FunctionMessage("x", name="weather"),
    *(lc.ChatMessage("x", role=role) for role in ("user", "Human", "assistant", "developer", "critic")),
    lc.ChatMessage("x", role="tool", additional_kwargs={"tool_call_id": "c1"}),
    lc.HumanMessageChunk("x"),
    lc.SystemMessageChunk("x"),
    lc.AIMessageChunk("x"),
    lc.AIMessageChunk("", tool_call_chunks=[{"name": "f", "args": '{"a": 1', "id": "c1", "index": 0}]),
    lc.ToolMessageChunk("x", tool_call_id="c1"),
    lc.FunctionMessageChunk("x", name="f"),
    lc.ChatMessageChunk("x", role="critic"),
]

json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
mappings = st.dictionaries(st.sampled_from(["a", "reasoning", "refusal", "role", "content"]), json_values, max_size=3)
calls = st.fixed_dictionaries({"name": st.text(max_size=3), "args": mappings, "id": st.none() | st.text(max_size=2)})


@pytest.mark.parametrize("message", MESSAGES, ids=lambda m: m.type)
def test_round_trip_is_exact(message):
    before = copy.deepcopy(message)
    back = from_core(to_core(message).data)
    assert back == before == message
    assert type(back) is type(message)


@given(st.text(), st.lists(calls, max_size=3), mappings, mappings)
def test_any_reply_round_trips(text, tool_calls, kwargs, metadata):
    message = lc.AIMessage(text, tool_calls=tool_calls, additional_kwargs=kwargs, response_metadata=metadata)
    assert from_core(to_core(message)) == message


def test_plain_messages_are_plain_dicts():
    assert to_core(lc.HumanMessage("x")).data == {"role": "user", "content": "x"}
    assert to_core(("ai", "x")).data == {"role": "assistant", "content": "x"}
    assert to_core(MESSAGES[5]).data == {"role": "developer", "content": "x"}
    assert to_core(lc.ToolMessage("x", tool_call_id="c")).data == {"role": "tool", "content": "x", "tool_call_id": "c"}
    assert to_core(lc.AIMessage("", tool_calls=[CALL])).data == {
        "role": "assistant",
        "content": "",
        "tool_calls": [{**RAW_CALL, "function": {"name": "weather", "arguments": '{"city": "北京"}'}}],
    }


def test_neither_side_shares_a_list_or_dict_with_the_other():
    message = lc.AIMessage([dict(THINKING)], response_metadata={"tags": ["a"]})
    core = to_core(message)
    for either in (message, from_core(core)):
        either.content[0]["thinking"] = "changed"
        either.response_metadata["tags"].append("b")
    assert from_core(core) == lc.AIMessage([THINKING], response_metadata={"tags": ["a"]})


def test_edited_content_shows_and_other_fields_stay():
    edited = from_core(to_core(lc.ToolMessage("long", tool_call_id="c1", artifact=[1], id="m")).with_text("cut"))
    assert edited == lc.ToolMessage("cut", tool_call_id="c1", artifact=[1], id="m")


@pytest.mark.parametrize(
    "message",
    [
        lc.AIMessage("", additional_kwargs={"tool_calls": [RAW_CALL]}),
        lc.AIMessage([THINKING, TOOL_USE], tool_calls=[CALL]),
        lc.AIMessageChunk("", tool_calls=[CALL]),
    ],
)
def test_a_providers_copy_does_not_bring_back_an_edited_call(message):
    cut = {**RAW_CALL, "function": {"name": "weather", "arguments": '{"city": "cut"}'}}
    for listed, args in (([], []), ([cut], [{"city": "cut"}])):
        edited = from_core(to_core(message).replace(tool_calls=listed))
        assert [call["args"] for call in edited.tool_calls] == args
        assert "Oslo" not in repr(edited) and "北京" not in repr(edited) and "u5317" not in repr(edited)
        assert (THINKING in list(edited.content)) == (THINKING in list(message.content))


def test_messages_stored_by_others_convert():
    broken = {"id": "c2", "function": {"name": "f", "arguments": "{"}}
    custom = {"id": "c3", "type": "custom", "custom": {"name": "sql", "input": "SELECT 1"}}
    reply = from_core(
        {
            "role": "assistant",
            "content": None,
            "tool_calls": [RAW_CALL, broken, custom],
            "reasoning_content": "Hm.",
            "audio": None,
            NATIVE: {"llama_index": {"chunk": True}},
        }
    )
    assert (type(reply), reply.content, reply.additional_kwargs) == (lc.AIMessage, "", {"reasoning_content": "Hm."})
    assert [call["args"] for call in reply.tool_calls] == [{"city": "Oslo"}, {"__arg1": "SELECT 1"}]
    assert [call["id"] for call in reply.invalid_tool_calls] == ["c2"]
    assert from_core({"role": "function", "content": "x"}) == lc.FunctionMessage("x", name="")


@pytest.mark.parametrize("key", ["reasoning_content", "reasoning", "reasoning_details"])
def test_reasoning_in_additional_kwargs_is_counted(key):
    assert TokenCounter().message(to_core(lc.AIMessage("x", additional_kwargs={key: "think " * 100}))) > 100


@pytest.mark.parametrize("bad", [{"role": "wizard", "content": "x"}, 7, lc.RemoveMessage(id="1"), {"content": "x"}])
def test_what_is_no_message_is_refused(bad):
    with pytest.raises(MessageError, match=r"role"):
        to_core(bad)
