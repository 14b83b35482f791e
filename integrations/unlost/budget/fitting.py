"""Fits a whole request to a number of tokens. Each step gives up no more than is still needed."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from unlost.budget.layout import Change, Layout, Turn
from unlost.budget.room import Room, cut_span, recut
from unlost.errors import BudgetError
from unlost.messages import Message, Reasoning
from unlost.quoting import Section, Tag, quote

_LEAST_TEXT = 32  # A cut leaves at least this much: the marker and a few words.
_LEAST_SYSTEM = 128
_DATE = re.compile(r"^\[\d{4}-\d\d-\d\d[^\]\n]{0,24}\]$", re.MULTILINE)


Step = Callable[[Layout, Room], Layout]


def make_room(layout: Layout, room: Room) -> tuple[Layout, list[Change]]:
    """Take the steps that come before restated turns give way. The result may still be too large."""
    return _take(_FIRST_STEPS, layout, room)


def fit(layout: Layout, room: Room) -> tuple[Layout, list[Change]]:
    """Take steps until the request fits; raise BudgetError if it cannot."""
    layout, changes = _take((*_FIRST_STEPS, *_LAST_STEPS), layout, room)
    if room.excess(layout) > 0:
        raise BudgetError(room.limit, _parts(layout, room))
    return layout, changes


def _take(steps: Sequence[tuple[str, Step]], layout: Layout, room: Room) -> tuple[Layout, list[Change]]:
    changes = []
    for name, step in steps:
        excess = room.excess(layout)
        if excess <= 0 or not layout.turns:
            break
        smaller = step(layout, room)
        if (saved := excess - room.excess(smaller)) > 0:
            action, _, part = name.partition(" ")
            changes.append(Change("cut" if action == "cut" else "dropped", part, saved))
            if part == "question" and room.question:
                room = replace(room, question=_after_cut(layout.turns[-1], smaller.turns[-1], room))
            layout = smaller
    return layout, changes


def _after_cut(before: Turn, after: Turn, room: Room) -> str:
    start, end = before.question_span(room.question, room.closing)
    return after.user.text[start : end + len(after.user.text) - len(before.user.text)]


def _cut_results(layout: Layout, room: Room, share: float = 0) -> Layout:
    """Cut the largest tool results to one size, which is at least `share` of the limit."""
    results = [message for message in layout.messages if message.role == "tool"]
    sizes = {id(message): room.scale.counter.text(message.text) for message in results}
    excess = room.excess(layout)
    level, too_high = max(_LEAST_TEXT, int(room.limit * share)), max(sizes.values(), default=0)
    while too_high - level > 1:
        middle = (level + too_high) // 2
        enough = sum(max(0, sizes[id(message)] - middle) for message in results) >= excess
        level, too_high = (middle, too_high) if enough else (level, middle)

    def levelled(message: Message) -> Message:
        return cut_span(message, (0, len(message.text)), sizes.get(id(message), 0) - level, level, room)

    return replace(
        layout,
        turns=tuple(
            replace(turn, rest=tuple(levelled(m) if m.role == "tool" else m for m in turn.rest))
            for turn in layout.turns
        ),
    )


def _cut_sections(layout: Layout, room: Room, tag: Tag) -> Layout:
    """Shorten memory's sections of one kind, or remove them if too little would be left."""
    for index, turn in enumerate(layout.turns):
        for section in [section for section in turn.sections if section.tag == tag]:
            body = section.text[len(tag) + 3 : -len(tag) - 4]
            target, turns, whole = room.scale.counter.text(body), list(layout.turns), layout.turns[index]
            while (excess := room.excess(layout)) > 0 and target >= _LEAST_TEXT:
                target -= excess
                if target < _LEAST_TEXT:
                    break
                shorter = Section(tag, quote(tag, _still_dated(body, recut(body, target, room.scale.counter))))
                turns[index] = whole.with_sections(shorter if one == section else one for one in whole.sections)
                layout = replace(layout, turns=tuple(turns))
            if excess > 0:
                turns[index] = whole.with_sections(one for one in whole.sections if one != section)
                layout = replace(layout, turns=tuple(turns))
    # A turn that only carried a section goes with it, and so does its acknowledgement.
    kept = [turn for turn in layout.turns[:-1] if turn.user.text or turn.user.attachments]
    return replace(layout, turns=(*kept, layout.turns[-1]))


def _still_dated(body: str, cut: str) -> str:
    """Resume after the cut at a whole line, under its own date rather than the last one before the cut."""
    head, marker, tail = cut.rpartition("…]\n")
    tail = tail.partition("\n")[2]
    dates = _DATE.findall(body[: len(body) - len(tail)])
    if not marker or not dates:
        return cut
    return (head + marker + (f"{dates[-1]}\n" if tail and not _DATE.match(tail) else "") + tail).rstrip()


