"""The last stage before the model: consolidate once, pin constraints, and fit the whole request."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from unlost.budget.fitting import Room, Scale, fit, make_room
from unlost.budget.handover import Note, find_note
from unlost.budget.layout import Change, Layout, Turn
from unlost.budget.shares import Budget
from unlost.consolidation.policy import Consolidator, Plan
from unlost.consolidation.statements import unwrapped
from unlost.messages import Message
from unlost.tokens import TokenCounter, counter_for

logger = logging.getLogger("unlost")

DEFAULT_CAP = 4000
_RECAP_SHARE: float = Budget.model_fields["recap"].default
_KEPT = 4096

# Frameworks keep nothing of a message but its text, so that is how a second attachment knows the first one's work.
_restated: OrderedDict[int, None] = OrderedDict()
_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Prepared:
    """The messages to send, and what was done to them. A message that did not change is the same object."""

    messages: list[Message]
    changes: tuple[Change, ...]
    changed: bool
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
    note = find_note(messages)
    scale = Scale(_counter(consolidators, budget, note), list(tools))
    layout = Layout.of(messages)
    layout = _without_examples(layout, max([examples, *(policy.examples for policy in consolidators)]), note)
    limits = [given for given in (limit, budget and budget.max_tokens) if given is not None]
    window = min(limits, default=None)
    share = int((budget.recap if budget else _RECAP_SHARE) * (window or (note.limit if note else 0))) or None

    done = bool(layout.turns) and _is_restated(layout.turns, consolidators)
    pinned, closing = _pinned(layout, consolidators)
    plan = None if done else _plan(pinned, messages, consolidators, note, scale, share, question, closing)
    if window is None and note is None and plan is None and pinned is layout:
        return Prepared(list(messages), (), False, scale)

    before = scale.fixed + scale.of(messages) if window or note else 0
    room = None
    if window is not None:
        room = Room(window, scale, question, closing, 1 if note else max(1, window // 4), passages_in_system)
    elif note is not None:
        # Memory fitted the prompt, so only what is added here has to find room.
        grown = max(before + note.limit - note.used, scale.request(layout))
        room = Room(grown, scale, question, closing, passages_in_system=False)

    result, changes, wanted = _consolidated(pinned, plan, room, scale)
    if pinned is not layout:
        changes.append(Change("pinned", "constraints", scale.request(pinned) - scale.request(layout)))
    if note is not None and not done:
        _claim(note, window, before, wanted + scale.request(pinned) - scale.request(layout))
    for change in changes:
        if change.action == "cut" and change.part in ("question", "system message", "passages"):
            logger.warning(
                "The request did not fit, so %d tokens were cut from the middle of the %s. Raise the budget, or give "
                "it to the post-processor as well so that it drops whole passages.",
                change.tokens,
                change.part,
            )
    sent = result.messages
    changed = len(sent) != len(messages) or any(new is not old for new, old in zip(sent, messages, strict=True))
    return Prepared(sent, tuple(changes), changed, scale)


def _counter(consolidators: Sequence[Consolidator], budget: Budget | None, note: Note | None) -> TokenCounter:
    if source := budget or note:
        return source.counter
    return consolidators[0].counter if consolidators else counter_for(None)


def _without_examples(layout: Layout, count: int, note: Note | None) -> Layout:
    """Set a template's examples apart: those declared, those named as such, and all before memory's first message."""
    turns = layout.turns
    count = max(0, min(count, len(turns) - 1))
    while count < len(turns) - 1 and (
        turns[count].user.data.get("name") == "example_user"
        or (note and find_note([message for turn in turns[count + 1 :] for message in turn.messages]) is note)
    ):
        count += 1
    return replace(layout, examples=turns[:count], turns=turns[count:])


def _is_restated(turns: Sequence[Turn], consolidators: Sequence[Consolidator]) -> bool:
    current = turns[-1]
    for policy in consolidators:
        words = current.words
        for line in policy.pinned_lines():
            words = words.removesuffix(line)
        if unwrapped(words.strip(), policy.wording):
            return True
    return _mark(turns) in _restated


def _mark(turns: Sequence[Turn]) -> int:
    return hash(tuple(turn.words for turn in turns))


def _remember(turns: Sequence[Turn]) -> None:
    with _lock:
        _restated[_mark(turns)] = None
        _restated.move_to_end(_mark(turns))
        if len(_restated) > _KEPT:
            _restated.popitem(last=False)


def _pinned(layout: Layout, consolidators: Sequence[Consolidator]) -> tuple[Layout, str]:
    """End the current user turn with each consolidator's pinned line, unless it is there. Returns that ending."""
    lines = list(dict.fromkeys(line for policy in consolidators for line in policy.pinned_lines()[:1]))
    if not lines or not layout.turns:
        return layout, ""
    turn, closing = layout.turns[-1], "\n".join(lines)
    missing = [line for line in lines if f"\n{line}\n" not in f"\n{turn.words}\n"]
    if not missing:
        return layout, closing
    closing = "\n".join(missing)
    return layout.with_current(replace(turn, user=turn.user.suffixed(closing))), closing


