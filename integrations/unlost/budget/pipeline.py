"""The last stage before the model: consolidate once, pin constraints, and fit the whole request."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise
from typing import Any

from unlost.budget.fitting import fit, make_room
from unlost.budget.handover import Note, find_note
from unlost.budget.layout import Change, Layout, Turn
from unlost.budget.room import Room, Scale
from unlost.budget.shares import Budget
from unlost.consolidation.marks import is_consolidated, mark_consolidated
from unlost.consolidation.policy import Consolidator, Plan
from unlost.messages import Message
from unlost.tokens import TokenCounter, counter_for

logger = logging.getLogger("unlost")

DEFAULT_CAP = 4000
_ITEM = 4  # What a list adds to one restated turn.
_RECAP_SHARE: float = Budget.model_fields["recap"].default
_PASSAGES_FIX = "Give the budget to the post-processor as well, so that it drops whole passages, or raise it."
_FIXES = {"question": "Raise the budget to send it whole.", "passages": _PASSAGES_FIX, "system message": _PASSAGES_FIX}


@dataclass(frozen=True, slots=True)
class Prepared:
    """The messages to send, and what was done to them. A message that did not change is the same object."""

    messages: list[Message]
    changes: tuple[Change, ...]
    changed: bool
    traced: bool
    """Whether there is anything to explain: a change, or a budget that the request was held to."""
    _scale: Scale = field(repr=False, compare=False)

    @property
    def tokens(self) -> int:
        """The size of the whole request, with its tools."""
        return self._scale.fixed + self._scale.of(self.messages)

    def to_dict(self) -> dict[str, Any]:
        """The explanation as plain data for a trace. It holds no message text."""
        changes = [{"action": one.action, "part": one.part, "tokens": one.tokens} for one in self.changes]
        return {"tokens": self.tokens, "changes": changes}


def prepare(
    messages: Sequence[Message],
    consolidators: Sequence[Consolidator] = (),
    *,
    budget: Budget | None = None,
    tools: Iterable[Mapping[str, Any]] = (),
    question: str | None = None,
    examples: int = 0,
    limit: int | None = None,
    passages_in_system: bool = True,
) -> Prepared:
    """Apply the first consolidator that fires, and fit the request to the budget or to the room that memory left.

    Args:
        tools: the JSON schemas sent with the request.
        question: the user's own words, if the current turn may hold a template's text around them.
        examples: how many leading user turns are a template's examples.
        limit: a limit below the budget's, for the retry after a provider rejected the request.
        passages_in_system: False if the system message holds instructions alone, and so must never be cut.
    """
    budget = budget or next((policy.budget for policy in consolidators if policy.budget), None)
    window = limit if budget is None else min(budget.max_tokens, limit or budget.max_tokens)
    note = find_note(messages)
    scale = Scale(_counter(consolidators, budget, note), list(tools))
    layout = _examples_apart(Layout.of(messages), max([examples, *(one.examples for one in consolidators)]), note)
    pinned, closing = _pinned(layout, consolidators)

    room = None
    if window is not None:
        room = Room(window, scale, question, closing, 1 if note else max(1, window // 4), passages_in_system)
    elif note is not None:
        # Memory has fitted the prompt and sized its tool results, so only what is added here has to find room.
        grown = max(scale.fixed + scale.of(messages) + note.limit - note.used, scale.request(layout))
        room = Room(grown, scale, question, closing, passages_in_system=False, largest_result=1)

    done = is_consolidated(layout, consolidators)
    plan = None
    if not done and (firing := _firing(consolidators, messages, layout.turns, note)):
        policy, due = firing
        cap = _cap(policy, layout.turns, scale, window or (note.limit if note else None), budget)
        plan = policy.plan(pinned.turns, pinned.turns[-1].question_span(question, closing), due, cap, scale.counter)
    # User messages with no answer between them are consolidated by being merged, which the layout has done.
    merged = consolidators and any(one.role == other.role == "user" for one, other in pairwise(messages))
    if room is None and plan is None and pinned is layout and not merged:
        return Prepared(list(messages), (), False, False, scale)

    result, changes, wanted = _consolidated(pinned, plan, room, scale)
    restated = done or any(change.action in ("restated", "rewritten") for change in changes)
    if restated if len(result.turns) > 1 else result.examples:
        mark_consolidated(result)
    if pinned is not layout:
        changes.append(Change("pinned", "constraints", scale.request(pinned) - scale.request(layout)))
        wanted += changes[-1].tokens
    # Later steps of a tool loop hold results that the next turn will not.
    if note is not None and not done and layout.turns and not layout.turns[-1].rest:
        _claim(note, window, scale.request(layout), wanted)
    for part in dict.fromkeys(change.part for change in changes if change.part in _FIXES):
        logger.warning("The request did not fit, so the middle of the %s was cut. %s", part, _FIXES[part])
    sent = result.messages
    changed = len(sent) != len(messages) or any(new is not old for new, old in zip(sent, messages, strict=True))
    return Prepared(sent, tuple(changes), changed, changed or budget is not None, scale)


def _counter(consolidators: Sequence[Consolidator], budget: Budget | None, note: Note | None) -> TokenCounter:
    if source := budget or note:
        return source.counter
    return consolidators[0].counter if consolidators else counter_for(None)


def _examples_apart(layout: Layout, declared: int, note: Note | None) -> Layout:
    """Set a template's examples apart: those declared, those named as such, and all before memory's first message."""
    turns, start = layout.turns, 0
    while note and start < len(turns) - 1 and find_note(Layout(None, (), turns[start + 1 :]).messages) is note:
        start += 1
    # The user may have said memory's first message again later.
    start = next((index for index in range(start) if turns[index].user.text == turns[start].user.text), start)
    if note and 0 < note.turn < sum(turn.spoken for turn in turns[start:]):
        start = 0  # The note is on another conversation, which began with words that this one used later.
    count = max(start, min(declared, len(turns) - 1))
    while count < len(turns) - 1 and turns[count].user.data.get("name") == "example_user":
        count += 1
    return replace(layout, examples=turns[:count], turns=turns[count:])


def _pinned(layout: Layout, consolidators: Sequence[Consolidator]) -> tuple[Layout, str]:
    """End the current user turn with each consolidator's pinned line, unless it is there. Returns that ending."""
    lines = list(dict.fromkeys(line for policy in consolidators for line in policy.pinned_lines()[:1]))
    if not lines or not layout.turns:
        return layout, ""
    turn = layout.turns[-1]
    closing = "\n".join(line for line in lines if f"\n{line}\n" not in f"\n{turn.words}\n")
    if not closing:
        return layout, "\n".join(lines)
    return layout.with_current(replace(turn, user=turn.user.suffixed(closing))), closing


