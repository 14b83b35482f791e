"""Converts a ChatMessage to the core's message and back, exactly.

The core's dict is an ordinary OpenAI-style message. `from_core` builds from that dict, so that the core's edits show.
Whatever this would get wrong is kept under the dict's NATIVE key, as these optional entries:

    role     A role that OpenAI does not have.
    kwargs   The additional_kwargs that the dict has no field for.
    layout   The blocks in their order. Each has a `mark`, and the `fields` that the dict does not imply.
    calls    A mark of the calls, if additional_kwargs held them in a provider's own shape.

A mark is a checksum of a part of the dict. If it still matches, the core has not changed that part.
"""

import copy
import json
import zlib
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock

from llama_index_unlost import blocks, tool_calls
from unlost.api.adapters import ConversionCache
from unlost.errors import MessageError
from unlost.messages.content import Part, Reasoning, Text
from unlost.messages.message import NATIVE, Message, copied

FRAMEWORK = "llama_index"

_ROLES = {role.value: role for role in MessageRole}
_PLAIN_ROLES: dict[Any, Any] = {role: role for role in ("system", "user", "assistant")}
_ROLE_ALIASES = {"chatbot": "assistant", "model": "assistant"}
_KWARG_FIELDS = {  # The dict's field for an entry of additional_kwargs.
    "name": "name",
    "tool_call_id": "tool_call_id",
    "refusal": "refusal",
    "reasoning_content": "reasoning_content",
    "reasoning_details": "reasoning_details",
    "thinking": "reasoning",
}
_TEXT = "text"

T = TypeVar("T")
_Fields = dict[str, Any]


def to_core(message: ChatMessage) -> Message:
    """Returns the core's message, which shares nothing mutable with `message`."""
    if not isinstance(message, ChatMessage):
        raise MessageError(
            f"Expected a LlamaIndex ChatMessage, not {type(message).__name__}. "
            "Build one with ChatMessage(role=..., content=...)."
        )
    message_blocks = message.blocks
    if (
        len(message_blocks) == 1
        and type(message_blocks[0]) is TextBlock
        and not message.additional_kwargs
        and message.role in _PLAIN_ROLES
    ):
        return Message.of(_PLAIN_ROLES[message.role], message_blocks[0].text)
    return _rich_to_core(message)


def cached_to_core(message: ChatMessage) -> Message:
    """Like `to_core`, but a message that an agent sends at every step is converted only once."""
    is_untagged = isinstance(message, ChatMessage) and type(message.additional_kwargs) is dict
    return _conversion_cache(message) if is_untagged else to_core(message)


_conversion_cache = ConversionCache(to_core, lambda one: [one.role, one.additional_kwargs, *map(vars, one.blocks)])


def from_core(message: Message | Mapping[str, Any]) -> ChatMessage:
    """Returns a new ChatMessage, which the caller may change."""
    if not isinstance(message, Message):
        message = Message.parse(message)
    data = message.data
    content = data.get("content")
    if len(data) == 2 and type(content) is str:  # It has only a role and a text.
        return _chat_message(_ROLES[data["role"]], [TextBlock(text=content)], {})
    cached = message.derived.get(FRAMEWORK)  # An agent's steps are in every prompt.
    if cached is None:
        cached = message.derived[FRAMEWORK] = _rich_from_core(message)
    block_copies = [_block_copy(block) for block in cached.blocks]
    return _chat_message(cached.role, block_copies, copied(cached.additional_kwargs))


def all_to_core(messages: Iterable[ChatMessage]) -> list[Message]:
    if isinstance(messages, ChatMessage | str | Mapping) or not isinstance(messages, Iterable):
        raise MessageError(f"Expected a list of ChatMessage, not {type(messages).__name__}. Put them in a list.")
    return [to_core(message) for message in messages]


def _chat_message(role: MessageRole, message_blocks: list[Any], additional_kwargs: _Fields) -> ChatMessage:
    """The message is not validated, since validation would add legacy images a second time."""
    return ChatMessage.model_construct(role=role, blocks=message_blocks, additional_kwargs=additional_kwargs)


def _block_copy(block: T) -> T:
    made = copy.copy(block)
    object.__setattr__(made, "__dict__", copied(vars(block)))
    return made


