"""Divides a prompt into the parts that a `Context` lists, and adds up the tokens of each region."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from unlost.memory.window.sources import Sources
from unlost.messages.content import Media
from unlost.messages.message import Message
from unlost.prompt.parts import UNEDITED, CountedMessage, Section, Turn, total_tokens
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of
from unlost.prompt.turns import is_stand_in
from unlost.search.text_index import spoken
from unlost.text.plurals import counted
from unlost.tokens import TokenCounter

Fate = Literal["kept", "cut", "summarized", "recalled", "dropped"]

_WHY_QUOTED = {
    "recalled": "matches the question",
    "earlier": "kept in view",
    "notes": "kept in view",
    "reminder": "bears on the question",
}


@dataclass(frozen=True)
class ContextPart:
    """One part of a prompt, or something that was left out of it. `Context.parts` lists them.

    Attributes:
        region: What kind of part it is. The messages of the history are in `queue`, and the newest question is in
            `question` until it is stored. Memory adds `system`, `blocks`, `handoff`, `summary`, `earlier`, `recalled`,
            `reminder`, `notice` and `filler`. The tokens that are in no message are in `tools`, `reserved` and
            `framing`. A request that a plugin saw whole may also have `examples`, `passages`, `restated` and `app`.
        position: The index in `Context.messages` of the message that holds the part, or None if none of them does.
        tokens: The tokens that the part takes. They are 0 for a part that was left out.
        fate: What became of the text. It is `kept` whole, `cut`, `summarized`, `dropped`, or `recalled`, which means
            that an older message is quoted.
        origin: Where the text comes from, in words, such as `user message 3`.
        reason: Why the part was cut, dropped or quoted. It is empty if there is nothing to explain.
        handle: The number of the stored message that the part comes from, or None. `Conversation.read` takes it.
        text: The text of the part, as the model gets it. It is empty for a part that was left out.

    ```python
    import unlost

    chat = unlost.Memory(max_tokens=300).conversation("c1")
    chat.add({"role": "user", "content": "Read this log. " + "The disk is nearly full. " * 200})
    for part in chat.context().parts:
        if part.fate == "cut":
            print(part.handle, part.tokens, part.reason)
    ```

    ```output
    1 286 shortened from 1209 tokens
    ```
    """

    region: str
    position: int | None
    tokens: int
    fate: Fate
    origin: str
    reason: str = ""
    handle: int | None = None
    text: str = ""


class _EditedTokens(NamedTuple):
    """How the tokens of a user message divide, once the app or consolidation has added text to it."""

    passages: int
    words: int
    restated: int


def list_parts(prompt: Prompt, sources: Sources) -> list[ContextPart]:
    """Returns every part of a prompt from head to tail, then whatever was left out."""
    parts = [*_parts_in_messages(prompt, sources), *_parts_outside_messages(prompt), *_dropped_parts(prompt, sources)]
    # A recorded prompt's fillers are counted again when it is rebuilt, perhaps with another tokenizer than the app's.
    # The difference goes to a filler, or else to the largest part, so that the parts add up to the recorded size.
    difference = prompt.outside.get("filler")
    if difference:
        index = max(range(len(parts)), key=lambda index: (parts[index].region == "filler", parts[index].tokens))
        parts[index] = replace(parts[index], tokens=parts[index].tokens + difference)
    return parts


def region_tokens(prompt: Prompt) -> dict[str, int]:
    """Returns the tokens of each region that has any, from head to tail. They add up to the prompt's."""
    counts = [("system", prompt.system.tokens if prompt.system else 0), ("examples", total_tokens(prompt.examples))]
    counts += [(section.region, section.tokens) for section in prompt.leading]
    counts.append(("queue", total_tokens(prompt.turns)))
    counts += [(section.region, section.tokens) for section in (*prompt.passages.at("middle"), *prompt.trailing)]
    counts += [("app", placed.item.tokens) for placed in prompt.placed]

    # Every turn was counted as queue above. The few that are not sent just as they are stored are now divided.
    for turn in prompt.turns:
        if not turn.stored:
            counts.append(("queue", -turn.tokens))
            counts += _turn_tokens(turn, prompt)
    counts.append(("filler", total_tokens(prompt.fillers)))
    counts += prompt.outside.items()

    totals: dict[str, int] = {}
    for region, count in counts:
        totals[region] = totals.get(region, 0) + count
    return {region: total for region, total in totals.items() if total}


def shown_text(message: Message) -> str:
    """Returns a message's text and calls, and a mark such as `[image]` for each attachment."""
    marks = [f"[{part.kind}]" for part in message.parts if isinstance(part, Media)]
    return "\n".join(filter(None, [spoken(message), *marks]))


def _turn_tokens(turn: Turn, prompt: Prompt) -> Iterator[tuple[str, int]]:
    for item in turn.items:
        region = _region_of(item, turn, prompt)
        if _is_edited_question(item, turn):
            tokens = _edited_tokens(turn, prompt.counter)
            yield "passages", tokens.passages
            yield region, tokens.words
            yield "restated", tokens.restated
        else:
            yield region, item.tokens


def _region_of(item: CountedMessage, turn: Turn | None, prompt: Prompt) -> str:
    """Returns the region of one of a turn's messages. Only those that are stored belong to the queue."""
    if item.seq:
        return "queue"
    if is_stand_in(item):
        return "filler"
    if turn is prompt.turns[-1] and item.message.role == "user":
        return "question"
    return "app"


def _is_edited_question(item: CountedMessage, turn: Turn) -> bool:
    return turn.user is not None and item is turn.items[0] and turn.edits != UNEDITED


