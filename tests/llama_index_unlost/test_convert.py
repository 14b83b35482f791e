import base64
import copy
import io
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st
from llama_index.core.base.llms import types
from llama_index.core.llms import ChatMessage, ImageBlock, MessageRole, TextBlock
from llama_index.core.tools import ToolSelection

from llama_index_unlost.blocks import CLASSES
from llama_index_unlost.convert import from_core, to_core
from unlost import MessageError, TokenCounter
from unlost.messages.content import ToolCall
from unlost.messages.message import NATIVE, Message

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 40
DATA_URL = "data:image/png;base64," + base64.b64encode(PNG).decode()
CALL = {"id": "c1", "type": "function", "function": {"name": "look", "arguments": '{"key": "é"}'}}

BLOCK_FIELDS = [
    ("text", {"text": "one"}),
    ("text", {"text": ""}),
    ("image", {"image": PNG}),
    ("image", {"image": PNG, "detail": "low", "image_mimetype": "image/x-odd"}),
    ("image", {"url": "https://example.com/a.png"}),
    ("image", {"url": DATA_URL}),
    ("image", {"path": __file__}),
    ("image", {}),
    ("audio", {"audio": PNG, "format": "wav"}),
    ("audio", {"url": "https://example.com/a.mp3"}),
    ("video", {"video": PNG, "fps": 2, "video_mimetype": "video/mp4"}),
    ("video", {"url": "https://example.com/a.mp4", "detail": "high"}),
    ("document", {"data": b"%PDF-1.4 \xff", "title": "Terms", "document_mimetype": "application/pdf"}),
    ("document", {"url": "https://example.com/a.pdf"}),
    ("document", {"path": __file__}),
    ("cache", {"cache_control": {"type": "ephemeral", "ttl": "1h"}}),
    ("citable", {"title": "T", "source": "S", "content": [TextBlock(text="cited"), ImageBlock(image=PNG)]}),
    ("citation", {"title": "T", "source": "S", "cited_content": "x", "additional_location_info": {"page": 2}}),
    ("thinking", {"content": "hm", "num_tokens": 3, "additional_information": {"signature": "sig"}}),
    ("thinking", {"additional_information": {"type": "redacted_thinking", "data": b"\x00"}}),
    ("tool_call", {"tool_call_id": "c1", "tool_name": "look", "tool_kwargs": {"key": "é"}}),
    ("tool_call", {"tool_call_id": "c2", "tool_name": "look", "tool_kwargs": '{"key":1}'}),
    ("tool_call", {"tool_name": "look", "tool_kwargs": '{"broken'}),
]
BLOCKS = [CLASSES[kind](**fields) for kind, fields in BLOCK_FIELDS if kind in CLASSES]
PROVIDER_CALLS = [
    CALL,
    ToolSelection(tool_id="c1", tool_name="look", tool_kwargs={"key": "é"}),
    {"id": "c1", "type": "tool_use", "name": "look", "input": {"key": "é"}},
    {"id": "c1", "name": "look", "args": {"key": "é"}, "thought_signature": b"\x01"},
    {"toolUseId": "c1", "name": "look", "input": {"key": "é"}},
]
KWARGS = [
    {},
    {"name": "ada", "usage": {"tokens": (1, 2)}},
    {"tool_call_id": "c1"},
    {"tool_call_id": ["c1"], "status": []},
    {"tool_calls": []},
    {"tool_calls": None, "function_call": None, "refusal": None},
    {"function_call": {"name": "look", "arguments": "{}"}},
    {"thinking": {"thinking": "hm", "signature": "s"}, "reasoning_content": "so"},
    *({"tool_calls": [call]} for call in PROVIDER_CALLS),
]
messages = st.builds(
    lambda role, blocks, kwargs: ChatMessage(role=role, blocks=blocks, additional_kwargs=kwargs),
    st.sampled_from(list(MessageRole)),
    st.lists(st.sampled_from(BLOCKS) | st.text().map(lambda text: TextBlock(text=text)), max_size=5),
    st.sampled_from(KWARGS),
)


def test_a_plain_message_is_a_plain_dict():
    assert to_core(ChatMessage("x")).data == {"role": "user", "content": "x"}
    result = ChatMessage("4", role="tool", additional_kwargs={"tool_call_id": "c1"})
    assert to_core(result).data == {"role": "tool", "content": "4", "tool_call_id": "c1"}
    assert from_core({"role": "user", "content": "x"}).model_dump() == ChatMessage("x").model_dump()


@pytest.mark.parametrize("role", ["user", "assistant", "tool"])
def test_every_block_and_field_round_trips(role):
    for kwargs in KWARGS:
        for blocks in [[], BLOCKS, BLOCKS[::-1], *([block] for block in BLOCKS)]:
            message = ChatMessage(role=role, blocks=blocks, additional_kwargs=kwargs)
            assert from_core(to_core(message)) == message


@given(messages)
def test_any_message_round_trips_and_shares_nothing(message):
    before = copy.deepcopy(message)
    core = to_core(message)
    handed = from_core(core)
    assert handed == message == before
    for block in handed.blocks:
        vars(block).clear()
    for value in handed.additional_kwargs.values():
        if isinstance(value, list | dict):
            value.clear()
    assert from_core(core) == message == before


