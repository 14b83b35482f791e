"""Tool calls in the shapes that LlamaIndex's provider integrations use."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

from unlost.messages.content import ToolCall, as_json

# OpenAI, Ollama and Anthropic; LlamaIndex's ToolSelection and ToolCallBlock; Gemini; Bedrock; Cohere.
_IDS = ("id", "tool_id", "tool_call_id", "call_id", "toolUseId")
_NAMES = ("name", "tool_name")
_ARGUMENTS = ("arguments", "input", "tool_kwargs", "args", "parameters")


def read(call: Any) -> ToolCall:
    """Any provider's call. Where a provider gives no id, LlamaIndex files the result under the tool's name."""
    function = _function(call)
    name = str(_first(function, _NAMES) or "")
    arguments = _first(function, _ARGUMENTS)
    return ToolCall(str(_first(call, _IDS) or name), name, as_json({} if arguments is None else arguments))


def to_openai(call: ToolCall) -> dict[str, Any]:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}


def to_block(call: ToolCall) -> dict[str, Any]:
    """The fields of a ToolCallBlock."""
    return {"block_type": "tool_call", "tool_call_id": call.id, "tool_name": call.name, "tool_kwargs": _parsed(call)}


def reshaped(calls: Sequence[ToolCall], originals: Sequence[Any]) -> list[Any]:
    """Edited calls, each in the shape of the provider's call that it came from."""
    unused = [(read(original), original) for original in originals]
    shaped = []
    for call in calls:
        index = next((i for i, (was, _) in enumerate(unused) if (was.id, was.name) == (call.id, call.name)), None)
        if index is None:
            shaped.append(to_openai(call))
            continue
        was, original = unused.pop(index)
        shaped.append(copy.deepcopy(original) if was == call else _with_arguments(original, call))
    return shaped


def _with_arguments(original: Any, call: ToolCall) -> Any:
    edited = copy.deepcopy(original)
    function = _function(edited)
    name = next((name for name in _ARGUMENTS if _get(function, name) is not None), _ARGUMENTS[0])
    value = call.arguments if isinstance(_get(function, name), str) else _parsed(call)
    (function if isinstance(function, dict) else vars(function))[name] = value
    return edited


def _parsed(call: ToolCall) -> Any:
    try:
        arguments = json.loads(call.arguments or "{}")
    except (ValueError, RecursionError):
        return call.arguments
    return arguments if isinstance(arguments, dict) else call.arguments


def _function(call: Any) -> Any:
    return _first(call, ("function", "custom")) or call


def _first(holder: Any, names: Sequence[str]) -> Any:
    return next((value for name in names if (value := _get(holder, name)) is not None), None)


def _get(holder: Any, name: str) -> Any:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
