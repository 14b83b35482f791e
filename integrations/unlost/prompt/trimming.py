"""Shortens messages for a prompt. A cut is always made from the whole message, and what is stored stays whole."""

import json
from collections.abc import Iterator
from dataclasses import replace

from unlost.messages.content import CALL_BLOCKS, Media, Opaque, Reasoning, ToolCall
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Trim, Turn, total_tokens
from unlost.search.relevant_cut import plan_relevant_cut
from unlost.support.values import value_class
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import Cut

MEDIA_LEFT_OUT = "[an attachment was left out: it does not fit]"
STUB_TOKENS = 64
"""The tokens of a step that is cut as far as it goes. It still shows what was called, and the handle of the result."""

_CACHED_CUTS = 16  # This many results are kept with one message.
_MAX_CHARACTERS_PER_TOKEN = 16  # A text with more than this cannot fit, so it is not counted.


@value_class(slots=True)
class Trimmer:
    """Shortens single messages, or the steps of a turn."""

    counter: TokenCounter
    hint: str = ""
    """The words in a cut's marker that tell the model how to read a stored message whole. They hold `{handle}`."""
    cuts_any_reply: bool = False
    """Whether to cut a reply with a provider's own blocks. By default it stays whole, as they depend on each other."""

    def cut_message(self, item: CountedMessage, max_tokens: int, question: str = "") -> CountedMessage:
        """Returns the message within `max_tokens`, or as near as it gets: a call's reasoning and the marker stay.

        Args:
            question: The parts of the message's middle that this asks about are kept.
        """
        has_provider_blocks = item.message.role == "assistant" and not item.message.is_plain
        if item.tokens <= max_tokens or (has_provider_blocks and not self.cuts_any_reply):
            return item
        whole = item.whole
        cache = whole.message.derived
        key = (self, max_tokens, whole.seq, question)
        trimmed: CountedMessage | None = cache.get(key)
        if trimmed is None:
            if len(cache) >= _CACHED_CUTS:
                cache.clear()
            trimmed = cache[key] = self._trimmed(whole, max_tokens, question)
        return trimmed if trimmed.tokens < item.tokens else item

    def cut_results(self, turn: Turn, max_tokens: int) -> Turn:
        """Returns the turn with each of its tool results within `max_tokens`."""
        if turn.tokens <= max_tokens:
            return turn
        question = question_of(turn)
        rest = tuple(
            self.cut_message(item, max_tokens, question) if item.message.role == "tool" else item for item in turn.rest
        )
        if total_tokens(rest) == total_tokens(turn.rest):
            return turn
        return replace(turn, rest=rest)

    def cut_earlier_steps(self, turn: Turn, room: int, limit: int) -> Turn:
        """Cuts the messages of every step but the last, down to stubs if need be, so that the turn fits in `room`.

        They are cut to a half, a quarter or an eighth of `limit`, and so on, rather than to the exact room. The same
        cuts then serve for many steps, and the provider's cache lasts.
        """
        if turn.tokens <= room:
            return turn
        steps = turn.steps
        if len(steps) < 2:
            return turn
        last = steps[-1]
        earlier = turn.rest[: -len(last)]
        sizes = [item.tokens for item in earlier]
        room_for_earlier = room - (turn.tokens - sum(sizes))
        question = question_of(turn)
        for cap in _halves(limit):
            capped_tokens = sum([tokens if tokens < cap else cap for tokens in sizes])  # This is quicker than `min`.
            if cap != STUB_TOKENS and capped_tokens > room_for_earlier:
                continue
            earlier = tuple([self.cut_message(item, cap, question) for item in earlier])
            if total_tokens(earlier) <= room_for_earlier:
                break
        return replace(turn, rest=(*earlier, *last))

    def cut_last_step(self, turn: Turn, room: int, least: int = 1) -> Turn:
        """Cuts the largest messages of the last step, each to no less than `least`, so that the turn fits in `room`."""
        if turn.tokens <= room or not turn.rest:
            return turn
        last = turn.steps[-1]
        earlier = turn.rest[: -len(last)]
        room_for_last = room - (turn.tokens - total_tokens(last))
        question = question_of(turn)
        cap = max(item.tokens for item in last)
        while total_tokens(last) > room_for_last and cap > least:
            fitting_cap = common_cap([item.tokens for item in last], room_for_last)
            cap = max(least, min(cap - 1, fitting_cap))
            last = [self.cut_message(item, cap, question) for item in last]
            # If the step is still too large, a part of it cannot be cut, so the cap falls by a larger stride.
            lower_cap = cap - cap // 8
            if total_tokens(last) > room_for_last and lower_cap > least:
                cap = lower_cap
        return replace(turn, rest=(*earlier, *last))

    def with_cut(self, whole: CountedMessage, cut: Cut) -> CountedMessage:
        """Returns the message with exactly this cut of its text."""
        trim = Trim(whole, cut)
        message = apply_trim(whole.message, trim)
        return whole._replace(message=message, tokens=self.counter.message(message), trim=trim)

    def _trimmed(self, item: CountedMessage, max_tokens: int, question: str) -> CountedMessage:
        """Finds the smallest form of the message, and then shares the room that is left among its text and calls."""
        counter = self.counter
        message = item.message.flattened()
        hint = self.hint.format(handle=item.seq) if item.seq else ""
        only_marker = Cut(0, 0, hint)
        # A final answer's reasoning has done its work. A call's must go back to the model, with its signature.
        drops_reasoning = not message.calls and any(isinstance(part, Reasoning) for part in message.parts)
        smallest = Trim(item, only_marker, only_marker if message.calls else None, without_reasoning=drops_reasoning)
        if _uncuttable_blocks(message) and counter.message(apply_trim(message, smallest)) > max_tokens:
            smallest = smallest._replace(without_media=True)

        room = max_tokens - counter.message(apply_trim(message, smallest))
        marker_tokens = counter.text(only_marker.apply(message.text))
        text_count = max(1, len(message.calls) + bool(message.text))
        longest_arguments = max((call.arguments for call in message.calls), key=len, default="")
        while True:
            tokens_each = max(0, room) // text_count + marker_tokens
            trim = smallest._replace(
                text=self._plan_cut(message.text, tokens_each, hint, question),
                arguments=self._plan_cut(longest_arguments, tokens_each, hint) if message.calls else None,
            )
            shortened = apply_trim(item.message, trim)
            tokens = counter.message(shortened)
            if tokens <= max_tokens or room <= 0:
                return item._replace(message=shortened, tokens=tokens, trim=trim)
            room -= max(tokens - max_tokens, room // 10)

    def _plan_cut(self, text: str, max_tokens: int, hint: str, question: str = "") -> Cut | None:
        """Returns the cut that brings a text within `max_tokens`, or None if it fits as it is."""
        if len(text) < _MAX_CHARACTERS_PER_TOKEN * max_tokens and self.counter.text(text) <= max_tokens:
            return None
        return plan_relevant_cut(text, question, max_tokens, self.counter, hint)


def question_of(turn: Turn) -> str:
    """Returns what the user wrote, before any cut.

    A turn is cut for its own question rather than the current one, so that it is cut the same way in later prompts.
    """
    if turn.user and turn.user.trim:
        return turn.user.whole.message.text
    return turn.words


def common_cap(sizes: list[int], room: int) -> int:
    """Returns the size to which the largest of `sizes` must be cut, so that all fit in `room` together."""
    for index, tokens in enumerate(sorted(sizes)):
        equal_share = room // (len(sizes) - index)
        if tokens > equal_share:
            return equal_share
        room -= tokens
    return max(sizes, default=0)


def apply_trim(message: Message, trim: Trim) -> Message:
    """Returns a whole message shortened as `trim` describes."""
    message = message.without_reasoning() if trim.without_reasoning else message.flattened()
    if trim.text and _shortens(trim.text, message.text):
        message = message.with_text(trim.text.apply(message.text))
    if trim.arguments and any(_shortens(trim.arguments, call.arguments) for call in message.calls):
        message = _with_cut_arguments(message, trim.arguments)
    if trim.without_media:
        left_out = {id(block) for block in _uncuttable_blocks(message)}
        content = [block for block in message.data["content"] if id(block) not in left_out]
        message = message.replace(content=content).suffixed(MEDIA_LEFT_OUT)
    return message


def _halves(limit: int) -> Iterator[int]:
    """Yields a half of `limit`, a quarter and so on, and lastly STUB_TOKENS."""
    cap = limit // 2
    while cap > STUB_TOKENS:
        yield cap
        cap //= 2
    yield STUB_TOKENS


def _uncuttable_blocks(message: Message) -> list[object]:
    """Returns the content blocks that cannot be cut, only left out."""
    if not isinstance(message.data.get("content"), list | tuple):
        return []
    return [part.block for part in message.parts if isinstance(part, Media | Opaque)]


def _shortens(cut: Cut, text: str) -> bool:
    """Says whether the cut makes the text shorter, even with its marker."""
    return len(text) > cut.head + cut.tail and len(cut.apply(text)) < len(text)


def _with_cut_arguments(message: Message, cut: Cut) -> Message:
    functions = [{"name": call.name, "arguments": _cut_arguments(call, cut)} for call in message.calls]
    if not message.data.get("tool_calls"):  # This is OpenAI's older form, with one call.
        return message.replace(function_call=functions[0])

    calls = []
    for call, function in zip(message.data["tool_calls"], functions, strict=True):
        if "function" in call:
            calls.append({**call, "function": function})
        else:
            calls.append({**call, "custom": {"name": function["name"], "input": function["arguments"]}})

    content = message.data.get("content")
    if isinstance(content, list):  # Some clients repeat each call, with its whole arguments, as a content block.
        content = [block for block in content if not (isinstance(block, dict) and block.get("type") in CALL_BLOCKS)]
    return message.replace(tool_calls=calls, content=content or None)


def _cut_arguments(call: ToolCall, cut: Cut) -> str:
    """Returns a call's cut arguments inside valid JSON, because providers parse them."""
    if not _shortens(cut, call.arguments):
        return call.arguments
    return json.dumps({"shortened": cut.apply(call.arguments)}, ensure_ascii=False)
