"""The strategies other than auto. Each is a pure function that returns a prompt's new turns.

`cap` is always the most tokens that the restated text may take.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from unlost.consolidation.statements import Statement, as_list, lead_in, list_item, phrases_of, shortened
from unlost.consolidation.wording import GAP, Phrases, Wording, fixed_parts
from unlost.prompt.parts import Turn
from unlost.tokens import TokenCounter


@dataclass(frozen=True, slots=True)
class StrategyInput:
    """The conversation that a strategy works on."""

    turns: tuple[Turn, ...]
    statements: tuple[Statement, ...]
    """What the user said in each turn."""
    tasks: tuple[tuple[int, ...], ...]
    """For each turn, the indexes of its task's turns, with its own last. No other turn is listed or replaced."""
    wording: Wording
    counter: TokenCounter

    def statements_for(self, index: int) -> list[Statement]:
        """Returns what was said in the task of the turn at `index`, up to and including that turn."""
        return [self.statements[turn] for turn in self.tasks[index]]

    def phrases_at(self, index: int) -> Phrases:
        """Returns the phrases in the language that the user wrote up to the turn at `index`."""
        return phrases_of(self.statements[: index + 1], self.wording)

    @property
    def last(self) -> int:
        """The index of the current turn."""
        return len(self.turns) - 1

    @property
    def attachments(self) -> list[Any]:
        """What the user attached to the earlier turns of the current task."""
        users = [self.turns[index].user for index in self.tasks[-1][:-1]]
        return [block for user in users if user for block in user.message.attachments]


def recap(given: StrategyInput, cap: int) -> tuple[Turn, ...]:
    """Lists the task's earlier turns in the current one."""
    return (*given.turns[:-1], _with_recap(given, given.last, cap))


def snowball(given: StrategyInput, cap: int, due: Sequence[bool]) -> tuple[Turn, ...]:
    """Lists, in each turn that is due, the turns of its task before it.

    The finished turns get their lists oldest first, from half of the cap. What one of them gets therefore depends on
    nothing after it, which keeps the prompt's start stable. The current turn always has the other half.
    """
    turns = list(given.turns)
    spent = 0
    for index in range(1, given.last):
        statement = given.statements[index]
        if not due[index] or not statement.text or statement.repeats:
            continue
        restated = _with_recap(given, index, cap)
        added = _added_tokens(turns[index], restated, given.counter)
        if spent + added > cap // 2:
            break
        turns[index] = restated
        spent += added
    if due[given.last]:
        turns[given.last] = _with_recap(given, given.last, cap - spent)
    return tuple(turns)


def restart(given: StrategyInput, cap: int, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """Puts one user turn, which quotes the latest answer, in place of the task's turns. With no room, they stay."""
    counter = given.counter
    phrases = given.phrases_at(given.last)
    *earlier, current = given.statements_for(given.last)
    if not earlier:
        return given.turns

    # The earlier turns may take half of the cap, and the latest answer gets what they leave.
    without_answer = as_list(earlier, phrases, cap // 2, counter) + phrases.restart + lead_in(GAP, phrases)
    answer = shortened(current.answer, cap - counter.text(without_answer), counter)
    if current.answer and not answer:
        return given.turns
    quoted_answer = lead_in(answer, phrases)

    if any(statement.text for statement in earlier):
        turn = _with_list(given, given.last, phrases.restart, cap, quoted_answer)
        if turn is given.turns[-1]:
            return given.turns
    else:  # The earlier turns hold no text, perhaps only attachments.
        turn = given.turns[-1].with_edits(counter, before=quoted_answer)
    return _replace_task(given, turn, attachments)


def rewrite(given: StrategyInput, cap: int, attachments: Sequence[Any], request: str) -> tuple[Turn, ...] | None:
    """Puts one user turn with the merged `request` in place of the task's turns. Returns None if that exceeds the cap.

    The rewriter has not seen the assistant's text, so the latest answer and the user's bare choices are added.
    """
    phrases = given.phrases_at(given.last)
    *earlier, current = given.statements_for(given.last)
    choices = [list_item(statement, phrases) for statement in earlier if statement.answer]
    quoted_answer = lead_in(current.answer, phrases)
    if current.text and current.text in request and not choices:
        # The request holds the current words, so the rest of it goes around them, and they are not sent twice.
        before, _, after = request.rpartition(current.text)
        before = quoted_answer + before
    else:
        head, middle, after = fixed_parts(phrases.rewrite)
        before = head + phrases.separator.join([request, *choices]) + middle + quoted_answer
    turn = given.turns[-1].with_edits(given.counter, before=before, after=after)
    if _added_tokens(given.turns[-1], turn, given.counter) > cap:
        return None
    return _replace_task(given, turn, attachments)


def _with_recap(given: StrategyInput, index: int, cap: int) -> Turn:
    return _with_list(given, index, given.phrases_at(index).recap, cap)


def _with_list(given: StrategyInput, index: int, template: str, cap: int, quoted_answer: str = "") -> Turn:
    """Returns the turn at `index` with its task's earlier turns listed in `template`, or as it is if none fits."""
    turn = given.turns[index]
    counter = given.counter
    phrases = given.phrases_at(index)
    earlier = given.statements_for(index)[:-1]
    head, middle, tail = fixed_parts(template)
    room = cap - counter.text(head + middle + quoted_answer + tail)
    while room > 0:
        listed = as_list(earlier, phrases, room, counter)
        if not listed:
            break
        restated = turn.with_edits(counter, before=head + listed + middle + quoted_answer, after=tail)
        excess = _added_tokens(turn, restated, counter) - cap
        if excess <= 0:
            return restated
        room = min(room, counter.text(listed)) - excess
    return turn


def _added_tokens(turn: Turn, restated: Turn, counter: TokenCounter) -> int:
    """Returns how much the user message has grown. In a request with no limit, it may not have been counted yet."""
    old = turn.items[0]
    new = restated.items[0]
    return (new.tokens or counter.message(new.message)) - (old.tokens or counter.message(old.message))


def _replace_task(given: StrategyInput, turn: Turn, attachments: Sequence[Any]) -> tuple[Turn, ...]:
    """Puts `turn`, with these attachments, in place of the current task's turns."""
    if attachments:
        turn = turn.with_edits(given.counter, attachments=tuple(attachments))
    first_replaced = given.tasks[-1][0]
    return (*given.turns[:first_replaced], turn)
