"""ReAct and CodeAct agents send a tool's result as a user message. The core is shown a call and its result."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import all_to_core, recurring_to_core, to_core
from unlost.api.adapters import TaggedDict
from unlost.messages.message import Message

_STEP = "step"
_ROLE = "_sent_as"
_CALLS = [{"id": _STEP, "type": "function", "function": {"name": "", "arguments": ""}}]
_RETRIES = ("Error while parsing the output: ", "FAILURE: Your previous response was empty.")
_OBSERVATION, _OUTPUT = "Observation: ", "Result of executing the code given:"
_OPENINGS = (_OBSERVATION, _OUTPUT, *_RETRIES)


def as_tool_steps(messages: Sequence[ChatMessage]) -> list[ChatMessage | Message]:
    """The messages, with each such step as two of the core's."""
    if isinstance(messages, ChatMessage | str | Mapping) or not isinstance(messages, Iterable):
        all_to_core(messages)  # Says what is wrong.
    shown: list[Any] = []
    known = None
    for original in messages:
        if not (shown and (text := getattr(original, "content", None) or "").startswith(_OPENINGS)):
            shown.append(original)
            continue
        message, previous = to_core(original), shown[-1] if isinstance(shown[-1], Message) else to_core(shown[-1])
        if not _answers(message, previous):
            shown.append(original)
            continue
        known = _known_steps(shown[:-1]) if known is None else known
        made_of, step = known.get(len(shown), (None, ()))
        if made_of != (previous.data, message.data):
            result = message.replace(role="tool", tool_call_id=_STEP, **{_ROLE: message.data["role"]})
            step = previous.replace(tool_calls=_CALLS), result
            known[len(shown)] = (previous.data, message.data), step
        shown[-1:] = step
        if text.startswith(_RETRIES) and [earlier.role for earlier in shown[-4:-2]] == ["user", "user"]:
            del shown[-3]  # To retry, the agent sends the question a second time.
    return shown


def _known_steps(before: Sequence[ChatMessage]) -> dict[int, Any]:
    """The agent builds its steps anew for each request. They are kept with the question, and so counted once."""
    if not before:
        return {}
    fields = before[-1].additional_kwargs
    turns = fields.tag.prompt.turns if isinstance(fields, TaggedDict) and fields.tag else ()
    question = turns[-1].user.whole.message if turns and turns[-1].user else recurring_to_core(before[-1])
    known: dict[int, Any] = question.derived.setdefault(_STEP, {})
    return known


def as_sent(message: Message) -> Message:
    """Undo `as_tool_steps`."""
    data = dict(message.data)
    if data.get("tool_calls") == _CALLS:
        del data["tool_calls"]
    elif _ROLE in data:
        data["role"] = data.pop(_ROLE)
        del data["tool_call_id"]
    else:
        return message
    return Message.parse(data)


def _answers(message: Message, previous: Message) -> bool:
    if previous.role != "assistant" or previous.calls or message.role not in ("user", "tool") or message.call_id:
        return False
    return (
        (message.text.startswith(_OBSERVATION) and "Action Input: " in previous.text)
        or (message.text.startswith(_OUTPUT) and "<execute>" in previous.text)
        or message.text.startswith(_RETRIES)
    )