def test_changing_one_message_leaves_the_others_alone():
    one, other = (from_core({"role": "user", "content": "x"}) for _ in range(2))
    before = other.model_dump()
    one.blocks[0].text, one.role, one.additional_kwargs["name"] = "y", MessageRole.SYSTEM, "Ana"
    one.model_copy(update={"blocks": [], "unknown": 1})
    one.content = "z"
    assert other.model_dump() == before == ChatMessage("x").model_dump()
    assert other.model_fields_set == set(ChatMessage.model_fields)


def test_an_image_is_stored_once_and_priced_as_an_image():
    core = to_core(ChatMessage(blocks=[TextBlock(text="see"), ImageBlock(image=PNG)]))
    assert core.data["content"][1] == {"type": "image_url", "image_url": {"url": DATA_URL}}
    assert NATIVE not in core.data
    assert TokenCounter(image_tokens=100).message(core) < 120


def test_an_open_file_comes_back_as_its_bytes():
    if "IOBase" not in str(ImageBlock.model_fields["image"].annotation):
        pytest.skip("this version's blocks take no open files")
    back = from_core(to_core(ChatMessage(blocks=[ImageBlock(image=io.BytesIO(PNG))])))
    assert back.blocks[0].resolve_image().read() == PNG


def test_a_file_that_has_gone_does_not_break_the_history(tmp_path):
    (path := tmp_path / "a.png").write_bytes(PNG)
    core = to_core(ChatMessage(blocks=[ImageBlock(path=path)]))
    path.unlink()
    assert from_core(core).blocks[0].path == path


@pytest.mark.parametrize("call", [*PROVIDER_CALLS, "sdk"])
def test_calls_are_read_and_edited_in_the_providers_shape(call):
    if call == "sdk":
        call = pytest.importorskip("openai.types.chat").ChatCompletionMessageToolCall(**CALL)
    core = to_core(ChatMessage(role="assistant", additional_kwargs={"tool_calls": [call]}))
    assert core.to_dict() == {"role": "assistant", "content": None, "tool_calls": [CALL]}
    assert from_core(core).additional_kwargs == {"tool_calls": [call]}

    edited = from_core(core.replace(tool_calls=[{**CALL, "function": {"name": "look", "arguments": '{"key": 2}'}}]))
    assert type(edited.additional_kwargs["tool_calls"][0]) is type(call)
    assert to_core(edited).calls == (ToolCall("c1", "look", '{"key": 2}'),)
    assert to_core(from_core(core.replace(tool_calls=None))).calls == ()


def test_a_call_with_no_id_pairs_with_the_result_filed_under_its_name():
    ollama = {"function": {"name": "look", "arguments": {}}}
    assert to_core(ChatMessage(role="assistant", additional_kwargs={"tool_calls": [ollama]})).calls[0].id == "look"


def test_edits_to_the_text_show_and_keep_the_other_blocks():
    others = [block for block in BLOCKS if block.block_type != "text"]
    core = to_core(ChatMessage(role="assistant", blocks=[*others, TextBlock(text="long")]))
    assert from_core(core.with_text("cut")).blocks == [*others, TextBlock(text="cut")]
    suffixed = from_core(core.suffixed("last"))
    assert suffixed.content == "long\nlast"
    assert all(block in suffixed.blocks for block in others)
    emptied = from_core(core.replace(content="only", tool_calls=None, thinking_blocks=None))
    assert {block.block_type for block in emptied.blocks} == {"text", "cache", "citation"}


def test_a_cut_citable_result_is_plain_text():
    source = types.CitableBlock(title="T", source="S", content="a long passage")
    core = to_core(ChatMessage(role="tool", blocks=[source], additional_kwargs={"tool_call_id": "c1"}))
    assert "a long passage" in core.text
    assert from_core(core.with_text("cut")).blocks == [TextBlock(text="cut")]


@pytest.mark.parametrize(
    "block",
    [
        {"type": "image_url", "image_url": {"url": DATA_URL}},
        {"type": "image_url", "image_url": DATA_URL},
        {"type": "input_image", "image_url": DATA_URL},
        {"type": "image", "base64": DATA_URL.split(",")[1], "mime_type": "image/png"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": DATA_URL.split(",")[1]}},
    ],
)
def test_images_that_others_stored_convert(block):
    assert from_core({"role": "user", "content": ["see", block]}).blocks == [
        TextBlock(text="see"),
        ImageBlock(image=PNG),
    ]


def test_messages_that_others_stored_convert():
    stored = {"role": "assistant", "content": None, "tool_calls": [CALL], NATIVE: {"langchain": {"id": "m1"}}}
    assert to_core(from_core(stored)).data == {"role": "assistant", "content": None, "tool_calls": [CALL]}
    odd = from_core({"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}, {"type": "new", "a": 1}]})
    assert odd.content == "(document left out)\n" + json.dumps({"type": "new", "a": 1})
    assert from_core(Message.parse({"role": "developer", "content": "x"})).role == MessageRole.DEVELOPER


def test_what_is_not_a_message_is_refused():
    with pytest.raises(MessageError, match="ChatMessage"):
        to_core({"role": "user", "content": "x"})
    with pytest.raises(MessageError, match="cannot be copied"):
        to_core(ChatMessage("x", additional_kwargs={"lock": threading.Lock()}))
