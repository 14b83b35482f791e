"""Shows the core the steps of ReAct and CodeAct agents as tool calls.

These agents write a call as the assistant's text, and send its result as a user message. The core would take that
result for a new question. So such a pair is disguised as a tool call and its result, and restored before it is sent.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from llama_index.core.llms import ChatMessage

from llama_index_unlost.convert import all_to_core, cached_to_core, to_core
from unlost.api.adapters import TaggedDict
from unlost.messages.message import Message

_STEP = "step"
_ORIGINAL_ROLE = "_sent_as"
_STAND_IN_CALLS = [{"id": _STEP, "type": "function", "function": {"name": "", "arguments": ""}}]

# How the agents begin a message that holds a result.
_OBSERVATION = "Observation: "
_CODE_OUTPUT = "Result of executing the code given:"
_RETRY_REQUESTS = ("Error while parsing the output: ", "FAILURE: Your previous response was empty.")
_RESULT_OPENINGS = (_OBSERVATION, _CODE_OUTPUT, *_RETRY_REQUESTS)


def as_tool_steps(messages: Sequence[ChatMessage]) -> list[ChatMessage | Message]:
    """Returns the messages, with each step replaced by two core messages: a tool call and its result."""
    if isinstance(messages, ChatMessage | str | Mapping) or not isinstance(messages, Iterable):
        all_to_core(messages)  # This raises an error that says what is wrong.
    shown: list[Any] = []
    cache = None
    for original in messages:
        text = getattr(original, "content", None) or ""
        if not shown or not text.startswith(_RESULT_OPENINGS):
            shown.append(original)
            continue
        result = to_core(original)
        action = shown[-1] if isinstance(shown[-1], Message) else to_core(shown[-1])
        if not _is_result_of(result, action):
            shown.append(original)
            continue

        if cache is None:
            cache = _step_cache(shown[:-1])
        position = len(shown)
        source = (action.data, result.data)
        cached_source, step = cache.get(position, (None, ()))
        if cached_source != source:
            step = _as_call_and_result(action, result)
            cache[position] = source, step
        shown[-1:] = step

        # To retry, the agent sends the question a second time.
        if text.startswith(_RETRY_REQUESTS) and [earlier.role for earlier in shown[-4:-2]] == ["user", "user"]:
            del shown[-3]
    return shown


def as_sent(message: Message) -> Message:
    """Undoes `as_tool_steps` for one message."""
    data = dict(message.data)
    if data.get("tool_calls") == _STAND_IN_CALLS:
        del data["tool_calls"]
    elif _ORIGINAL_ROLE in data:
        data["role"] = data.pop(_ORIGINAL_ROLE)
        del data["tool_call_id"]
    else:
        return message
    return Message.parse(data)


def _as_call_and_result(action: Message, result: Message) -> tuple[Message, Message]:
    call = action.replace(tool_calls=_STAND_IN_CALLS)
    tool_result = result.replace(role="tool", tool_call_id=_STEP, **{_ORIGINAL_ROLE: result.data["role"]})
    return call, tool_result


def _step_cache(before_steps: Sequence[ChatMessage]) -> dict[int, Any]:
    """Returns the converted steps of the running turn, by their position.

    The agent builds its steps anew for each request. They are cached on the question, so that each is counted only
    once.
    """
    if not before_steps:
        return {}
    last = before_steps[-1]
    fields = last.additional_kwargs
    turns = fields.tag.prompt.turns if isinstance(fields, TaggedDict) and fields.tag else ()
    # If memory has handed out the question, its stored message outlasts the agent's copy.
    question = turns[-1].user.whole.message if turns and turns[-1].user else cached_to_core(last)
    cache: dict[int, Any] = question.derived.setdefault(_STEP, {})
    return cache


def _is_result_of(message: Message, previous: Message) -> bool:
    if previous.role != "assistant" or previous.calls:
        return False
    if message.role not in ("user", "tool") or message.call_id:
        return False
    if message.text.startswith(_OBSERVATION):
        return "Action Input: " in previous.text
    if message.text.startswith(_CODE_OUTPUT):
        return "<execute>" in previous.text
    return message.text.startswith(_RETRY_REQUESTS)
