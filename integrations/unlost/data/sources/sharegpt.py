"""Reads the tool calls of ShareGPT's format. Its other messages need no help."""

from collections.abc import Iterator
from typing import Any

from unlost.data.sources.fields import decoded
from unlost.errors import MessageError
from unlost.messages.content import as_json


def with_standard_tool_calls(items: list[Any]) -> Iterator[Any]:
    """Yields the items, with calls and results in OpenAI's form. They are given ids, which providers need."""
    unanswered_ids: list[str] = []
    for number, item in enumerate(items, 1):
        speaker = item.get("from") if isinstance(item, dict) else None
        if speaker == "function_call":
            calls = _tool_calls(item.get("value"), number)
            unanswered_ids = [call["id"] for call in calls]
            yield {"role": "assistant", "content": None, "tool_calls": calls}
        elif speaker == "observation":
            call_id = unanswered_ids.pop(0) if unanswered_ids else None
            yield {"role": "tool", "content": item.get("value"), "tool_call_id": call_id}
        else:
            yield item


def _tool_calls(value: Any, number: int) -> list[dict[str, Any]]:
    given = decoded(value)
    if not isinstance(given, list):
        given = [given]
    calls = []
    for index, call in enumerate(given):
        if not isinstance(call, dict) or "name" not in call:
            raise MessageError(f"message {number}: a function_call needs a name and arguments, as JSON. Mend it.")
        function = {"name": call["name"], "arguments": as_json(call.get("arguments", {}))}
        calls.append({"id": f"call_{number}_{index}", "type": "function", "function": function})
    return calls
