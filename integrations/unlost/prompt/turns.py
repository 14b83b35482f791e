"""Groups messages into turns, and carries what is known of a prompt's turns over an app's changes to them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from unlost.content import Opaque
from unlost.copying import altered
from unlost.messages import FORGOTTEN, Message
from unlost.prompt.parts import Item, Section, Span, Turn
from unlost.prompt.prompt import Prompt
from unlost.prompt.roles import one_system, paired
from unlost.tokens import TokenCounter

BY_THE_APP = "changed or removed by the app"

_CALLS, _ROLE = attrgetter("calls"), attrgetter("role")


def turns_of(items: Sequence[Item], counter: TokenCounter) -> tuple[Turn, ...]:
    """Valid turns of any messages. Calls are paired with their results, and the app's user messages are merged."""
    messages = [item.message for item in items]
    if any(map(_CALLS, messages)) or "tool" in map(_ROLE, messages):
        placed = paired(messages)
        items = [Item.of(message, counter) if index is None else items[index] for index, message in placed]
    groups: list[list[Item]] = []
    for item in items:
        if groups and (item.message.role != "user" or _is_result(item.message)):
            groups[-1].append(item)
        elif groups and (last := groups[-1][-1]).message.role == "user" and not item.seq:
            merged = last.message.merged(item.message)
            groups[-1][-1] = Item(0, 0, merged, counter.message(merged), item.key)
        else:
            groups.append([item])
    return tuple(map(turn_of, groups))


def turn_of(items: Sequence[Item]) -> Turn:
    return Turn(items[0], tuple(items[1:])) if items[0].message.role == "user" else Turn(None, tuple(items))


def with_items(was: Prompt, items: Sequence[Item]) -> Prompt:
    """With these in place of its turns. A user message that it had keeps its edits."""
    typed = {id(turn.user): turn for turn in was.shown if turn.user}
    turns = tuple(
        replace(typed[id(turn.user)], rest=turn.rest) if id(turn.user) in typed else turn
        for turn in turns_of(items, was.counter)
    )
    shown = {item.seq for turn in turns for item in turn.items}
    gone = (item for turn in was.shown for item in turn.items if item.seq not in shown)
    return altered(was, turns=turns).noting(gone, BY_THE_APP)


def amended(
    prompt: Prompt, edited: Mapping[str, Message | None], before: Sequence[Message], after: Sequence[Message]
) -> Prompt:
    """Memory's prompt with what an app did to its own copy of the history.

    `edited` has, by key, a new message or None. `before` were put among the history, and `after` at its end.
    """

    def now(item: Item) -> Item | None:
        # The app's copy of an erased message still has its text.
        if item.key is None or item.key not in edited or item.message.text == FORGOTTEN:
            return item
        return Item.of(message, prompt.counter) if (message := edited[item.key]) else None

    stored = (item for turn in prompt.turns for item in (turn.user, *turn.rest) if item)
    first, last = ([Item.of(one, prompt.counter) for one in added if one.role != "system"] for added in (before, after))
    changed = with_items(prompt, [*filter(None, map(now, stored)), *last])
    system = one_system(
        [prompt.system and prompt.system.message, *(m for m in (*before, *after) if m.role == "system")]
    )
    changed = replace(
        changed, system=Item.of(system, prompt.counter) if system else None, examples=turns_of(first, prompt.counter)
    )
    changed = with_question(changed, prompt, None)
    return altered(changed, added=changed.tokens - prompt.tokens)


def with_question(prompt: Prompt, was: Prompt, question: str | None) -> Prompt:
    """Mark the user's own words in the current turn: those that memory was asked, or else those given."""
    if not prompt.turns or (user := (turn := prompt.turns[-1]).user) is None:
        return prompt
    asked = was.turns[-1] if was.turns else Turn(None)
    same = asked.user is not None and user.message is asked.user.message and not was.incoming
    if same and (turn.edits.question or turn.edited or user.seq):
        return prompt
    prompt = altered(prompt, considered=prompt.considered and same, consolidated=prompt.consolidated and same)
    # Memory's question counts only while it is the current one. The app may have gone on from that prompt.
    stored = asked.user if was.origin and asked.user and not _has(prompt.turns[:-1], asked.user) else None
    known = (
        [stored.whole.message.text, stored.message.text]
        if stored and not asked.edits.question
        else [asked.words] * bool(stored)
    )
    for words in filter(None, (text.strip() for text in (*known, question or ""))):
        if span := _last_whole(user.message.text, words):
            if stored and words == stored.whole.message.text.strip():
                user = user._replace(seq=stored.seq, at=stored.at, key=stored.key or user.key)
                prompt = altered(prompt, left_out={s: why for s, why in prompt.left_out.items() if s != user.seq})
            alone = user.message.text.strip() == words
            return prompt.with_current(
                replace(turn, user=user, edits=turn.edits._replace(question=None if alone else span))
            )
    return prompt


def surrounded(turn: Turn, before: str, after: str, counter: TokenCounter) -> Turn:
    """With the app's text around the user's words."""
    if (user := turn.user) is None:
        return turn
    words = user.message.text
    message = user.message.spliced(len(words), len(words), after).spliced(0, 0, before)
    user = user._replace(message=message, tokens=counter.message(message), trim=None)
    return replace(turn, user=user).with_edits(counter, question=(len(before), len(before) + len(words)))


def recounted(prompt: Prompt, counter: TokenCounter) -> Prompt:
    def item(one: Item) -> Item:
        return one._replace(
            tokens=counter.message(one.message), trim=one.trim and one.trim._replace(whole=item(one.whole))
        )

    def turn(one: Turn) -> Turn:
        return Turn(one.user and item(one.user), tuple(map(item, one.rest)), one.edits).with_edits(counter)

    def section(one: Section) -> Section:
        return one.counted(counter.text, counter.prompt(()))

    return replace(
        prompt,
        counter=counter,
        system=prompt.system and item(prompt.system),
        examples=tuple(map(turn, prompt.examples)),
        head=tuple(map(section, prompt.head)),
        summary=prompt.summary and section(prompt.summary),
        turns=tuple(map(turn, prompt.turns)),
        recalled=prompt.recalled and section(prompt.recalled),
        tail=tuple(map(section, prompt.tail)),
    )


def _has(turns: Sequence[Turn], user: Item) -> bool:
    return any(turn.user is user for turn in turns[-8:]) if user.seq else False


def _last_whole(text: str, part: str) -> Span | None:
    """The last place of `part`, preferably not inside a longer word: "no" is also in "do not guess"."""
    last = found = text.rfind(part)
    while found >= 0:
        edges = text[max(0, found - 1) : found] + text[found + len(part) : found + len(part) + 1]
        if not any(edge.isalnum() for edge in edges):
            return found, found + len(part)
        found = text.rfind(part, 0, found)
    return None if last < 0 else (last, last + len(part))


def _is_result(message: Message) -> bool:
    """Whether a user message is a provider's own form of a tool's result."""
    blocks: Iterable[Any] = (part.block for part in message.parts if isinstance(part, Opaque))
    return any(isinstance(b, Mapping) and (b.get("type") == "tool_result" or "toolResult" in b) for b in blocks)