def _firing(
    consolidators: Sequence[Consolidator], messages: Sequence[Message], turns: Sequence[Turn], note: Note | None
) -> tuple[Consolidator, list[bool]] | None:
    """The first consolidator that fires, and the turns in which it does."""
    spoken = [int(turn.spoken) for turn in turns]
    if not any(spoken[:-1]):
        return None
    evicted = max(0, note.turn - sum(spoken)) if note else 0
    numbers = [evicted + count for count in accumulate(spoken)]
    for policy in consolidators:
        due = policy.due(messages, numbers)
        if due[-1] or (policy.strategy == "snowball" and any(due)):
            return policy, due
    return None


def _cap(policy: Consolidator, turns: Sequence[Turn], scale: Scale, whole: int | None, budget: Budget | None) -> int:
    """The most that restated text may take in a request of `whole` tokens."""
    if whole is None and policy.max_tokens:
        return policy.max_tokens
    cap = DEFAULT_CAP if whole is None else int((budget.recap if budget else _RECAP_SHARE) * whole)
    if policy.replaces_turns:  # The room of the turns that go is there for their restatement.
        cap += sum(scale.of(turn.with_sections(()).messages) for turn in turns[:-1])
    if policy.max_tokens:
        cap = min(cap, policy.max_tokens) if budget else policy.max_tokens
    return cap if whole is None else min(cap, whole * 3 // 4)


def _consolidated(
    layout: Layout, plan: Plan | None, room: Room | None, scale: Scale
) -> tuple[Layout, list[Change], int]:
    """Carry out as much of the plan as fits. Also returns the growth for which memory should leave room."""
    wanted, shrunk = None, 0
    gentle = room
    recaps = plan and plan.strategy in ("recap", "snowball")
    if recaps and room and room.excess(make_room(layout, replace(room, kept_turns=2))[0]) <= 0:
        gentle = replace(room, kept_turns=2)  # The question may refer to the last answer, which a recap does not hold.
    while plan is not None and plan.cap > 0:
        turns, action = plan.carry_out()
        if turns == layout.turns:
            break
        result = replace(layout, turns=turns)
        growth = scale.request(result) - scale.request(layout)
        changes = [Change(action, "earlier turns", growth)]
        if len(turns) < len(layout.turns):
            added = scale.of([turns[-1].user]) - scale.of([layout.turns[-1].user])
            changes = [Change(action, "earlier turns", added), Change("dropped", "replaced turns", added - growth)]
        if wanted is None:  # The next turn restates this one too.
            wanted = max(0, min(plan.cap, growth + scale.counter.text(plan.material.statements[-1].text) + _ITEM))
        result, given_up = make_room(result, gentle) if gentle else (result, [])
        excess = room.excess(result) if room else 0
        if excess <= 0:
            return result, [*changes, *given_up, *_shrunk(shrunk)], wanted
        shrunk += min(excess, changes[0].tokens)
        plan = plan.smaller(turns[-1], excess)
    result, changes = fit(layout, room) if room else (layout, [])
    return result, [*_shrunk(shrunk), *changes], wanted or 0


def _shrunk(tokens: int) -> list[Change]:
    return [Change("cut", "restated turns", tokens)] if tokens > 0 else []


def _claim(note: Note, window: int | None, size: int, recap: int) -> None:
    """Ask memory for the room that the app's own parts and this stage took, leaving it a quarter of the window."""
    spare = 0 if window is None else window - note.limit
    most = note.limit - min(note.limit, window or note.limit) // 4
    app = 0 if window is None else max(0, size - note.used)
    for_app = max(0, min(app - spare, most))
    note.claims.claim("app", for_app)
    note.claims.claim("recap", max(0, min(app + recap - spare, most) - for_app))
