"""Reads what a message dict holds into typed values: its content blocks, its reasoning and its tool calls."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from unlost.errors import MessageError
from unlost.support.values import value_class

MediaKind = Literal["image", "file"]

_TEXT_BLOCKS = {"text", "input_text", "output_text"}
_IMAGE_BLOCKS = {"image", "image_url", "input_image"}
_FILE_BLOCKS = {"file", "input_file", "document", "audio", "input_audio", "video", "video_url", "media", "document_url"}
_REASONING_BLOCKS = {"reasoning", "thinking", "redacted_thinking", "reasoning_content"}
CALL_BLOCKS = ("tool_use", "tool_call", "function_call", "custom_tool_call")
"""The types of the content blocks in which a provider repeats a message's tool calls."""
REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")
"""The keys, beside `content`, under which providers keep a message's reasoning."""


@value_class(slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Media:
    """An image, or a file of any other kind, including sound and video."""

    kind: MediaKind
    block: Mapping[str, Any]


@dataclass(frozen=True, slots=True)
class Reasoning:
    """A model's reasoning, with its signature if it has one. It is passed on whole or not at all."""

    value: Any


@dataclass(frozen=True, slots=True)
class Opaque:
    """A provider's block that unlost passes on without knowing what it is."""

    block: Any

    @property
    def kind(self) -> str:
        """The provider's name for this kind of block."""
        block = self.block
        if isinstance(block, Mapping) and block.get("type") == "non_standard":
            # LangChain's standard form wraps the blocks that it does not know.
            block = block.get("value")
        return _kind_of(block) if isinstance(block, Mapping) else ""


Part = Text | Media | Reasoning | Opaque


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's call of a tool."""

    id: str | None
    name: str
    arguments: str
    """The arguments as text, which is usually JSON."""
    by_code: bool = False
    """Whether code that the model runs made the call. Its result goes to that code, and not into the window."""


def as_json(value: Any) -> str:
    """Returns a value as a provider would see it in a request. It is for counting and showing, not for storing."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise MessageError("A message is nested too deeply, or holds itself. Flatten it.") from None


def is_text(block: Any) -> bool:
    """Whether a content block is a string or a text block. Bedrock's text blocks have no `type`."""
    if isinstance(block, Mapping):
        return str(block.get("type", "text")) in _TEXT_BLOCKS and isinstance(block.get("text"), str)
    return isinstance(block, str)


def _kind_of(block: Mapping[str, Any]) -> str:
    """Returns a block's `type`. Bedrock's blocks have none, and their only key names the kind."""
    first_key = next(iter(block), "")
    return str(block.get("type", first_key))


def as_blocks(content: Any) -> list[Any]:
    """Returns a message's content, which may be a string or None, as a list of blocks."""
    if not content:
        return []
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return list(content)


def joined(first: Any, second: Any) -> Any:
    """Returns two contents as one. Two strings stay a string, with a blank line between them."""
    if not first or not second:
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*as_blocks(first), *as_blocks(second)]


def parts_of(data: Mapping[str, Any], calls: tuple[ToolCall, ...]) -> tuple[Part, ...]:
    """Returns the parts of a message dict: its content, then its reasoning, then its refusal."""
    content = data.get("content")
    parts: list[Part] = []
    if isinstance(content, str):
        parts.append(Text(content))
    elif isinstance(content, list | tuple):
        for block in content:
            part = part_of(block, has_calls=bool(calls))
            if part:
                parts.append(part)
    elif content is not None:
        raise MessageError(
            f"A message's content must be a string, a list of blocks or None, not {type(content).__name__}. "
            "Convert it with str() or json.dumps()."
        )
    parts.extend(Reasoning(data[key]) for key in REASONING_FIELDS if data.get(key))
    if data.get("refusal"):
        parts.append(Opaque(data["refusal"]))
    return tuple(parts)


def part_of(block: Any, has_calls: bool) -> Part | None:
    """Returns the part that a content block is, or None if the block only repeats one of the message's calls."""
    if is_text(block):
        return Text(block if isinstance(block, str) else block["text"])
    if not isinstance(block, Mapping):
        raise MessageError(f"A content block must be a string or a dict, not {type(block).__name__}. Convert it.")
    kind = _kind_of(block)
    if kind in _IMAGE_BLOCKS:
        return Media("image", block)
    if kind in _FILE_BLOCKS or (kind == "text-plain" and not block.get("text")):
        return Media("file", block)
    if kind in _REASONING_BLOCKS:
        return Reasoning(block)
    if kind in CALL_BLOCKS and has_calls:
        return None
    return Opaque(block)


def calls_of(data: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    """Returns the tool calls of a message dict, from `tool_calls` or from OpenAI's older `function_call`."""
    listed = data.get("tool_calls")
    if not listed and data.get("function_call"):
        listed = [{"function": data["function_call"]}]
    if not listed:
        return ()
    if not isinstance(listed, list | tuple):
        raise MessageError(f"tool_calls must be a list, not {type(listed).__name__}. Put the calls in a list.")
    ids_by_code = _ids_called_by_code(data.get("content"))
    return tuple(_parse_call(call, ids_by_code) for call in listed)


def _ids_called_by_code(content: Any) -> set[str]:
    """Returns the ids of the calls whose block names a `caller` other than the model itself."""
    if not isinstance(content, list):
        return set()
    ids = set()
    for block in content:
        if isinstance(block, Mapping) and block.get("type") in CALL_BLOCKS:
            caller = block.get("caller") or (block.get("extras") or {}).get("caller")
            if isinstance(caller, Mapping) and caller.get("type") != "direct":
                ids.add(str(block.get("call_id", block.get("id"))))
    return ids


def _parse_call(call: Any, ids_by_code: set[str]) -> ToolCall:
    function = None
    if isinstance(call, Mapping):
        function = call.get("function") or call.get("custom")
    if not isinstance(function, Mapping):
        raise MessageError(
            "A tool call must look like {'id': ..., 'type': 'function', 'function': {'name': ..., 'arguments': ...}}. "
            "Convert an SDK's object with .model_dump()."
        )
    arguments = as_json(function.get("arguments", function.get("input", "")))
    call_id = None if call.get("id") is None else str(call["id"])
    return ToolCall(call_id, str(function.get("name") or ""), arguments, call_id in ids_by_code)