def _parts_in_messages(prompt: Prompt, sources: Sources) -> Iterator[ContextPart]:
    for position, pieces in enumerate(layout_of(prompt)):
        for region, part, turn in pieces:
            if isinstance(part, Section):
                yield from _section_parts(part, position, sources, prompt.counter)
            elif turn and _is_edited_question(part, turn):
                yield from _edited_parts(turn, _region_of(part, turn, prompt), position, prompt.counter)
            elif region == "queue":
                yield _message_part(part, _region_of(part, turn, prompt), position)
            else:
                yield _message_part(part, region, position)


def _section_parts(section: Section, position: int, sources: Sources, counter: TokenCounter) -> Iterator[ContextPart]:
    """Yields a section as one part. A section of quotes has a part for each quote, and one for what frames them."""
    region = section.region
    if region == "summary":
        reason = "evicted for this prompt" if sources.evicted else "evicted earlier"
        yield ContextPart(region, position, section.tokens, "summarized", section.origin, reason, text=section.body)
        return
    if not section.passages:
        yield ContextPart(region, position, section.tokens, "kept", section.origin, text=section.body)
        return

    tokens_left = section.tokens
    for quote in sorted(section.passages):
        tokens = min(tokens_left, counter.text(f"{quote.line}\n"))
        tokens_left -= tokens
        origin = f"{quote.role} message {quote.seq} of {quote.conversation or sources.conversation}"
        yield ContextPart(region, position, tokens, "recalled", origin, _WHY_QUOTED[region], quote.seq, quote.text)
    yield ContextPart(region, position, tokens_left, "kept", "unlost", "delimiters and dates")


def _message_part(item: CountedMessage, region: str, position: int) -> ContextPart:
    if item.seq:
        origin = f"{item.message.role} message {item.seq}"
    else:
        origin = {"system": "instructions", "filler": "unlost"}.get(region, "the app")

    fate: Fate = "kept"
    reason = ""
    if item.trim:
        fate = "cut"
        reason = f"shortened from {item.whole.tokens} tokens"
    elif region == "filler":
        reason = "keeps the prompt valid"
    return ContextPart(region, position, item.tokens, fate, origin, reason, item.seq or None, shown_text(item.message))


def _edited_parts(turn: Turn, region: str, position: int, counter: TokenCounter) -> Iterator[ContextPart]:
    """Yields the stretches of a user message that the app or consolidation has added text to.

    Args:
        region: The region of the user's own words.
    """
    edits, user = turn.edits, turn.items[0]
    app_before, words, app_after = _cut_texts(turn)
    cut_before, cut_words, cut_after = edits.cuts
    stretches = [
        ("passages", app_before, cut_before),
        ("restated", edits.before, None),
        (region, words, cut_words or user.trim),
        ("restated", edits.after, None),
        ("passages", app_after, cut_after),
        ("restated", edits.closing, None),
    ]
    # Tokens are known only by region, so each region's first stretch is given all of them.
    tokens = _edited_tokens(turn, counter)
    unassigned = {"passages": tokens.passages, region: tokens.words, "restated": tokens.restated}

    for name, text, cut in stretches:
        is_users = name == region
        if not text and not is_users:
            continue
        origin = "unlost" if name == "restated" else "the app"
        handle = None
        if is_users and user.seq:
            origin = f"user message {user.seq}"
            handle = user.seq
        fate: Fate = "cut" if cut else "kept"
        yield ContextPart(name, position, unassigned.pop(name, 0), fate, origin, handle=handle, text=text)


def _cut_texts(turn: Turn) -> list[str]:
    """Returns the app's text before the question, the question, and the app's text after it, each as it is sent."""
    whole = turn.user.message.text if turn.user else ""
    texts = []
    for (start, end), cut in zip(turn.spans, turn.edits.cuts, strict=True):
        text = whole[start:end]
        texts.append(cut.apply(text) if cut else text)
    return texts


def _edited_tokens(turn: Turn, counter: TokenCounter) -> _EditedTokens:
    edits = turn.edits
    total = turn.items[0].tokens
    restated = min(total, counter.text(edits.before + edits.after + edits.closing))
    if edits.question is None:
        return _EditedTokens(0, total - restated, restated)
    _, question, _ = _cut_texts(turn)
    words = min(total - restated, counter.message(Message.of("user", question)))
    return _EditedTokens(total - restated - words, words, restated)


def _parts_outside_messages(prompt: Prompt) -> Iterator[ContextPart]:
    """Yields what takes room in the request, though it is in none of `Context.messages`."""
    if prompt.incoming:
        question = prompt.turns[-1]
        yield ContextPart("question", None, question.tokens, "kept", "query", "sent by the caller", text=question.words)
    for region in ("tools", "reserved"):
        if prompt.outside.get(region):
            yield ContextPart(region, None, prompt.outside[region], "kept", "the caller")
    if prompt.outside.get("framing"):
        yield ContextPart("framing", None, prompt.outside["framing"], "kept", "the chat template", "opens the reply")


def _dropped_parts(prompt: Prompt, sources: Sources) -> Iterator[ContextPart]:
    anchor = sources.anchor
    if anchor and anchor.after:
        reason = "before a reset" if anchor.reset else "before a handoff"
        yield ContextPart("queue", None, 0, "dropped", f"messages up to {anchor.after}", reason)

    phase_start = anchor.after if anchor else 0
    if sources.start > phase_start and not prompt.summary:
        origin = f"messages up to {sources.start}"
        yield ContextPart("summary", None, 0, "dropped", origin, "no summary of them is shown")

    for seq, reason in sorted(prompt.left_out.items()):
        yield ContextPart("queue", None, 0, "dropped", f"message {seq}", reason, handle=seq)

    recalled = len(prompt.recalled.passages) if prompt.recalled else 0
    if sources.found > recalled:
        yield ContextPart("recalled", None, 0, "dropped", counted(sources.found - recalled, "more passage"), "no room")
