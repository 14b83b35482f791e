"""Groups messages into turns, with the one repair that every provider needs: each call has its result."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from unlost.messages.content import Opaque, ToolCall
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Turn
from unlost.tokens import TokenCounter

NO_RESULT = "(no result was recorded)"
NO_REPLY = "(no reply)"
NO_QUESTION = "(the conversation begins)"
ACKNOWLEDGED = "I see. Please go on."  # Small models would repeat a marker in brackets as their own answer.


def turns_of(items: Sequence[CountedMessage], counter: TokenCounter) -> tuple[Turn, ...]:
    groups: list[list[CountedMessage]] = []
    for item in paired(items, counter):
        if not groups or starts_turn(item.message):
            groups.append([])
        groups[-1].append(item)
    return tuple(map(turn_of, groups))


def turn_of(items: Sequence[CountedMessage]) -> Turn:
    return Turn(items[0], tuple(items[1:])) if items[0].message.role == "user" else Turn(None, tuple(items))


def starts_turn(message: Message) -> bool:
    return message.role == "user" and not _holds_results(message)


def paired(items: Sequence[CountedMessage], counter: TokenCounter) -> list[CountedMessage]:
    """The messages, less results that have no call, and with a stand-in for each result that is missing.

    A result answers the nearest call before it, so ids may be reused. The stand-in keeps the calling message and its
    signatures intact.
    """
    kept: list[CountedMessage] = []
    waiting: list[ToolCall] = []
    calls_are_hidden = False
    for item in items:
        message = item.message
        if message.role == "tool":
            if call := _call_of(message, waiting):
                waiting.remove(call)
                kept.append(item._replace(tokens=0) if call.by_code else item)
            elif calls_are_hidden:
                kept.append(item)
            continue
        if not _holds_results(message):
            kept += [_stand_in(call, counter) for call in waiting]
        waiting = list(message.calls)
        # A block that unlost does not know may be a call, as a computer-use action is.
        calls_are_hidden = message.role == "assistant" and any(isinstance(part, Opaque) for part in message.parts)
        kept.append(item)
    return kept + [_stand_in(call, counter) for call in waiting]


def is_stand_in(item: CountedMessage) -> bool:
    return not item.seq and item.message.role == "tool" and item.message.text == NO_RESULT


def stand_in_key(call_id: str | None) -> str:
    return f"result of {call_id}"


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


def _call_of(result: Message, waiting: Sequence[ToolCall]) -> ToolCall | None:
    """Some clients file a result under the name of its tool, and some under nothing."""
    by_id = [call for call in waiting if call.id == result.call_id]
    by_name = [call for call in waiting if call.name == result.call_id or not result.call_id]
    return next(iter(by_id or by_name), None)


def _stand_in(call: ToolCall, counter: TokenCounter) -> CountedMessage:
    if call.id is None:
        message = Message.parse({"role": "function", "name": call.name, "content": NO_RESULT})
    else:
        message = Message.parse({"role": "tool", "tool_call_id": call.id, "content": NO_RESULT})
    return CountedMessage.of(message, counter)._replace(key=stand_in_key(call.id))


def _holds_results(message: Message) -> bool:
    """Whether it is a user message with tools' results in a provider's own form."""
    blocks = [part.block for part in message.parts if isinstance(part, Opaque) and isinstance(part.block, Mapping)]
    return any(block.get("type") == "tool_result" or "toolResult" in block for block in blocks)
