"""The message model: a typed, read-only view of an OpenAI-style message dict.

The dict is the record and the view is derived from it, so fields that unlost does not know pass through.
An adapter keeps whatever else its framework needs to rebuild the message under the key `NATIVE`.
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from unlost.errors import MessageError

Role = Literal["system", "user", "assistant", "tool"]
MediaKind = Literal["image", "file"]

NATIVE = "_native"
"""Holds `{framework name: fields}`. It is stored and returned by `history`, and never sent to a model."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}
_TEXT_BLOCKS = {"text", "input_text", "output_text"}
_IMAGE_BLOCKS = {"image", "image_url", "input_image"}
_FILE_BLOCKS = {"file", "input_file", "document", "audio", "input_audio", "video", "video_url", "media"}
_REASONING_BLOCKS = {"reasoning", "thinking", "redacted_thinking", "reasoning_content"}
_CALL_BLOCKS = {"tool_use", "tool_call", "function_call"}
_REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_details", "thinking_blocks")


@dataclass(frozen=True, slots=True)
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


Part = Text | Media | Reasoning | Opaque


@dataclass(frozen=True, slots=True)
class ToolCall:
    id: str | None
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Message:
    """Build one with `parse` or `of`. Edits return a new message, and `data` is never changed in place."""

    role: Role
    parts: tuple[Part, ...]
    calls: tuple[ToolCall, ...]
    call_id: str | None
    text: str
    data: Mapping[str, Any]

    @staticmethod
    def parse(data: object) -> "Message":
        """Check a message dict and view it; raise MessageError if it is not one."""
        if isinstance(data, Message):
            return data
        if type(data) is dict and len(data) == 2 and type(text := data.get("content")) is str:
            if data.get("role") in ("user", "assistant"):  # Most messages are no more than this.
                return Message(data["role"], (Text(text),), (), None, text, data)
        elif not isinstance(data, Mapping):
            raise MessageError(
                f"A message must be a dict such as {{'role': 'user', 'content': '...'}}, not {type(data).__name__}. "
                "Pass a framework's own messages through langchain_unlost or llama_index_unlost."
            )
        name = data.get("role")
        role = _ROLES.get(name) if isinstance(name, str) else None
        if role is None:
            raise MessageError(f"Unknown message role {name!r:.40}. Use one of: {', '.join(_ROLES)}.")
        calls = _calls(data)
        parts = _parts(data, calls)
        call_id = data.get("tool_call_id")
        text = "\n".join(part.text for part in parts if isinstance(part, Text))
        return Message(role, parts, calls, None if call_id is None else str(call_id), text, data)

    @staticmethod
    def of(role: Role, text: str) -> "Message":
        return Message(role, (Text(text),), (), None, text, {"role": role, "content": text})

    @property
    def attachments(self) -> list[Any]:
        """The content blocks that are not text."""
        return [block for block in self._blocks() if not _is_text(block)]

    def native(self, framework: str) -> Mapping[str, Any]:
        """What the adapter for `framework` put aside, or nothing."""
        fields = self.data.get(NATIVE)
        return fields.get(framework, {}) if isinstance(fields, Mapping) else {}

    def to_dict(self) -> dict[str, Any]:
        """A copy that a provider accepts and that the caller may change."""
        return {key: copied(value) for key, value in self.data.items() if key != NATIVE}

    def replace(self, **fields: Any) -> "Message":
        return Message.parse({**self.data, **fields})

    def with_text(self, text: str) -> "Message":
        """Put `text` where the first text stood, in place of all text. Other blocks stay."""
        if not isinstance(self.data.get("content"), list | tuple):
            return self.replace(content=text)
        blocks = self._blocks()
        first = next((i for i, block in enumerate(blocks) if _is_text(block)), len(blocks))
        model = blocks[first] if first < len(blocks) and isinstance(blocks[first], Mapping) else {"type": "text"}
        rest = [block for block in blocks[first:] if not _is_text(block)]
        return self.replace(content=[*blocks[:first], {**model, "text": text}, *rest])

    def prefixed(self, text: str) -> "Message":
        """Put a paragraph before the content."""
        return self.replace(content=_joined(text, self.data.get("content"))) if text else self

    def suffixed(self, text: str) -> "Message":
        """Put a paragraph after the content."""
        return self.replace(content=_joined(self.data.get("content"), text)) if text else self

    def merged(self, later: "Message") -> "Message":
        """One message with this one's content and reasoning and then `later`'s, whose other fields it keeps."""
        first, data = self, dict(later.data)
        if self.role == "user" and self.data.get("name") not in (None, data.get("name")):
            first, later = self._signed(), later._signed()  # Two speakers must not become one.
            data.pop("name", None)
        for field in _REASONING_FIELDS:
            if earlier := self.data.get(field):
                data[field] = _joined(earlier, data.get(field))
        return Message.parse({**data, "content": _joined(first.data.get("content"), later.data.get("content"))})

    def without_reasoning(self) -> "Message":
        data = {key: value for key, value in self.data.items() if key not in _REASONING_FIELDS}
        if isinstance(data.get("content"), list | tuple):
            data["content"] = [block for block in self._blocks() if not isinstance(_part(block, False), Reasoning)]
        return Message.parse(data)

    def flattened(self) -> "Message":
        """A tool's result with its structured blocks spelled out as text, which can be cut and searched."""
        if self.role != "tool" or not any(isinstance(part, Opaque) for part in self.parts):
            return self
        spelled = ((block, isinstance(_part(block, False), Opaque)) for block in self._blocks())
        return self.replace(content=[{"type": "text", "text": as_json(b)} if odd else b for b, odd in spelled])

    def _signed(self) -> "Message":
        return self.with_text(f"{name}: {self.text}") if (name := self.data.get("name")) else self

    def _blocks(self) -> list[Any]:
        return _as_blocks(self.data.get("content"))


