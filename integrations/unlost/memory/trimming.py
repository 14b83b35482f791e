"""Shortens one message for a prompt. The tape keeps it whole."""

import json
from dataclasses import dataclass

from unlost.memory import wording
from unlost.memory.state import Item, Trim
from unlost.messages import Media, Message, Opaque, Reasoning
from unlost.placement.cutting import Cut, plan_cut
from unlost.tokens import TokenCounter

_CACHED = 128
_CALL_COPIES = ("tool_use", "tool_call", "function_call")


@dataclass(frozen=True)
class Trimmer:
    counter: TokenCounter
    tape: int | None
    with_tools: bool
    cache: dict[tuple[int | None, int, int, bool], Item]

    def to(self, item: Item, max_tokens: int) -> Item:
        """The item within `max_tokens`, or as near as it can get: a call's reasoning and the cut's marker stay."""
        if item.tokens <= max_tokens:
            return item
        key = (self.tape, item.seq, max_tokens, self.with_tools)
        if (trimmed := self.cache.get(key)) is None:
            trimmed = min(item, self._trimmed(item, max_tokens), key=lambda candidate: candidate.tokens)
            if len(self.cache) >= _CACHED:
                self.cache.clear()
            if item.seq:
                self.cache[key] = trimmed
        return trimmed

    def _trimmed(self, item: Item, max_tokens: int) -> Item:
        message, counter = item.message.flattened(), self.counter
        hint = (
            (wording.READ_MORE if self.with_tools else wording.SEE_MESSAGE).format(handle=item.seq) if item.seq else ""
        )
        nothing = Cut(0, 0, hint)
        # A final answer's reasoning has done its work. A call's must go back to the model, signature and all.
        spent = not message.calls and any(isinstance(part, Reasoning) for part in message.parts)
        trim = Trim(item.tokens, nothing, nothing if message.calls else None, without_reasoning=spent)
        if _attached(message) and counter.message(applied(message, trim)) > max_tokens:
            trim = trim._replace(without_media=True)
        longest = max((call.arguments for call in message.calls), key=len, default="")
        room = max_tokens - counter.message(applied(message, trim))
        while True:
            share = max(0, room) // (len(message.calls) + bool(message.text) or 1)
            marker = counter.text(nothing.apply(message.text))
            tried = trim._replace(
                text=self._cut(message.text, share + marker, hint),
                arguments=self._cut(longest, share + marker, hint) if message.calls else None,
            )
            shortened = applied(item.message, tried)
            tokens = counter.message(shortened)
            if tokens <= max_tokens or room <= 0:
                return item._replace(message=shortened, tokens=tokens, trim=tried)
            room -= max(tokens - max_tokens, room // 10)

    def _cut(self, text: str, max_tokens: int, hint: str) -> Cut | None:
        if len(text) < 16 * max_tokens and self.counter.text(text) <= max_tokens:
            return None
        return plan_cut(text, max_tokens, self.counter, hint)


def applied(message: Message, trim: Trim) -> Message:
    message = message.without_reasoning() if trim.without_reasoning else message.flattened()
    if trim.text and _shortens(trim.text, message.text):
        message = message.with_text(trim.text.apply(message.text))
    if trim.arguments and any(_shortens(trim.arguments, call.arguments) for call in message.calls):
        message = _with_cut_arguments(message, trim.arguments)
    if trim.without_media:
        media = set(map(id, _attached(message)))
        content = [block for block in message.data["content"] if id(block) not in media]
        message = message.replace(content=content).suffixed(wording.MEDIA_LEFT_OUT)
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
        content = [block for block in content if not (isinstance(block, dict) and block.get("type") in _CALL_COPIES)]
    return message.replace(tool_calls=calls, content=content or None)


def _custom(function: dict[str, str]) -> dict[str, str]:
    return {"name": function["name"], "input": function["arguments"]}
