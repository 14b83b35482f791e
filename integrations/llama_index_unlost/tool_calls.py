"""Tool calls in the shapes that LlamaIndex's provider integrations use."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

from unlost.messages.content import ToolCall, as_json

# The names that a call's fields have in OpenAI, Ollama, Anthropic, Gemini, Bedrock and Cohere, and in LlamaIndex's own
# ToolSelection and ToolCallBlock.
_IDS = ("id", "tool_id", "tool_call_id", "call_id", "toolUseId")
_NAMES = ("name", "tool_name")
_ARGUMENTS = ("arguments", "input", "tool_kwargs", "args", "parameters")


def read(call: Any) -> ToolCall:
    """Reads any provider's call. Where a provider gives no id, LlamaIndex files the result under the tool's name."""
    function = _function_part(call)
    name = str(_first_field(function, _NAMES) or "")
    arguments = _first_field(function, _ARGUMENTS)
    call_id = str(_first_field(call, _IDS) or name)
    return ToolCall(call_id, name, as_json({} if arguments is None else arguments))


def to_openai(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def to_block(call: ToolCall) -> dict[str, Any]:
    """Returns the fields of a ToolCallBlock."""
    return {
        "block_type": "tool_call",
        "tool_call_id": call.id,
        "tool_name": call.name,
        "tool_kwargs": _parsed_arguments(call),
    }


def reshaped(calls: Sequence[ToolCall], originals: Sequence[Any]) -> list[Any]:
    """Returns edited calls, each in the shape of the provider's call that it came from."""
    unused = [(read(original), original) for original in originals]
    shaped = []
    for call in calls:
        index = next(
            (i for i, (unedited, _) in enumerate(unused) if (unedited.id, unedited.name) == (call.id, call.name)), None
        )
        if index is None:
            shaped.append(to_openai(call))
            continue
        unedited, original = unused.pop(index)
        shaped.append(copy.deepcopy(original) if unedited == call else _with_arguments(original, call))
    return shaped


def _with_arguments(original: Any, call: ToolCall) -> Any:
    edited = copy.deepcopy(original)
    function = _function_part(edited)
    name = next((name for name in _ARGUMENTS if _field(function, name) is not None), _ARGUMENTS[0])
    value = call.arguments if isinstance(_field(function, name), str) else _parsed_arguments(call)
    fields = function if isinstance(function, dict) else vars(function)
    fields[name] = value
    return edited


def _parsed_arguments(call: ToolCall) -> Any:
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return call.arguments
    return arguments if isinstance(arguments, dict) else call.arguments


def _function_part(call: Any) -> Any:
    return _first_field(call, ("function", "custom")) or call


def _first_field(holder: Any, names: Sequence[str]) -> Any:
    values = (_field(holder, name) for name in names)
    return next((value for value in values if value is not None), None)


def _field(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
