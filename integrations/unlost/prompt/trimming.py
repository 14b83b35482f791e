"""The one cutter of messages. A cut is for a prompt only, and is always made from the whole message."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, replace

from unlost.messages.content import CALL_BLOCKS, Media, Opaque, Reasoning
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Trim, Turn, total_tokens
from unlost.search.relevant_cut import plan_relevant_cut
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import Cut

MEDIA_LEFT_OUT = "[an attachment was left out: it does not fit]"
STUB = 64
"""A step that is cut to this size still shows what was called, and the handle of what came back."""

_REMEMBERED = 16


@dataclass(frozen=True, slots=True)
class Trimmer:
    counter: TokenCounter
    hint: str = ""
    """What a marker says of a stored message, with `{handle}`."""
    cuts_any_reply: bool = False
    """Otherwise a reply with a provider's own blocks stays or goes whole, since those depend on each other."""

    def to(self, item: CountedMessage, max_tokens: int, question: str = "") -> CountedMessage:
        """The item within `max_tokens`, or as near as it can get: a call's reasoning and the cut's marker stay.

        Of its middle, what the `question` asks about stays.
        """
        is_providers = item.message.role == "assistant" and not item.message.is_plain
        if item.tokens <= max_tokens or (is_providers and not self.cuts_any_reply):
            return item
        whole = item.whole
        known, key = whole.message.derived, (self, max_tokens, whole.seq, question)
        if (trimmed := known.get(key)) is None:
            if len(known) >= _REMEMBERED:
                known.clear()
            trimmed = known[key] = self._trimmed(whole, max_tokens, question)
        return trimmed if trimmed.tokens < item.tokens else item

    def results(self, turn: Turn, max_tokens: int) -> Turn:
        """The turn with each tool result within `max_tokens`."""
        if turn.tokens <= max_tokens:
            return turn
        question = question_of(turn)
        rest = tuple(self.to(item, max_tokens, question) if item.message.role == "tool" else item for item in turn.rest)
        return turn if total_tokens(rest) == total_tokens(turn.rest) else replace(turn, rest=rest)

    def earlier_steps(self, turn: Turn, room: int, limit: int) -> Turn:
        """The turn within `room`, as far as cutting all steps but the last, down to stubs, can make it.

        Their size is a half, a quarter or so of `limit`, and does not follow the room exactly. So the prefix, and the
        cuts already made, last for many steps.
        """
        if turn.tokens <= room or len(steps := turn.steps) < 2:
            return turn
        earlier, last = turn.rest[: -len(steps[-1])], steps[-1]
        room, sizes = room - turn.tokens + total_tokens(earlier), [item.tokens for item in earlier]
        for cap in _halves(limit):
            if cap == STUB or sum([tokens if tokens < cap else cap for tokens in sizes]) <= room:
                earlier = tuple([self.to(item, cap, question_of(turn)) for item in earlier])
                if total_tokens(earlier) <= room:
                    break
        return replace(turn, rest=(*earlier, *last))

    def last_step(self, turn: Turn, room: int, least: int = 1) -> Turn:
        """The turn within `room`, as far as cutting the largest messages of its last step, down to `least`, can."""
        if turn.tokens <= room or not turn.rest:
            return turn
        last = turn.steps[-1]
        earlier, room = turn.rest[: -len(last)], room - turn.tokens + total_tokens(last)
        cap = max(item.tokens for item in last)
        while total_tokens(last) > room and cap > least:
            cap = max(least, min(cap - 1, common_cap([item.tokens for item in last], room)))
            last = [self.to(item, cap, question_of(turn)) for item in last]
            cap -= cap // 8 if total_tokens(last) > room and cap - cap // 8 > least else 0  # Some of it cannot be cut.
        return replace(turn, rest=(*earlier, *last))

    def with_cut(self, whole: CountedMessage, cut: Cut) -> CountedMessage:
        message = apply_trim(whole.message, trim := Trim(whole, cut))
        return whole._replace(message=message, tokens=self.counter.message(message), trim=trim)

    def _trimmed(self, item: CountedMessage, max_tokens: int, question: str) -> CountedMessage:
        message, counter = item.message.flattened(), self.counter
        hint = self.hint.format(handle=item.seq) if item.seq else ""
        nothing = Cut(0, 0, hint)
        # A final answer's reasoning has done its work. A call's must go back to the model, signature and all.
        spent = not message.calls and any(isinstance(part, Reasoning) for part in message.parts)
        trim = Trim(item, nothing, nothing if message.calls else None, without_reasoning=spent)
        if _attached(message) and counter.message(apply_trim(message, trim)) > max_tokens:
            trim = trim._replace(without_media=True)
        longest = max((call.arguments for call in message.calls), key=len, default="")
        room, marker = (
            max_tokens - counter.message(apply_trim(message, trim)),
            counter.text(nothing.apply(message.text)),
        )
        while True:
            share = max(0, room) // (len(message.calls) + bool(message.text) or 1)
            tried = trim._replace(
                text=self._cut(message.text, share + marker, hint, question),
                arguments=self._cut(longest, share + marker, hint) if message.calls else None,
            )
            shortened = apply_trim(item.message, tried)
            tokens = counter.message(shortened)
            if tokens <= max_tokens or room <= 0:
                return item._replace(message=shortened, tokens=tokens, trim=tried)
            room -= max(tokens - max_tokens, room // 10)

    def _cut(self, text: str, max_tokens: int, hint: str, question: str = "") -> Cut | None:
        if len(text) < 16 * max_tokens and self.counter.text(text) <= max_tokens:
            return None
        return plan_relevant_cut(text, question, max_tokens, self.counter, hint)


def question_of(turn: Turn) -> str:
    """What the user wrote, before any cut. A turn is cut by its own question, so it is cut alike in later prompts."""
    return turn.user.whole.message.text if turn.user and turn.user.trim else turn.words


def common_cap(sizes: list[int], room: int) -> int:
    """The size to which the largest must be cut for all to fit."""
    for index, tokens in enumerate(sorted(sizes)):
        if tokens > (share := room // (len(sizes) - index)):
            return share
        room -= tokens
    return max(sizes, default=0)


def _halves(cap: int) -> Iterator[int]:
    while (cap := cap // 2) > STUB:
        yield cap
    yield STUB


def apply_trim(message: Message, trim: Trim) -> Message:
    message = message.without_reasoning() if trim.without_reasoning else message.flattened()
    if trim.text and _shortens(trim.text, message.text):
        message = message.with_text(trim.text.apply(message.text))
    if trim.arguments and any(_shortens(trim.arguments, call.arguments) for call in message.calls):
        message = _with_cut_arguments(message, trim.arguments)
    if trim.without_media:
        media = set(map(id, _attached(message)))
        content = [block for block in message.data["content"] if id(block) not in media]
        message = message.replace(content=content).suffixed(MEDIA_LEFT_OUT)
    return message


def _attached(message: Message) -> list[object]:
    """The content blocks that cannot be cut, only left out."""
    blocks = [part.block for part in message.parts if isinstance(part, Media | Opaque)]
    return blocks if isinstance(message.data.get("content"), list | tuple) else []


def _shortens(cut: Cut, text: str) -> bool:
    return len(text) > cut.head + cut.tail and len(cut.apply(text)) < len(text)


def _with_cut_arguments(message: Message, cut: Cut) -> Message:
    """Providers parse arguments, so the cut text goes inside valid JSON."""
    functions = [
        {
            "name": call.name,
            "arguments": json.dumps({"shortened": cut.apply(call.arguments)}, ensure_ascii=False)
            if _shortens(cut, call.arguments)
            else call.arguments,
        }
        for call in message.calls
    ]
    if not message.data.get("tool_calls"):
        return message.replace(function_call=functions[0])
    calls = [
        {**call, "function": function} if "function" in call else {**call, "custom": _custom(function)}
        for call, function in zip(message.data["tool_calls"], functions, strict=True)
    ]
    content = message.data.get("content")
    if isinstance(content, list):
        content = [block for block in content if not (isinstance(block, dict) and block.get("type") in CALL_BLOCKS)]
    return message.replace(tool_calls=calls, content=content or None)


def _custom(function: dict[str, str]) -> dict[str, str]:
    return {"name": function["name"], "input": function["arguments"]}