def _rich_to_core(message: ChatMessage) -> Message:
    """Converts a message that is more than a role and a text."""
    role = getattr(message.role, "value", message.role)
    data: _Fields = {"role": _ROLE_ALIASES.get(role, role)}
    kwargs = _checked_copy(message.additional_kwargs)
    block_fields = [blocks.fields_of(block) for block in message.blocks]
    openai_blocks = [_as_openai_block(fields, data["role"]) for fields in block_fields]
    _add_content(data, openai_blocks)

    kwarg_calls = kwargs.get("tool_calls") if isinstance(kwargs.get("tool_calls"), list | tuple) else ()
    calls = [block for block in openai_blocks if block and block["type"] == "function"]
    if not calls:
        calls = [tool_calls.to_openai(tool_calls.read(call)) for call in kwarg_calls or ()]
    if calls:
        data["tool_calls"] = calls
    elif kwargs.get("function_call"):
        data["function_call"] = tool_calls.to_openai(tool_calls.read(kwargs["function_call"]))["function"]
    _move_known_kwargs(kwargs, data)

    plain = Message.parse(data)
    native: _Fields = {"role": role} if role in _ROLE_ALIASES else {}
    if kwarg_calls and (kwarg_calls != calls or "tool_call" in blocks.CLASSES):
        native["calls"] = _mark(calls)
    elif kwarg_calls:  # `from_core` will put them back just as they were.
        del kwargs["tool_calls"]
    if kwargs:
        native["kwargs"] = kwargs
    implied = _implied_blocks(plain, calls_as_blocks=True)
    if [_with_defaults(fields) for _, fields in implied] != block_fields:
        native["layout"] = _layout(block_fields, openai_blocks, dict(implied))
    return plain.replace(**{NATIVE: {FRAMEWORK: native}}) if native else plain


def _add_content(data: _Fields, openai_blocks: list[_Fields | None]) -> None:
    """Puts the content and the thinking in the dict. Content that is one text becomes a string."""
    content = [block for block in openai_blocks if block and block["type"] not in ("thinking", "function")]
    if len(content) == 1 and content[0]["type"] == "text":
        data["content"] = content[0]["text"]
    else:
        data["content"] = content or None
    thinking = [block for block in openai_blocks if block and block["type"] == "thinking"]
    if thinking:
        data["thinking_blocks"] = thinking


def _move_known_kwargs(kwargs: _Fields, data: _Fields) -> None:
    """Moves those additional_kwargs that the dict has a field for."""
    for key, field in _KWARG_FIELDS.items():
        value = kwargs.get(key)
        if not value or (key == "tool_call_id" and data["role"] != "tool"):
            continue
        if isinstance(value, str) or field.startswith("reasoning"):  # Only reasoning may be other than a string.
            data[field] = kwargs.pop(key)


def _rich_from_core(message: Message) -> ChatMessage:
    data = message.data
    native = message.native(FRAMEWORK)
    kwargs = _checked_copy(native.get("kwargs", {}))
    kwargs.update({key: _checked_copy(data[field]) for key, field in _KWARG_FIELDS.items() if data.get(field)})
    layout = native.get("layout")

    calls_as_blocks = "tool_call" in blocks.CLASSES
    if "calls" in native:
        calls_as_blocks = calls_as_blocks and (layout is None or any(entry["kind"] == "tool_call" for entry in layout))
        if native["calls"] != _mark(data.get("tool_calls")):  # The core has changed or removed a call.
            kwargs["tool_calls"] = tool_calls.reshaped(message.calls, kwargs["tool_calls"])
            if not message.calls:
                del kwargs["tool_calls"]
    elif data.get("tool_calls") and not calls_as_blocks:
        kwargs["tool_calls"] = [tool_calls.to_openai(call) for call in message.calls]
    if data.get("function_call"):
        kwargs["function_call"] = _function_call(message, kwargs.get("function_call"))
    elif kwargs.get("function_call") and not message.calls:
        del kwargs["function_call"]

    implied = _implied_blocks(message, calls_as_blocks=calls_as_blocks)
    message_blocks = [fields for _, fields in implied] if layout is None else _arranged(implied, layout)
    role = native["role"] if "role" in native and message.role == "assistant" else data["role"]
    built = [blocks.build(fields) for fields in message_blocks if fields["block_type"] in blocks.CLASSES]
    return _chat_message(_ROLES[role], built, kwargs)


