"""The four strategies, as pure functions from turns to turns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from unlost.budget.layout import Span, Turn
from unlost.consolidation.questions import continued
from unlost.consolidation.statements import Statement, lead_in, listed, phrases_of, shortened
from unlost.consolidation.wording import GAP, Wording, around, fill
from unlost.messages import Message
from unlost.tokens import TokenCounter


@dataclass(frozen=True, slots=True)
class Material:
    """What a strategy works on."""

    turns: tuple[Turn, ...]
    statements: tuple[Statement, ...]
    """One for each turn."""
    starts: tuple[int, ...]
    """For each turn, the index of the turn that opened its topic. Nothing before that is listed or replaced."""
    question: Span
    """Where the user's own words stand in the last turn."""
    wording: Wording
    counter: TokenCounter

    @property
    def attachments(self) -> list[Any]:
        """What the user attached to the topic's earlier turns."""
        return [block for turn in self.turns[self.starts[-1] : -1] for block in turn.user.attachments]


def recap(material: Material, cap: int) -> tuple[Turn, ...]:
    """Restate the earlier turns in the current one."""
    last = len(material.turns) - 1
    return (*material.turns[:last], _recapped(material, last, cap))


def snowball(material: Material, cap: int, due: Sequence[bool]) -> tuple[Turn, ...]:
    """Restate, in each turn that is due, the turns before it.

    Finished turns take their restatements oldest first, from half of the cap. What one gets thus depends on nothing
    after it, which keeps the prefix stable, and the current turn always has the other half.
    """
    turns, spent, last = list(material.turns), 0, len(material.turns) - 1
    for index in range(1, last):
        if due[index] and material.statements[index].text and not material.statements[index].restates:
            turn = _recapped(material, index, cap)
            added = material.counter.message(turn.user) - material.counter.message(turns[index].user)
            if spent + added > cap // 2:
                break
            turns[index], spent = turn, spent + added
    if due[last]:
        turns[last] = _recapped(material, last, cap - spent)
    return tuple(turns)


def restart(material: Material, cap: int, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """One user turn in place of the topic's turns. If the cap leaves room for nothing, the turns stay."""
    *earlier, current = material.statements[material.starts[-1] :]
    if not earlier:
        return (*material.turns[:-1], _completed(material, cap))
    phrases, counter = phrases_of(material.statements, material.wording), material.counter
    answer = shortened(current.answer, cap // 2 - counter.text(lead_in(GAP, phrases)), counter)
    lead = lead_in(answer, phrases)
    if any(statement.text for statement in earlier):
        turn = _restating(material, len(material.turns) - 1, phrases.restart, cap, lead)
        if turn is material.turns[-1]:
            return material.turns
    else:
        turn = _wrapped(material.turns[-1], material.question, lead, "")
    return _replacing(material, turn, attachments)


def rewritten(material: Material, cap: int, attachments: Sequence[Any], request: str) -> tuple[Turn, ...] | None:
    """One user turn around the merged `request`, or None if that exceeds the cap.

    The rewriter has not seen the assistant's text, so the replies that depend on it follow the request, with it.
    """
    *earlier, current = material.statements[material.starts[-1] :]
    phrases, counter = phrases_of(material.statements, material.wording), material.counter
    replies = [statement for statement in earlier if statement.answer]
    exchanges = [fill(phrases.item, text=lead_in(reply.answer, phrases) + reply.text) for reply in replies]
    if current.text and current.text in request and not exchanges and not current.answer:
        before, _, after = request.rpartition(current.text)
    else:
        head, middle, after = around(phrases.rewrite)
        before = head + phrases.separator.join([request, *exchanges]) + middle + lead_in(current.answer, phrases)
    turn = _wrapped(material.turns[-1], material.question, before, after)
    if counter.message(turn.user) - counter.message(material.turns[-1].user) > cap:
        return None
    return _replacing(material, turn, attachments)


def _completed(material: Material, cap: int) -> Turn:
    """The last turn, after the question that it continues if it is a fragment and the cap has room."""
    turn, counter = material.turns[-1], material.counter
    template = phrases_of(material.statements, material.wording).fragment + " "
    question = continued([statement.text for statement in material.statements])
    question = question and shortened(question, cap // 2 - counter.text(fill(template, question="")), counter)
    return _wrapped(turn, material.question, fill(template, question=question), "") if question else turn


def _recapped(material: Material, index: int, cap: int) -> Turn:
    return _restating(material, index, phrases_of(material.statements[: index + 1], material.wording).recap, cap)


def _restating(material: Material, index: int, template: str, cap: int, lead: str = "") -> Turn:
    """The turn at `index` with those before it restated in at most `cap` tokens, or as it is if none fits."""
    turn, counter = material.turns[index], material.counter
    phrases = phrases_of(material.statements[: index + 1], material.wording)
    span = material.question if index == len(material.turns) - 1 else turn.question_span(None)
    head, middle, tail = around(template)
    room, before = cap - counter.text(head + middle + lead + tail), counter.message(turn.user)
    while room > 0 and (earlier := listed(material.statements[material.starts[index] : index], phrases, room, counter)):
        restated = _wrapped(turn, span, head + earlier + middle + lead, tail)
        excess = counter.message(restated.user) - before - cap
        if excess <= 0:
            return restated
        room = min(room, counter.text(earlier)) - excess
    return turn


def _wrapped(turn: Turn, span: Span, before: str, after: str) -> Turn:
    start, end = span
    if start == len(turn.user.text) and turn.sections:  # No words follow the sections, so no line break does.
        return replace(turn, user=turn.user.suffixed(before + after))
    return turn.spliced(end, end, after).spliced(start, start, before)


def _replacing(material: Material, turn: Turn, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """Put `turn` in place of the topic's turns, with their sections and attachments."""
    start = material.starts[-1]
    sections = [section for one in material.turns[start:] for section in one.sections]
    if attachments:
        earlier = Message.parse({"role": "user", "content": list(attachments)})
        turn = replace(turn, user=earlier.merged(turn.with_sections(()).user))
    return (*material.turns[:start], turn.with_sections(sections))
