"""The message model: a typed, read-only view of an OpenAI-style message dict.

The dict is the record and the view is derived from it, so fields that unlost does not know pass through.
An adapter keeps whatever else its framework needs to rebuild the message under the key `NATIVE`.
"""

from collections.abc import Iterable, Mapping
from dataclasses import field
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
from unlost.support.values import value_class
from unlost.text.quoting import encodable

Role = Literal["system", "user", "assistant", "tool"]

NATIVE = "_native"
"""The key of `{framework name: fields}` in a message. `history` returns it, but it is never sent to a model."""

FORGOTTEN = "[forgotten]"
"""The text that stands in a message whose own text was erased."""

_MAX_NAME_LENGTH = 64

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
    "function": "tool",
}


@value_class(slots=True)
class Message:
    """One message. Build it with `parse` or `of`. An edit returns a new message, and never changes `data`."""

    role: Role
    parts: tuple[Part, ...]
    calls: tuple[ToolCall, ...]
    call_id: str | None
    """For a tool's result, the id of the call that it answers."""
    text: str
    """The text parts, joined by line breaks."""
    data: Mapping[str, Any]
    """The dict that this is a view of."""
    derived: dict[object, Any] = field(default_factory=dict, compare=False, repr=False)
    """A cache of what has been worked out from this message, such as a cut or a conversion."""

    @staticmethod
    def parse(data: object) -> "Message":
        """Returns the view of a message dict. Raises MessageError if the value is not a valid message."""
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
        content = data.get("content")
        if len(data) == 2 and isinstance(content, str):  # Most messages have only a role and a text.
            return Message(role, (Text(content),), (), None, content, data)
        calls = calls_of(data)
        parts = parts_of(data, calls)
        call_id = data.get("tool_call_id")
        text = "\n".join(part.text for part in parts if isinstance(part, Text))
        return Message(role, parts, calls, None if call_id is None else str(call_id), text, data)

    @staticmethod
    def of(role: Role, text: str) -> "Message":
        """Returns a message that holds only text."""
        return Message(role, (Text(text),), (), None, text, {"role": role, "content": text})

    @property
    def attachments(self) -> list[Any]:
        """The content blocks that are not text."""
        return [block for block in self._blocks() if not is_text(block)]

    @property
    def is_plain(self) -> bool:
        """Whether it holds nothing but text and calls, with none of a provider's own blocks, ids or citations."""
        content = self.data.get("content")
        if isinstance(content, str):
            return len(self.parts) == 1  # Any further part is reasoning or a refusal.
        return content is None and not self.parts

    def native(self, framework: str) -> Mapping[str, Any]:
        """Returns the fields that the adapter for `framework` put aside."""
        fields = self.data.get(NATIVE)
        return fields.get(framework, {}) if isinstance(fields, Mapping) else {}

    def to_dict(self) -> dict[str, Any]:
        """Returns a copy that a provider accepts and that the caller may change."""
        return {key: copied(value) for key, value in self.data.items() if key != NATIVE}

    def replace(self, **fields: Any) -> "Message":
        """Returns the message with these keys of its dict set."""
        return Message.parse({**self.data, **fields})

    def with_text(self, text: str) -> "Message":
        """Returns the message with `text` in place of all its text, where the first text stood. Other blocks stay."""
        if not isinstance(self.data.get("content"), list | tuple):
            return self.replace(content=text)
        blocks = self._blocks()
        for index, block in enumerate(blocks):
            if is_text(block):
                fields = block if isinstance(block, Mapping) else {"type": "text"}
                later_attachments = [later for later in blocks[index:] if not is_text(later)]
                return self.replace(content=[*blocks[:index], {**fields, "text": text}, *later_attachments])
        return self.replace(content=[*blocks, {"type": "text", "text": text}])

    def spliced(self, start: int, end: int, text: str) -> "Message":
        """Returns the message with `text` in place of `self.text[start:end]`.

        Blocks that are not text stay, and so do a text block's other fields, such as a cache mark.
        """
        if start == end and not text:
            return self
        if isinstance(self.data.get("content"), str) or not any(isinstance(part, Text) for part in self.parts):
            return self.with_text(self.text[:start] + text + self.text[end:])

        blocks: list[Any] = []
        offset = 0  # This is where the current block starts in `self.text`.
        for block in self._blocks():
            if not is_text(block):
                blocks.append(block)
                continue
            old = block if isinstance(block, str) else block["text"]
            before = old[: max(0, start - offset)]
            after = old[max(0, end - offset) :]
            starts_here = offset <= start <= offset + len(old)
            new = before + text + after if starts_here else before + after
            offset += len(old) + len("\n")
            if new:
                blocks.append(new if isinstance(block, str) else {**block, "text": new})
        return self.replace(content=blocks or "")

    def suffixed(self, text: str) -> "Message":
        """Returns the message with one more paragraph at its end."""
        if not text:
            return self
        return self.replace(content=joined(self.data.get("content"), text))

    def merged(self, later: "Message") -> "Message":
        """Returns one message with the content and the reasoning of both. Its other fields are those of `later`."""
        data = dict(later.data)
        for key in REASONING_FIELDS:
            if self.data.get(key):
                data[key] = joined(self.data[key], later.data.get(key))
        data["content"] = joined(self.data.get("content"), later.data.get("content"))
        return Message.parse(data)

    def without_reasoning(self) -> "Message":
        data = {key: value for key, value in self.data.items() if key not in REASONING_FIELDS}
        if isinstance(data.get("content"), list | tuple):
            data["content"] = [block for block in self._blocks() if not _is_part(block, Reasoning)]
        return Message.parse(data)

    def flattened(self) -> "Message":
        """Returns a tool's result with its structured blocks written as JSON text, which can be cut and searched."""
        if self.role != "tool" or not any(isinstance(part, Opaque) for part in self.parts):
            return self
        blocks = []
        for block in self._blocks():
            if _is_part(block, Opaque):
                blocks.append({"type": "text", "text": as_json(block)})
            else:
                blocks.append(block)
        return self.replace(content=blocks)

    def _blocks(self) -> list[Any]:
        return as_blocks(self.data.get("content"))


def _is_part(block: Any, kind: type[Part]) -> bool:
    return isinstance(part_of(block, has_calls=False), kind)


def name_of(message: Message) -> str:
    """Returns a message's `name` as one short line, or an empty string if it has none."""
    name = message.data.get("name")
    if not isinstance(name, str):
        return ""
    words = encodable(name).replace("\0", " ").split()
    return " ".join(words)[:_MAX_NAME_LENGTH]


def parse_all(messages: Iterable[object]) -> list[Message]:
    """Parses a list of messages. An error says which one is wrong."""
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
    """Copies nested dicts and lists. Anything else is shared."""
    if isinstance(value, dict):
        return {key: copied(item) for key, item in value.items()}
    if isinstance(value, list):
        return [copied(item) for item in value]
    return value
