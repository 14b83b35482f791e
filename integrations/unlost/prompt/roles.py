"""The order of roles: the repairs that make any history valid for a provider."""

from collections.abc import Iterable, Sequence
from functools import reduce

from unlost.content import ToolCall
from unlost.messages import Message

NO_RESULT = "(no result was recorded)"
NO_REPLY = "(no reply)"
NO_QUESTION = "(the conversation begins)"
ACKNOWLEDGED = "I see. Please go on."  # Small models would repeat a marker in brackets as their own answer.


def paired(messages: Sequence[Message]) -> list[tuple[int | None, Message]]:
    """Put each call's results right after it. Returns each message with its index in `messages`.

    A result answers the nearest call before it, so ids may be reused. A result with no call is left out. A call
    with no result gets a stand-in, whose index is None: that keeps the calling message and its signatures intact.
    """
    placed: list[tuple[int | None, Message]] = []
    waiting: list[ToolCall] = []
    for index, message in enumerate(messages):
        if message.role == "tool":
            # Some clients file a result under the name of its tool.
            matches = [c for c in waiting if c.id == message.call_id] or [
                c for c in waiting if c.name == message.call_id
            ]
            answered = matches[0] if matches else None
            if answered is not None:
                waiting.remove(answered)
                placed.append((index, message))
            continue
        placed.extend((None, _missing_result(call)) for call in waiting)
        waiting = list(message.calls) if message.role == "assistant" else []
        placed.append((index, message))
    placed.extend((None, _missing_result(call)) for call in waiting)
    return placed


def alternating(messages: Iterable[Message]) -> list[Message]:
    """Merge neighbouring user messages, and neighbouring assistant messages."""
    merged: list[Message] = []
    for message in messages:
        if merged and merged[-1].role == message.role != "tool":
            merged[-1] = merged[-1].merged(message)
        else:
            merged.append(message)
    return merged


def one_system(messages: Iterable[Message | None]) -> Message | None:
    """One message of all the distinct system messages, with the first one's role and fields."""
    distinct: dict[object, Message] = {}
    for message in messages:
        if message and (message.text or message.attachments):
            distinct.setdefault(message.text or id(message), message)
    first = next(iter(distinct.values()), None)
    if first is None or len(distinct) == 1:
        return first
    return first.replace(content=reduce(Message.merged, distinct.values()).data["content"])


def _missing_result(call: ToolCall) -> Message:
    if call.id is None:
        return Message.parse({"role": "function", "name": call.name, "content": NO_RESULT})
    return Message.parse({"role": "tool", "tool_call_id": call.id, "content": NO_RESULT})
