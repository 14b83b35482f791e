"""The parts of a prompt."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from unlost.messages.content import Media
from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Turn, total_tokens
from unlost.prompt.prompt import Prompt
from unlost.prompt.turns import is_stand_in
from unlost.search.text_index import spoken
from unlost.tokens import TokenCounter

Fate = Literal["kept", "cut", "summarized", "recalled", "dropped"]


@dataclass(frozen=True)
class ContextPart:
    """One part of a prompt, or something that was left out of it."""

    region: str
    """system, blocks, handoff, summary, earlier, queue, recalled, reminder, notice, filler, question, tools, reserved
    or framing. A request that was sent may also have examples, passages, restated and app."""
    position: int | None
    """The index in `Context.messages` of the message that holds it. None if it is in none of them."""
    tokens: int
    fate: Fate
    origin: str
    reason: str = ""
    handle: int | None = None
    """The stored message that it comes from. `Conversation.read` takes it."""
    text: str = ""


def region_tokens(prompt: Prompt) -> dict[str, int]:
    """The tokens of each region that has any. They add up to the prompt's."""
    parts = [("system", total_tokens(filter(None, [prompt.system]))), ("examples", total_tokens(prompt.examples))]
    parts += [(section.region, section.tokens) for section in prompt.leading]
    later = (*prompt.passages.at("middle"), *prompt.trailing)
    parts += [("queue", total_tokens(prompt.turns)), *((section.region, section.tokens) for section in later)]
    parts += [("app", one.item.tokens) for one in prompt.placed]
    for turn in (turn for turn in prompt.turns if not turn.stored):
        for item in turn.items:
            shares = {_region(item, turn is prompt.turns[-1]): item.tokens}
            if turn.user and item is turn.items[0] and turn.edits != UNEDITED:
                passages, words, restated = edit_tokens(turn, prompt.counter)
                shares = {"passages": passages, next(iter(shares)): words, "restated": restated}
            parts += [("queue", -item.tokens), *shares.items()]
    parts += [("filler", total_tokens(prompt.fillers)), *prompt.outside.items()]
    tokens: dict[str, int] = {}
    for region, count in parts:
        tokens[region] = tokens.get(region, 0) + count
    return {region: count for region, count in tokens.items() if count}


def edit_tokens(turn: Turn, counter: TokenCounter) -> tuple[int, int, int]:
    """How an edited user message divides into the app's text, the user's words and consolidation's text."""
    edits, total = turn.edits, turn.items[0].tokens
    restated = min(total, counter.text(edits.before + edits.after + edits.closing))
    if edits.question is None:
        return 0, total - restated, restated
    words = min(total - restated, counter.message(Message.of("user", _texts(turn)[1])))
    return total - restated - words, words, restated


def shown_text(message: Message) -> str:
    """A message's text and calls, and a mark for each attachment."""
    return "\n".join(filter(None, [spoken(message), *(f"[{p.kind}]" for p in message.parts if isinstance(p, Media))]))


def _region(item: CountedMessage, current: bool) -> str:
    if item.seq:
        return "queue"
    if is_stand_in(item):
        return "filler"
    return "question" if current and item.message.role == "user" else "app"


def _message(item: CountedMessage, region: str, position: int) -> ContextPart:
    origins = {"system": "instructions", "filler": "unlost"}
    origin = f"{item.message.role} message {item.seq}" if item.seq else origins.get(region, "the app")
    reason = (
        f"shortened from {item.whole.tokens} tokens" if item.trim else "keeps the prompt valid" * (region == "filler")
    )
    fate: Fate = "cut" if item.trim else "kept"
    return ContextPart(region, position, item.tokens, fate, origin, reason, item.seq or None, shown_text(item.message))


def _texts(turn: Turn) -> list[str]:
    text = turn.user.message.text if turn.user else ""
    spans = zip(turn.spans, turn.edits.cuts, strict=True)
    return [cut.apply(text[slice(*span)]) if cut else text[slice(*span)] for span, cut in spans]


def _edited(turn: Turn, region: str, position: int, counter: TokenCounter) -> Iterator[ContextPart]:
    """A user message's stretches in order. A region's tokens go to its first."""
    (first, words, last), edits, user = _texts(turn), turn.edits, turn.items[0]
    left = dict(zip(("passages", region, "restated"), edit_tokens(turn, counter), strict=True))
    for name, text, cut in (
        ("passages", first, edits.cuts[0]),
        ("restated", edits.before, None),
        (region, words, edits.cuts[1] or user.trim),
        ("restated", edits.after, None),
        ("passages", last, edits.cuts[2]),
        ("restated", edits.closing, None),
    ):
        own = name == region
        if text or own:
            origin = f"user message {user.seq}" if own and user.seq else "unlost" if name == "restated" else "the app"
            handle = user.seq if own and user.seq else None
            yield ContextPart(name, position, left.pop(name, 0), "cut" if cut else "kept", origin, "", handle, text)
