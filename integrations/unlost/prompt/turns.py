"""Groups messages into turns, with the one repair that every provider needs: each call has its result."""

from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

from unlost.messages.content import Opaque, ToolCall
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Turn
from unlost.tokens import TokenCounter

# The texts of the messages that unlost adds where a provider needs one and the history has none.
NO_RESULT = "(no result was recorded)"
NO_REPLY = "(no reply)"
NO_QUESTION = "(the conversation begins)"
ACKNOWLEDGED = "I see. Please go on."  # Small models would repeat a marker in brackets as their own answer.


def turns_of(items: Sequence[CountedMessage], counter: TokenCounter) -> tuple[Turn, ...]:
    """Groups messages into turns, after pairing each call with its result."""
    groups: list[list[CountedMessage]] = []
    for item in paired(items, counter):
        if not groups or starts_turn(item.message):
            groups.append([])
        groups[-1].append(item)
    return tuple(map(turn_of, groups))


def turn_of(items: Sequence[CountedMessage]) -> Turn:
    """Makes one turn of messages, as they are."""
    if items[0].message.role == "user":
        return Turn(items[0], tuple(items[1:]))
    return Turn(None, tuple(items))


def starts_turn(message: Message) -> bool:
    """Says whether a user wrote the message. Some providers also send tools' results in the user's role."""
    return message.role == "user" and not _holds_results(message)


def paired(items: Sequence[CountedMessage], counter: TokenCounter) -> list[CountedMessage]:
    """Returns the messages without results that have no call, and with a stand-in for each result that is missing.

    A result answers the nearest call before it, so ids may be reused. Adding a stand-in, rather than removing the call,
    keeps the calling message and its signatures intact.
    """
    kept: list[CountedMessage] = []
    waiting: list[ToolCall] = []
    calls_are_hidden = False
    for item in items:
        message = item.message
        if message.role == "tool":
            if call := _call_of(message, waiting):
                waiting.remove(call)
                # A result that goes to the model's own code takes no room in the prompt.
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
    """Says whether unlost added this message in place of a missing result."""
    return not item.seq and item.message.role == "tool" and item.message.text == NO_RESULT


def stand_in_key(call_id: str | None) -> str:
    return f"result of {call_id}"


def one_system(messages: Iterable[Message | None]) -> Message | None:
    """Joins the distinct system messages into one, which has the first one's role and other fields."""
    distinct: dict[object, Message] = {}
    for message in messages:
        if message and (message.text or message.attachments):
            distinct.setdefault(message.text or id(message), message)
    first = next(iter(distinct.values()), None)
    if first is None or len(distinct) == 1:
        return first
    joined = reduce(Message.merged, distinct.values())
    return first.replace(content=joined.data["content"])


def _call_of(result: Message, waiting: Sequence[ToolCall]) -> ToolCall | None:
    """Returns the call that a result answers. Some clients give a result its tool's name as its id, and some no id."""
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
    """Says whether the message holds tools' results as Anthropic's or Bedrock's own blocks."""
    for part in message.parts:
        block = part.block if isinstance(part, Opaque) else None
        if block and isinstance(block, Mapping) and (block.get("type") == "tool_result" or "toolResult" in block):
            return True
    return False