def _plan(
    layout: Layout,
    messages: Sequence[Message],
    consolidators: Sequence[Consolidator],
    note: Note | None,
    scale: Scale,
    share: int | None,
    question: str | None,
    closing: str,
) -> Plan | None:
    turns = layout.turns
    spoken = [turn.spoken for turn in turns]
    if not any(spoken[:-1]):
        return None
    number = max(sum(spoken), getattr(note, "turn", 0)) - sum(spoken)
    numbers = [number := number + counts for counts in spoken]
    for policy in consolidators:
        due = policy.due(messages, numbers)
        if due[-1] or (policy.strategy == "snowball" and any(due)):
            cap = share or DEFAULT_CAP
            if policy.replaces_turns:  # The room of the turns that go is there for their restatement.
                cap += sum(scale.of(turn.messages) for turn in turns[:-1]) if share else 0
            if policy.max_tokens:
                cap = min(cap, policy.max_tokens) if share else policy.max_tokens
            return policy.plan(turns, turns[-1].question_span(question, closing), due, cap, scale.counter)
    return None


def _consolidated(
    layout: Layout, plan: Plan | None, room: Room | None, scale: Scale
) -> tuple[Layout, list[Change], int]:
    """Carry out the plan with as much as fits. Also returns the growth for which memory should leave room."""
    wanted = None
    lost: list[Change] = []
    while plan is not None and plan.cap > 0:
        turns, action = plan.carry_out()
        if turns == layout.turns:
            break
        result = replace(layout, turns=turns)
        growth = scale.request(result) - scale.request(layout)
        if wanted is None:
            # The next turn restates this one too.
            wanted = min(plan.cap, growth + scale.counter.text(plan.material.statements[-1].text) + 4)
        added = growth
        changes = []
        if len(turns) < len(layout.turns):
            added = scale.of([turns[-1].user]) - scale.of([layout.turns[-1].user])
            changes.append(Change("dropped", "earlier turns and answers", added - growth))
        changes.insert(0, Change(action, "earlier turns", added))
        excess = 0
        if room is not None:
            result, given_up = make_room(result, room)
            changes += given_up
            excess = room.excess(result)
        if excess <= 0:
            if len(result.turns) > 1:
                _remember(result.turns)
            return result, [*changes, *lost], max(0, wanted)
        lost = [Change("cut", "restated turns", excess + sum(change.tokens for change in lost))]
        if plan.attachments:
            plan = replace(plan, attachments=plan.attachments[1:])
        else:
            text = scale.counter.text(turns[-1].words) - scale.counter.text(layout.turns[-1].words)
            plan = replace(plan, cap=min(plan.cap, text) - excess, due=(*[False] * len(plan.due[:-1]), plan.due[-1]))
    result, changes = fit(layout, room) if room else (layout, [])
    return result, [*lost, *changes], max(0, wanted or 0)


def _claim(note: Note, window: int | None, before: int, recap: int) -> None:
    """Ask memory for the room that this stage and the app's own parts took, but never for most of its budget."""
    spare = 0 if window is None else window - note.limit
    most = note.limit - min(note.limit, window or note.limit) // 4
    app = 0 if window is None else max(0, before - note.used)
    for_app = max(0, min(app - spare, most))
    note.claims.claim("app", for_app)
    note.claims.claim("recap", max(0, min(app + recap - spare, most) - for_app))
