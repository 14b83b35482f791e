"""Converts an AIMessage's tool calls.

A message may also hold a provider's own copies of its calls, in `additional_kwargs` or as content blocks. A copy must
come back if its call is unchanged, and must be dropped if the core has changed or removed the call. So such a message
keeps a note for each call, with a digest by which the unchanged call is recognized.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage

from unlost.messages.content import as_json
from unlost.messages.message import Message, copied

_NOTES = "call_notes"
_COPY_FIELDS = ("tool_calls", "function_call")
_COPY_BLOCKS = ("tool_use", "tool_call", "tool_call_chunk", "invalid_tool_call", "function_call", "custom_tool_call")


def calls_to_core(message: AIMessage, data: dict[str, Any], native: dict[str, Any]) -> None:
    """Puts the calls in `data`. Whatever of them cannot be rebuilt from there goes in `native`."""
    if not native.get("tool_call_chunks"):
        native.pop("tool_call_chunks", None)
    originals: list[Mapping[str, Any]] = [*message.tool_calls, *message.invalid_tool_calls]
    if not originals:
        return
    openai_calls = []
    notes = []
    for number, call in enumerate(originals):
        call_id = call.get("id")
        name = call.get("name") or ""
        arguments = "" if call.get("args") is None else as_json(call["args"])
        openai_calls.append({"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}})
        note: dict[str, Any] = {"digest": _digest(call_id, name, arguments), "id": call_id}
        if _langchain_call(call_id, name, arguments) != call:
            note.update(call=copied(call), valid=number < len(message.tool_calls))
        notes.append(note)
    data["tool_calls"] = openai_calls
    if _has_copies(message, native) or any("call" in note for note in notes):
        native[_NOTES] = notes


def calls_from_core(message: Message, content: Any, fields: dict[str, Any]) -> Any:
    """Puts the calls in `fields`. Returns the content without the copies of calls that were changed or removed."""
    notes = fields.pop(_NOTES, [])
    openai_calls = message.data.get("tool_calls") or ()
    for openai_call, call in zip(openai_calls, message.calls, strict=False):
        digest = _digest(call.id, call.name, call.arguments)
        note: dict[str, Any] = next((note for note in notes if note["digest"] == digest), {})
        if note:
            notes.remove(note)
        # langchain-openai gives a custom tool's free text this shape.
        arguments = as_json({"__arg1": call.arguments}) if "custom" in openai_call else call.arguments
        built = note.get("call") or _langchain_call(call.id, call.name, arguments)
        is_valid = note.get("valid", built.get("type") == "tool_call")
        fields.setdefault("tool_calls" if is_valid else "invalid_tool_calls", []).append(built)
    if not notes:
        return content

    # The notes that are left belong to calls that were changed or removed.
    fields.pop("tool_call_chunks", None)
    for key in _COPY_FIELDS:
        fields.get("additional_kwargs", {}).pop(key, None)
    if isinstance(content, str):
        return content
    stale_ids = [note["id"] for note in notes]
    return [block for block in content if not (_is_copy(block) and block.get("call_id", block.get("id")) in stale_ids)]


def _langchain_call(call_id: str | None, name: str, arguments: str) -> dict[str, Any]:
    """Returns a ToolCall, or an InvalidToolCall if the arguments are not a JSON object."""
    try:
        args = json.loads(arguments or "{}")
    except (ValueError, RecursionError):
        args = None
    if isinstance(args, dict):
        return {"name": name, "args": args, "id": call_id, "type": "tool_call"}
    return {"name": name, "args": arguments, "id": call_id, "error": None, "type": "invalid_tool_call"}


def _digest(call_id: str | None, name: str, arguments: str) -> int:
    return zlib.crc32(f"{call_id}\n{name}\n{arguments}".encode("utf-8", "surrogatepass"))


def _has_copies(message: AIMessage, native: Mapping[str, Any]) -> bool:
    return (
        "tool_call_chunks" in native
        or any(key in message.additional_kwargs for key in _COPY_FIELDS)
        or (isinstance(message.content, list) and any(map(_is_copy, message.content)))
    )


def _is_copy(block: Any) -> bool:
    return isinstance(block, Mapping) and block.get("type") in _COPY_BLOCKS