def _drop_turns(layout: Layout, room: Room) -> Layout:
    """Drop the oldest turns. Their sections move to the first turn that stays."""
    turns, excess = layout.turns, room.excess(layout)

    def without(count: int) -> Layout:
        sections = [section for turn in turns[: count + 1] for section in turn.sections]
        return replace(layout, turns=(turns[count].with_sections(sections), *turns[count + 1 :]))

    count, freed, batch = 0, 0, math.ceil(excess / room.batch) * room.batch
    # Rounding up to a batch never costs the last exchange.
    most = len(turns) - room.kept_turns
    while count < most and freed < (batch if count < len(turns) - 2 else excess):
        freed += room.scale.of([turns[count].with_sections(()).user, *turns[count].rest])
        count += 1
    while room.excess(smaller := without(count)) > 0 and count < most:
        count += 1
    return smaller


def _drop_examples(layout: Layout, room: Room) -> Layout:
    while layout.examples and room.excess(layout) > 0:
        layout = replace(layout, examples=layout.examples[:-1])
    return layout


def _drop_steps(layout: Layout, room: Room) -> Layout:
    """Drop the running turn's oldest calls with their results, except the last and those that hold reasoning."""
    turn, excess = layout.turns[-1], room.excess(layout)
    steps: list[list[Message]] = []
    for message in turn.rest:
        if message.role == "assistant" or not steps:
            steps.append([])
        steps[-1].append(message)
    kept: list[Message] = []
    for step in steps:
        reasons = any(isinstance(part, Reasoning) for part in step[0].parts)
        if excess > 0 and step is not steps[-1] and not reasons:
            excess -= room.scale.of(step)
        else:
            kept.extend(step)
    return layout.with_current(replace(turn, rest=tuple(kept)))


def _cut_passages(layout: Layout, room: Room) -> Layout:
    """Cut the middle of the text around the question, where the weakest passages stand."""
    for after in sorted((False, True), key=lambda after: -len(_beside(layout.turns[-1], room, after)[1])):
        turn = layout.turns[-1]
        start, text = _beside(turn, room, after)
        user = cut_span(turn.user, (start, start + len(text)), room.excess(layout), _LEAST_TEXT, room, 0.5)
        layout = layout.with_current(replace(turn, user=user))
    return layout


def _beside(turn: Turn, room: Room, after: bool) -> tuple[int, str]:
    """The text before or after the question, without the white space that sets it off, and where it starts."""
    words, question = turn.question_span(None, room.closing), turn.question_span(room.question, room.closing)
    start, end = (question[1], words[1]) if after else (words[0], question[0])
    text = turn.user.text[start:end]
    return start + len(text) - len(text.lstrip()), text.strip()


def _cut_system(layout: Layout, room: Room) -> Layout:
    if layout.system is None or not room.passages_in_system:
        return layout
    span = (0, len(layout.system.text))
    return replace(layout, system=cut_span(layout.system, span, room.excess(layout), _LEAST_SYSTEM, room, 0.5))


def _cut_question(layout: Layout, room: Room, least: int = _LEAST_TEXT) -> Layout:
    turn = layout.turns[-1]
    user = cut_span(turn.user, turn.question_span(room.question, room.closing), room.excess(layout), least, room)
    return layout.with_current(replace(turn, user=user))


def _cut_doomed_question(layout: Layout, room: Room) -> Layout:
    """A question that cannot stay whole anyway does not get to crowd out the system prompt and the passages."""
    if room.excess(_cut_system(_cut_passages(layout, room), room)) <= 0:
        return layout
    return _cut_question(layout, room, max(_LEAST_TEXT, room.limit // 2))


def _parts(layout: Layout, room: Room) -> dict[str, int]:
    scale, turn = room.scale, layout.turns[-1] if layout.turns else None
    opening = scale.counter.prompt(())
    parts = {"system prompt": scale.of([layout.system] if layout.system else []), "tools": scale.fixed - opening}
    if turn:
        bare = scale.of([turn.with_sections(()).user])
        parts["memory blocks"] = scale.of([turn.user]) - bare
        parts["question and attachments"] = bare
        parts["running tool loop"] = scale.of(turn.rest)
    return {**parts, "framing": scale.request(layout) - sum(parts.values())}


_FIRST_STEPS: tuple[tuple[str, Step], ...] = (
    ("cut oversized tool results", lambda layout, room: _cut_results(layout, room, room.largest_result)),
    ("cut recalled messages", partial(_cut_sections, tag="recalled_messages")),
    ("drop oldest turns", _drop_turns),
)
_LAST_STEPS: tuple[tuple[str, Step], ...] = (
    ("drop examples", _drop_examples),
    ("cut tool results", _cut_results),
    ("drop oldest tool calls", _drop_steps),
    ("cut memory notice", partial(_cut_sections, tag="memory_notice")),
    ("cut summary", partial(_cut_sections, tag="earlier_summary")),
    ("cut question", _cut_doomed_question),
    ("cut passages", _cut_passages),
    ("cut system message", _cut_system),
    ("cut question", _cut_question),
)
