"""The message model: a typed, read-only view of an OpenAI-style message dict.

The dict is the record and the view is derived from it, so fields that unlost does not know pass through.
An adapter keeps whatever else its framework needs to rebuild the message under the key `NATIVE`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from unlost.errors import MessageError
from unlost.messages.content import (
    REASONING_FIELDS,
    Opaque,
    Part,
    Reasoning,
    Text,
    ToolCall,
    as_blocks,
    as_json,
    calls_of,
    is_text,
    joined,
    part_of,
    parts_of,
)
from unlost.text.quoting import encodable

Role = Literal["system", "user", "assistant", "tool"]

NATIVE = "_native"
"""Holds `{framework name: fields}`. It is stored and returned by `history`, and never sent to a model."""

FORGOTTEN = "[forgotten]"
"""Stands in place of erased text. Nobody said it."""

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


@dataclass(frozen=True, slots=True)
class Message:
    """Build one with `parse` or `of`. Edits return a new message, and `data` is never changed in place."""

    role: Role
    parts: tuple[Part, ...]
    calls: tuple[ToolCall, ...]
    call_id: str | None
    text: str
    data: Mapping[str, Any]
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """What has been worked out from this message, such as a cut or a conversion. It lives as long as the message."""

    @staticmethod
    def parse(data: object) -> "Message":
        """Check a message dict and view it; raise MessageError if it is not one."""
        if isinstance(data, Message):
            return data
        if not isinstance(data, dict | Mapping):
            raise MessageError(
                f"A message must be a dict such as {{'role': 'user', 'content': '...'}}, not {type(data).__name__}. "
                "Pass a framework's own messages through langchain_unlost or llama_index_unlost."
            )
        name = data.get("role")
        role = _ROLES.get(name) if isinstance(name, str) else None
        if role is None:
            raise MessageError(f"Unknown message role {name!r:.40}. Use one of: {', '.join(_ROLES)}.")
        calls = calls_of(data)
        parts = parts_of(data, calls)
        call_id = data.get("tool_call_id")
        text = "\n".join(part.text for part in parts if isinstance(part, Text))
        return Message(role, parts, calls, None if call_id is None else str(call_id), text, data)

    @staticmethod
    def of(role: Role, text: str) -> "Message":
        return Message(role, (Text(text),), (), None, text, {"role": role, "content": text})

    @property
    def attachments(self) -> list[Any]:
        """The content blocks that are not text."""
        return [block for block in self._blocks() if not is_text(block)]

    @property
    def is_plain(self) -> bool:
        """Whether it holds nothing but text and calls, with none of a provider's own blocks, ids or citations."""
        content = self.data.get("content")
        return isinstance(content, str | None) and all(isinstance(part, Text) for part in self.parts)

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
        first = next((i for i, block in enumerate(blocks) if is_text(block)), len(blocks))
        model = blocks[first] if first < len(blocks) and isinstance(blocks[first], Mapping) else {"type": "text"}
        rest = [block for block in blocks[first:] if not is_text(block)]
        return self.replace(content=[*blocks[:first], {**model, "text": text}, *rest])

    def spliced(self, start: int, end: int, text: str) -> "Message":
        """Put `text` in place of `self.text[start:end]`. Other blocks, and each block's own fields, stay."""
        if start == end and not text:
            return self
        if isinstance(self.data.get("content"), str) or not any(isinstance(part, Text) for part in self.parts):
            return self.with_text(self.text[:start] + text + self.text[end:])
        blocks, offset = list[Any](), 0
        for block in self._blocks():
            if not is_text(block):
                blocks.append(block)
                continue
            old = block if isinstance(block, str) else block["text"]
            inserted = text if offset <= start <= offset + len(old) else ""
            new = old[: max(0, start - offset)] + inserted + old[max(0, end - offset) :]
            offset += len(old) + 1
            if new:
                blocks.append(new if isinstance(block, str) else {**block, "text": new})
        return self.replace(content=blocks or "")

    def suffixed(self, text: str) -> "Message":
        """Put a paragraph after the content."""
        return self.replace(content=joined(self.data.get("content"), text)) if text else self

    def merged(self, later: "Message") -> "Message":
        """One message with this one's content and reasoning and then `later`'s, whose other fields it keeps."""
        data = dict(later.data)
        for key in REASONING_FIELDS:
            if earlier := self.data.get(key):
                data[key] = joined(earlier, data.get(key))
        return Message.parse({**data, "content": joined(self.data.get("content"), later.data.get("content"))})

    def without_reasoning(self) -> "Message":
        data = {key: value for key, value in self.data.items() if key not in REASONING_FIELDS}
        if isinstance(data.get("content"), list | tuple):
            data["content"] = [block for block in self._blocks() if not isinstance(part_of(block, False), Reasoning)]
        return Message.parse(data)

    def flattened(self) -> "Message":
        """A tool's result with its structured blocks spelled out as text, which can be cut and searched."""
        if self.role != "tool" or not any(isinstance(part, Opaque) for part in self.parts):
            return self
        spelled = ((block, isinstance(part_of(block, False), Opaque)) for block in self._blocks())
        return self.replace(content=[{"type": "text", "text": as_json(b)} if odd else b for b, odd in spelled])

    def _blocks(self) -> list[Any]:
        return as_blocks(self.data.get("content"))


def name_of(message: Message) -> str:
    """Its `name`, as one short line."""
    name = message.data.get("name")
    return " ".join(encodable(name).replace("\0", " ").split())[:64] if isinstance(name, str) else ""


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
