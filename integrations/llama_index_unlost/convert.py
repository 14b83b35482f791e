"""ChatMessage to the core's message and back, exactly.

The dict is an ordinary OpenAI-style message, and `from_core` builds from it, so the core's edits show. What that
would get wrong is kept under NATIVE, as these optional entries:

    role     a role that OpenAI does not have
    kwargs   the additional_kwargs that the dict has no field for
    layout   the blocks in order: each one's `mark`, and the `fields` that the dict does not imply
    calls    a mark of the calls, if additional_kwargs held them in a provider's own shape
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
_PLAIN: dict[Any, Any] = {role: role for role in ("system", "user", "assistant")}
_ALIASES = {"chatbot": "assistant", "model": "assistant"}
_MIRRORED = {  # The dict's field for an entry of additional_kwargs.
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
    """The core's view of a message. It shares nothing that can change with `message`."""
    if not isinstance(message, ChatMessage):
        raise MessageError(
            f"Expected a LlamaIndex ChatMessage, not {type(message).__name__}. "
            "Build one with ChatMessage(role=..., content=...)."
        )
    held = message.blocks
    if len(held) == 1 and type(held[0]) is TextBlock and not message.additional_kwargs and message.role in _PLAIN:
        return Message.of(_PLAIN[message.role], held[0].text)
    return _rich_to_core(message)


def recurring_to_core(message: ChatMessage) -> Message:
    """`to_core` for a message that an agent sends at every step."""
    plain = isinstance(message, ChatMessage) and type(message.additional_kwargs) is dict
    return _converted(message) if plain else to_core(message)


_converted = ConversionCache(to_core, lambda one: [one.role, one.additional_kwargs, *map(vars, one.blocks)])


def from_core(message: Message | Mapping[str, Any]) -> ChatMessage:
    """A new ChatMessage, which the caller may change."""
    if not isinstance(message, Message):
        message = Message.parse(message)
    data = message.data
    if len(data) == 2 and type(text := data.get("content")) is str:
        return _chat_message(_ROLES[data["role"]], [TextBlock(text=text)], {})
    if (model := message.derived.get(FRAMEWORK)) is None:  # An agent's steps are in every prompt.
        model = message.derived[FRAMEWORK] = _rich_from_core(message)
    held = [_block_copy(block) for block in model.blocks]
    return _chat_message(model.role, held, copied(model.additional_kwargs))


def all_to_core(messages: Iterable[ChatMessage]) -> list[Message]:
    if isinstance(messages, ChatMessage | str | Mapping) or not isinstance(messages, Iterable):
        raise MessageError(f"Expected a list of ChatMessage, not {type(messages).__name__}. Put them in a list.")
    return [to_core(message) for message in messages]


def _chat_message(role: MessageRole, held: list[Any], additional_kwargs: _Fields) -> ChatMessage:
    """It is not validated, which would add legacy images again."""
    return ChatMessage.model_construct(role=role, blocks=held, additional_kwargs=additional_kwargs)


def _block_copy(block: T) -> T:
    made = copy.copy(block)
    object.__setattr__(made, "__dict__", copied(vars(block)))
    return made


def _rich_to_core(message: ChatMessage) -> Message:
    role = getattr(message.role, "value", message.role)
    data: _Fields = {"role": _ALIASES.get(role, role)}
    kwargs = _copied(message.additional_kwargs)
    held = [blocks.fields_of(block) for block in message.blocks]
    shown = [_shown(fields, data["role"]) for fields in held]

    content = [block for block in shown if block and block["type"] not in ("thinking", "function")]
    data["content"] = content[0]["text"] if [block["type"] for block in content] == ["text"] else content or None
    if thinking := [block for block in shown if block and block["type"] == "thinking"]:
        data["thinking_blocks"] = thinking
    listed = kwargs.get("tool_calls") if isinstance(kwargs.get("tool_calls"), list | tuple) else ()
    calls = [block for block in shown if block and block["type"] == "function"]
    if calls := calls or [tool_calls.to_openai(tool_calls.read(call)) for call in listed or ()]:
        data["tool_calls"] = calls
    elif kwargs.get("function_call"):
        data["function_call"] = tool_calls.to_openai(tool_calls.read(kwargs["function_call"]))["function"]
    for key, field in _MIRRORED.items():
        misplaced = key == "tool_call_id" and role != "tool"
        if kwargs.get(key) and not misplaced and (isinstance(kwargs[key], str) or field.startswith("reasoning")):
            data[field] = kwargs.pop(key)

    plain = Message.parse(data)
    native: _Fields = {"role": role} if role in _ALIASES else {}
    if listed and (listed != calls or "tool_call" in blocks.CLASSES):
        native["calls"] = _mark(calls)
    elif listed:
        del kwargs["tool_calls"]
    if kwargs:
        native["kwargs"] = kwargs
    implied = _implied_blocks(plain, as_blocks=True)
    if [_complete(fields) for _, fields in implied] != held:
        native["layout"] = _layout(held, shown, dict(implied))
    return plain.replace(**{NATIVE: {FRAMEWORK: native}}) if native else plain


