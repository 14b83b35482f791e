"""ReAct and CodeAct agents send a tool's result as a user message. The core is shown a call and its result."""

from collections.abc import Sequence

from unlost.messages import Message

_STEP = "step"
_ROLE = "_sent_as"
_CALLS = [{"id": _STEP, "type": "function", "function": {"name": "", "arguments": ""}}]
_RETRIES = ("Error while parsing the output: ", "FAILURE: Your previous response was empty.")


def as_tool_steps(messages: Sequence[Message]) -> list[Message]:
    shown: list[Message] = []
    for message in messages:
        if not shown or not _answers(message, shown[-1]):
            shown.append(message)
            continue
        shown[-1] = shown[-1].replace(tool_calls=_CALLS)
        if message.text.startswith(_RETRIES) and [earlier.role for earlier in shown[-3:-1]] == ["user", "user"]:
            del shown[-2]  # To retry, the agent sends the question a second time.
        shown.append(message.replace(role="tool", tool_call_id=_STEP, **{_ROLE: message.data["role"]}))
    return shown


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
        (message.text.startswith("Observation: ") and "Action Input: " in previous.text)
        or (message.text.startswith("Result of executing the code given:") and "<execute>" in previous.text)
        or message.text.startswith(_RETRIES)
    )
