"""The strategies that restate a whole task, as pure functions from turns to turns."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unlost.consolidation.statements import Statement, lead_in, listed, phrases_of, shortened
from unlost.consolidation.wording import GAP, Wording, fill, fixed_parts
from unlost.prompt.parts import Turn
from unlost.tokens import TokenCounter


@dataclass(frozen=True, slots=True)
class Material:
    """What a strategy works on."""

    turns: tuple[Turn, ...]
    statements: tuple[Statement, ...]
    """One for each turn."""
    tasks: tuple[tuple[int, ...], ...]
    """For each turn, the indexes of its task's turns, with its own last. No other turn is listed or replaced."""
    wording: Wording
    counter: TokenCounter

    def statements_for(self, index: int) -> list[Statement]:
        """What was said in the task of the turn at `index`, up to and including that turn."""
        return [self.statements[turn] for turn in self.tasks[index]]

    @property
    def attachments(self) -> list[Any]:
        """What the user attached to the task's earlier turns."""
        users = (self.turns[index].user for index in self.tasks[-1][:-1])
        return [block for user in users if user for block in user.message.attachments]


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
        if due[index] and material.statements[index].text and not material.statements[index].repeats:
            turn = _recapped(material, index, cap)
            added = _growth(turns[index], turn, material.counter)
            if spent + added > cap // 2:
                break
            turns[index], spent = turn, spent + added
    if due[last]:
        turns[last] = _recapped(material, last, cap - spent)
    return tuple(turns)


def restart(material: Material, cap: int, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """One user turn, with the latest answer, in place of the task's turns. If the cap has no room, the turns stay."""
    *earlier, current = material.statements_for(-1)
    phrases, counter = phrases_of(material.statements, material.wording), material.counter
    listing = counter.text(listed(earlier, phrases, cap // 2, counter) + phrases.restart + lead_in(GAP, phrases))
    answer = shortened(current.answer, cap - listing, counter)
    if not earlier or (current.answer and not answer):
        return material.turns
    lead = lead_in(answer, phrases)
    if any(statement.text for statement in earlier):
        turn = _restating(material, len(material.turns) - 1, phrases.restart, cap, lead)
        if turn is material.turns[-1]:
            return material.turns
    else:
        turn = material.turns[-1].with_edits(counter, before=lead)
    return _replacing(material, turn, attachments)


def rewritten(material: Material, cap: int, attachments: Sequence[Any], request: str) -> tuple[Turn, ...] | None:
    """One user turn around the merged `request`, or None if that exceeds the cap.

    The rewriter has not seen the assistant's text, so the latest answer and the choices follow the request.
    """
    *earlier, current = material.statements_for(-1)
    phrases, counter = phrases_of(material.statements, material.wording), material.counter
    replies = [statement for statement in earlier if statement.answer]
    exchanges = [fill(phrases.item, text=lead_in(reply.answer, phrases) + reply.text) for reply in replies]
    if current.text and current.text in request and not exchanges:
        before, _, after = request.rpartition(current.text)
        before = lead_in(current.answer, phrases) + before
    else:
        head, middle, after = fixed_parts(phrases.rewrite)
        before = head + phrases.separator.join([request, *exchanges]) + middle + lead_in(current.answer, phrases)
    turn = material.turns[-1].with_edits(counter, before=before, after=after)
    if _growth(material.turns[-1], turn, counter) > cap:
        return None
    return _replacing(material, turn, attachments)


def _recapped(material: Material, index: int, cap: int) -> Turn:
    return _restating(material, index, phrases_of(material.statements[: index + 1], material.wording).recap, cap)


def _restating(material: Material, index: int, template: str, cap: int, lead: str = "") -> Turn:
    """The turn at `index` with those before it restated in at most `cap` tokens, or as it is if none fits."""
    turn, counter = material.turns[index], material.counter
    phrases = phrases_of(material.statements[: index + 1], material.wording)
    head, middle, tail = fixed_parts(template)
    room = cap - counter.text(head + middle + lead + tail)
    while room > 0 and (earlier := listed(material.statements_for(index)[:-1], phrases, room, counter)):
        restated = turn.with_edits(counter, before=head + earlier + middle + lead, after=tail)
        excess = _growth(turn, restated, counter) - cap
        if excess <= 0:
            return restated
        room = min(room, counter.text(earlier)) - excess
    return turn


def _growth(turn: Turn, restated: Turn, counter: TokenCounter) -> int:
    before, after = (one.items[0].tokens or counter.message(one.items[0].message) for one in (turn, restated))
    return after - before


def _replacing(material: Material, turn: Turn, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """Put `turn` in place of the task's turns, with their attachments."""
    turn = turn.with_edits(material.counter, attachments=tuple(attachments)) if attachments else turn
    return (*material.turns[: material.tasks[-1][0]], turn)