def _rich_from_core(message: Message) -> ChatMessage:
    data, native = message.data, message.native(FRAMEWORK)
    kwargs = _copied(native.get("kwargs", {}))
    kwargs.update({key: _copied(data[field]) for key, field in _MIRRORED.items() if data.get(field)})
    layout = native.get("layout")

    as_blocks = "tool_call" in blocks.CLASSES
    if "calls" in native:
        as_blocks = as_blocks and (layout is None or any(entry["kind"] == "tool_call" for entry in layout))
        if native["calls"] != _mark(data.get("tool_calls")):
            kwargs["tool_calls"] = tool_calls.reshaped(message.calls, kwargs["tool_calls"])
            if not message.calls:
                del kwargs["tool_calls"]
    elif data.get("tool_calls") and not as_blocks:
        kwargs["tool_calls"] = [tool_calls.to_openai(call) for call in message.calls]
    if data.get("function_call"):
        kwargs["function_call"] = _function_call(message, kwargs.get("function_call"))
    elif kwargs.get("function_call") and not message.calls:
        del kwargs["function_call"]

    implied = _implied_blocks(message, as_blocks=as_blocks)
    held = [fields for _, fields in implied] if layout is None else _arranged(implied, layout)
    role = native["role"] if "role" in native and message.role == "assistant" else data["role"]
    built = [blocks.build(fields) for fields in held if fields["block_type"] in blocks.CLASSES]
    return _chat_message(_ROLES[role], built, kwargs)


def _function_call(message: Message, original: Any) -> Any:
    clean = tool_calls.to_openai(message.calls[0])["function"]
    unchanged = original and tool_calls.to_openai(tool_calls.read(original))["function"] == clean
    return original if unchanged else clean


def _shown(fields: _Fields, role: str) -> _Fields | None:
    """What stands for a block in the dict."""
    if fields["block_type"] == "thinking":
        return blocks.thinking_to_openai(fields)
    if fields["block_type"] == "tool_call":
        return tool_calls.to_openai(tool_calls.read(fields))
    return blocks.to_openai(fields, role)


def _implied_blocks(message: Message, *, as_blocks: bool) -> list[tuple[int, _Fields]]:
    """The blocks that the dict alone implies, each with the mark of what it came from."""
    data = message.data
    parts: list[Part] = [Reasoning(block) for block in data.get("thinking_blocks") or ()]
    parts += Message.parse({"role": "user", "content": data.get("content"), "tool_calls": data.get("tool_calls")}).parts
    implied = [(_mark(_origin(part)), fields) for part in parts if (fields := blocks.from_part(part))]
    if as_blocks and "tool_call" in blocks.CLASSES and data.get("tool_calls"):
        implied += [(_mark(tool_calls.to_openai(call)), tool_calls.to_block(call)) for call in message.calls]
    return implied


def _origin(part: Part) -> Any:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    return part.value if isinstance(part, Reasoning) else part.block


def _layout(held: list[_Fields], shown: list[_Fields | None], implied: dict[int, _Fields]) -> list[_Fields]:
    layout = []
    for fields, block in zip(held, shown, strict=True):
        entry: _Fields = {"kind": fields["block_type"]}
        if entry["kind"] != _TEXT:
            entry["mark"] = mark = None if block is None else _mark(block)
            base = _complete(implied[mark]) if mark in implied else {}
            entry["fields"] = {name: value for name, value in fields.items() if base.get(name, ...) != value}
        layout.append(entry)
    return layout


def _arranged(implied: list[tuple[int, _Fields]], layout: list[_Fields]) -> list[_Fields]:
    """Give the blocks back what the dict lost. They take their old order unless the core has added one."""
    free = dict(enumerate(layout))
    placed: list[tuple[int | None, _Fields]] = []
    for mark, fields in implied:
        kind = fields["block_type"]
        place = next((i for i, entry in free.items() if entry.get("mark") == mark), None)
        if place is not None:
            entry = free.pop(place)
            fields = {**fields, **entry["fields"]} if entry["kind"] == kind else entry["fields"]
        elif kind in (_TEXT, "tool_call"):
            place = next((i for i, entry in free.items() if entry["kind"] == kind), None)
            free.pop(-1 if place is None else place, None)
        placed.append((place, fields))
    placed += [(i, entry["fields"]) for i, entry in free.items() if entry.get("mark", 0) is None]
    if all(place is not None for place, _ in placed):
        placed.sort(key=lambda item: item[0] or 0)
    return [fields for _, fields in placed]


def _complete(fields: _Fields) -> _Fields:
    return blocks.fields_of(blocks.build(fields))


def _mark(value: Any) -> int:
    """The same for equal values, in any process."""
    return zlib.crc32(json.dumps(value, default=lambda item: type(item).__name__, skipkeys=True).encode())


def _copied(value: Any) -> Any:
    try:
        return copy.deepcopy(value)
    except Exception as error:
        raise MessageError(
            f"A message's additional_kwargs hold something that cannot be copied ({type(error).__name__}), such as "
            "an open file, a lock or a client. Keep only data there."
        ) from error