def parse_all(messages: Iterable[object]) -> list[Message]:
    """Parse a list of messages; an error says which one is wrong."""
    if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
        raise MessageError(f"Expected a list of messages, not {type(messages).__name__}. Put the messages in a list.")
    parsed = []
    for number, message in enumerate(messages, 1):
        try:
            parsed.append(Message.parse(message))
        except MessageError as error:
            raise MessageError(f"Message {number}: {error}") from None
    return parsed


def copied(value: Any) -> Any:
    """Copy nested dicts and lists. Anything else is shared."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    return [copied(item) for item in value] if isinstance(value, list) else value


def as_json(value: Any) -> str:
    """A value as a provider would see it in a request. For counting and showing, not for storing."""
    try:
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str, skipkeys=True)
    except (ValueError, RecursionError):
        raise MessageError("A message is nested too deeply, or holds itself. Flatten it.") from None


def _is_text(block: Any) -> bool:
    if isinstance(block, Mapping):
        return _kind(block, "text") in _TEXT_BLOCKS and isinstance(block.get("text"), str)
    return isinstance(block, str)


def _kind(block: Mapping[str, Any], default: str) -> str:
    return str(block.get("type", default))


def _as_blocks(content: Any) -> list[Any]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}] if content else []
    return list(content or ())


def _joined(first: Any, second: Any) -> Any:
    if not first or not second:
        return first or second
    if isinstance(first, str) and isinstance(second, str):
        return f"{first}\n\n{second}"
    return [*_as_blocks(first), *_as_blocks(second)]


def _parts(data: Mapping[str, Any], calls: tuple[ToolCall, ...]) -> tuple[Part, ...]:
    content = data.get("content")
    parts: list[Part] = []
    if isinstance(content, str):
        parts.append(Text(content))
    elif isinstance(content, list | tuple):
        parts.extend(part for block in content if (part := _part(block, bool(calls))))
    elif content is not None:
        raise MessageError(
            f"A message's content must be a string, a list of blocks or None, not {type(content).__name__}. "
            "Convert it with str() or json.dumps()."
        )
    parts.extend(Reasoning(data[field]) for field in _REASONING_FIELDS if data.get(field))
    if data.get("refusal"):
        parts.append(Opaque(data["refusal"]))
    return tuple(parts)


def _part(block: Any, has_calls: bool) -> Part | None:
    if _is_text(block):
        return Text(block if isinstance(block, str) else block["text"])
    if not isinstance(block, Mapping):
        raise MessageError(f"A content block must be a string or a dict, not {type(block).__name__}. Convert it.")
    kind = _kind(block, str(next(iter(block), "")))  # Bedrock names a block's kind by its only key.
    if kind in _IMAGE_BLOCKS:
        return Media("image", block)
    if kind in _FILE_BLOCKS:
        return Media("file", block)
    if kind in _REASONING_BLOCKS:
        return Reasoning(block)
    if kind in _CALL_BLOCKS and has_calls:
        return None  # The provider's own copy of an entry of tool_calls.
    return Opaque(block)


def _calls(data: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    listed = data.get("tool_calls") or ()
    if not listed and data.get("function_call"):
        listed = [{"function": data["function_call"]}]
    if not isinstance(listed, list | tuple):
        raise MessageError(f"tool_calls must be a list, not {type(listed).__name__}. Put the calls in a list.")
    return tuple(_call(call) for call in listed)


def _call(call: Any) -> ToolCall:
    function = (call.get("function") or call.get("custom")) if isinstance(call, Mapping) else None
    if not isinstance(function, Mapping):
        raise MessageError(
            "A tool call must look like {'id': ..., 'type': 'function', 'function': {'name': ..., 'arguments': ...}}. "
            "Convert an SDK's object with .model_dump()."
        )
    arguments = as_json(function.get("arguments", function.get("input", "")))
    return ToolCall(None if call.get("id") is None else str(call["id"]), str(function.get("name") or ""), arguments)