def _function_call(message: Message, original: Any) -> Any:
    clean = tool_calls.to_openai(message.calls[0])["function"]
    unchanged = original and tool_calls.to_openai(tool_calls.read(original))["function"] == clean
    return original if unchanged else clean


def _as_openai_block(fields: _Fields, role: str) -> _Fields | None:
    """Returns what stands for a block in the dict."""
    if fields["block_type"] == "thinking":
        return blocks.thinking_to_openai(fields)
    if fields["block_type"] == "tool_call":
        return tool_calls.to_openai(tool_calls.read(fields))
    return blocks.to_openai(fields, role)


def _implied_blocks(message: Message, *, calls_as_blocks: bool) -> list[tuple[int, _Fields]]:
    """Returns the blocks that the dict alone implies, each with the mark of what it came from."""
    data = message.data
    parts: list[Part] = [Reasoning(block) for block in data.get("thinking_blocks") or ()]
    parts += Message.parse({"role": "user", "content": data.get("content"), "tool_calls": data.get("tool_calls")}).parts
    implied = []
    for part in parts:
        if fields := blocks.from_part(part):
            implied.append((_mark(_openai_block_of(part)), fields))
    if calls_as_blocks and "tool_call" in blocks.CLASSES and data.get("tool_calls"):
        implied += [(_mark(tool_calls.to_openai(call)), tool_calls.to_block(call)) for call in message.calls]
    return implied


def _openai_block_of(part: Part) -> Any:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return part.value if isinstance(part, Reasoning) else part.block


def _layout(
    block_fields: list[_Fields], openai_blocks: list[_Fields | None], implied: dict[int, _Fields]
) -> list[_Fields]:
    """Records each block's kind and, unless it is a text, the fields that the dict does not imply."""
    layout = []
    for fields, openai_block in zip(block_fields, openai_blocks, strict=True):
        entry: _Fields = {"kind": fields["block_type"]}
        if entry["kind"] != _TEXT:
            mark = None if openai_block is None else _mark(openai_block)
            known = _with_defaults(implied[mark]) if mark in implied else {}
            entry["mark"] = mark
            entry["fields"] = {
                name: value for name, value in fields.items() if name not in known or known[name] != value
            }
        layout.append(entry)
    return layout


def _arranged(implied: list[tuple[int, _Fields]], layout: list[_Fields]) -> list[_Fields]:
    """Gives the blocks back what the dict lost. They take their old order, unless the core has added one."""
    unmatched = dict(enumerate(layout))
    placed: list[tuple[int | None, _Fields]] = []
    for mark, fields in implied:
        kind = fields["block_type"]
        position = next((index for index, entry in unmatched.items() if entry.get("mark") == mark), None)
        if position is not None:
            entry = unmatched.pop(position)
            fields = {**fields, **entry["fields"]} if entry["kind"] == kind else entry["fields"]
        elif kind in (_TEXT, "tool_call"):  # A text, or a call that was edited, takes the next position of its kind.
            position = next((index for index, entry in unmatched.items() if entry["kind"] == kind), None)
            if position is not None:
                del unmatched[position]
        placed.append((position, fields))

    # A mark of None means that nothing in the dict stood for the block, as with a cache point. It always comes back.
    for index, entry in unmatched.items():
        if "mark" in entry and entry["mark"] is None:
            placed.append((index, entry["fields"]))
    if all(position is not None for position, _ in placed):
        placed.sort(key=lambda item: item[0] or 0)
    return [fields for _, fields in placed]


def _with_defaults(fields: _Fields) -> _Fields:
    return blocks.fields_of(blocks.build(fields))


def _mark(value: Any) -> int:
    """Returns a checksum that is the same for equal values, in any process."""
    return zlib.crc32(json.dumps(value, default=lambda item: type(item).__name__, skipkeys=True).encode())


def _checked_copy(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise MessageError(
            f"A message's additional_kwargs hold something that cannot be copied ({type(error).__name__}), such as "
            "an open file, a lock or a client. Keep only data there."
        ) from error
