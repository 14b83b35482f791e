"""The one order in which a prompt's parts give way. Each step gives up no more than is still needed."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from unlost.errors import BudgetError
from unlost.messages.content import Reasoning
from unlost.prompt.parts import CountedMessage, Section, Turn, total_tokens
from unlost.prompt.prompt import Change, Prompt
from unlost.prompt.trimming import Trimmer, common_cap, question_of
from unlost.search.relevant_cut import plan_relevant_cut
from unlost.tokens import TokenCounter
from unlost.tokens.counter import cached_count
from unlost.tokens.cutting import TAIL_SHARE

logger = logging.getLogger("unlost")

NO_ROOM = "no room"

_LEAST_TEXT = 32  # A cut leaves at least this much: the marker and a few words.
_LEAST_SYSTEM = 128
_LEAST_PASTE = 400
_PASSAGES_FIX = "Give the budget to the post-processor as well, so that it drops whole passages, or raise it."
_FIXES = {"question": "Raise the budget to send it whole.", "passages": _PASSAGES_FIX, "system message": _PASSAGES_FIX}
_NAMES = {"system": "system prompt", "blocks": "working context", "handoff": "handoff state"}


@dataclass(frozen=True, slots=True)
class FitOptions:
    """What the caller knows of the request."""

    largest_result: int
    """A tool result above this gives way before anything else."""
    batch: int = 1
    """Old turns go in multiples of this many tokens, so that the prefix lasts for some turns."""
    passages_in_system: bool = False
    """Otherwise the system message holds instructions alone, and is never cut."""


Step = Callable[[Prompt, FitOptions], Prompt]


def make_room(prompt: Prompt, rules: FitOptions, *, last_exchange: bool = False) -> tuple[Prompt, list[Change]]:
    """Take the steps that come before restated turns give way. The result may still be too large."""
    steps = _ORDER[:_BEFORE_RESTATED]
    return _take((*steps, ("drop oldest turns", _drop_last_exchange)) if last_exchange else steps, prompt, rules)


def keeps_last_exchange(prompt: Prompt, rules: FitOptions) -> bool:
    """Whether the prompt can be made to fit with its last exchange."""
    return _take(_ORDER[: _BEFORE_RESTATED + 1], prompt, rules)[0].excess <= 0


def fit(prompt: Prompt, rules: FitOptions, *, quiet: bool = False) -> tuple[Prompt, list[Change]]:
    """Take steps until the prompt is within its limit; raise BudgetError if it cannot be."""
    prompt, changes = _take(_ORDER, prompt, rules)
    if prompt.limit is not None and prompt.excess > 0:
        raise BudgetError(prompt.limit, _sizes(prompt))
    for part in dict.fromkeys(change.part for change in changes if change.part in _FIXES and not quiet):
        logger.warning("The request did not fit, so the middle of the %s was cut. %s", part, _FIXES[part])
    return prompt, changes


def recounted(prompt: Prompt, counter: TokenCounter) -> Prompt:
    """For a request whose budget counts otherwise than memory does."""

    def item(one: CountedMessage) -> CountedMessage:
        trim = one.trim and one.trim._replace(whole=item(one.whole))
        return one._replace(tokens=one.tokens and cached_count(one.message, counter), trim=trim)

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
        earlier=prompt.earlier and section(prompt.earlier),
        turns=tuple(map(turn, prompt.turns)),
        recalled=prompt.recalled and section(prompt.recalled),
        tail=tuple(map(section, prompt.tail)),
        passages=prompt.passages.recounted(counter),
        placed=tuple(one._replace(item=item(one.item)) for one in prompt.placed),
    )


def _take(steps: Sequence[tuple[str, Step]], prompt: Prompt, rules: FitOptions) -> tuple[Prompt, list[Change]]:
    changes, excess = list[Change](), prompt.excess
    for name, step in steps:
        if excess <= 0:
            break
        smaller = step(prompt, rules) if prompt.turns or step in (_cut_summary, _cut_earlier) else prompt
        if smaller is not prompt and (saved := excess - smaller.excess) > 0:
            action, _, part = name.partition(" ")
            if changes and changes[-1].part == part:
                saved += changes.pop().tokens
            changes.append(Change("cut" if action == "cut" else "dropped", part, saved))
            prompt, excess = smaller, smaller.excess
    return prompt, changes


def _trimmer(prompt: Prompt) -> Trimmer:
    return Trimmer(prompt.counter, prompt.memory.hint if prompt.memory else "")


def _cut_oversized(prompt: Prompt, rules: FitOptions) -> Prompt:
    trimmer = _trimmer(prompt)
    return replace(prompt, turns=tuple(trimmer.results(turn, rules.largest_result) for turn in prompt.turns))


def _cut_pastes(prompt: Prompt, rules: FitOptions) -> Prompt:
    """What the asker sent just before the question belongs to it. If that cannot stay whole, it is cut, not dropped."""
    *earlier, current = prompt.turns
    while earlier and not earlier[-1].rest and earlier[-1].speaker == current.speaker:
        earlier.pop()
    pastes = list(prompt.turns[len(earlier) : -1])
    if not pastes or replace(prompt, turns=(*pastes, current), recalled=None).excess <= 0:
        return prompt
    most = max(common_cap([turn.tokens for turn in pastes], rules.largest_result), _LEAST_PASTE)
    for index, turn in enumerate(pastes):
        if turn.user and turn.tokens > most:
            pastes[index] = replace(turn, user=_trimmer(prompt).to(turn.user, most, question_of(current)))
    return replace(prompt, turns=(*earlier, *pastes, current))


def _cut_recalled(prompt: Prompt, rules: FitOptions) -> Prompt:
    return replace(prompt, recalled=_with_fewer(prompt.recalled, prompt)) if prompt.recalled else prompt


def _cut_summary(prompt: Prompt, rules: FitOptions) -> Prompt:
    return replace(prompt, summary=_with_fewer(prompt.summary, prompt)) if prompt.summary else prompt


def _cut_earlier(prompt: Prompt, rules: FitOptions) -> Prompt:
    return replace(prompt, earlier=_with_fewer(prompt.earlier, prompt)) if prompt.earlier else prompt


def _with_fewer(section: Section, prompt: Prompt) -> Section | None:
    """The section without its weakest quotes, so that the prompt fits."""
    most = section.tokens - prompt.excess
    kept = list(section.passages)
    while kept and (excess := section.tokens - most) > 0:
        while kept and excess > 0:
            excess -= prompt.counter.text(kept.pop().line) + 1
        section = _counted(prompt, section.listing(kept))
    return section if kept else None


def _spare_last_exchange(prompt: Prompt, rules: FitOptions) -> Prompt:
    """The question is more likely to be about the last answer than about what has left, so that gives way first."""
    if len(prompt.turns) < 2 or not (prompt.summary or prompt.earlier):
        return prompt
    smaller, _ = _take((("cut summary", _cut_summary), ("cut earlier words", _cut_earlier)), prompt, rules)
    return smaller if smaller.excess <= 0 else prompt


def _drop_turns(prompt: Prompt, rules: FitOptions, kept: int = 2) -> Prompt:
    turns, count, excess = prompt.turns, 0, math.ceil(prompt.excess / rules.batch) * rules.batch
    while count < len(turns) - kept and excess > 0:
        excess -= turns[count].tokens
        count += 1
    gone = [item for turn in turns[:count] for item in turn.items]
    return replace(prompt, turns=turns[count:]).with_left_out(gone, NO_ROOM) if count else prompt


def _drop_last_exchange(prompt: Prompt, rules: FitOptions) -> Prompt:
    return _drop_turns(prompt, rules, kept=1)


def _drop_examples(prompt: Prompt, rules: FitOptions) -> Prompt:
    while prompt.examples and prompt.excess > 0:
        prompt = replace(prompt, examples=prompt.examples[:-1])
    return prompt


def _cut_earlier_steps(prompt: Prompt, rules: FitOptions) -> Prompt:
    turn = prompt.turns[-1]
    return prompt.with_current(_trimmer(prompt).earlier_steps(turn, turn.tokens - prompt.excess, prompt.limit or 0))


def _drop_steps(prompt: Prompt, rules: FitOptions) -> Prompt:
    """Drop the oldest calls with their results, except the last, and the first if its reasoning opens the turn."""
    turn, excess, kept, gone = prompt.turns[-1], prompt.excess, list[CountedMessage](), list[CountedMessage]()
    for step in (steps := turn.steps):
        opens_turn = step is steps[0] and any(isinstance(part, Reasoning) for part in step[0].message.parts)
        if excess > 0 and step is not steps[-1] and not opens_turn:
            excess -= total_tokens(step)
            gone += step
        else:
            kept += step
    return prompt.with_current(replace(turn, rest=tuple(kept))).with_left_out(gone, NO_ROOM)


def _cut_last_step(prompt: Prompt, rules: FitOptions, share: float = 0) -> Prompt:
    turn = prompt.turns[-1]
    least = int(share * (prompt.limit or 0)) // len(turn.steps[-1]) if turn.rest else 0
    return prompt.with_current(_trimmer(prompt).last_step(turn, turn.tokens - prompt.excess, max(1, least)))


def _cut_replies(prompt: Prompt, rules: FitOptions) -> Prompt:
    """The calls that have to stay are too large by themselves. Without this the turn could not go on at all."""
    trimmer = replace(_trimmer(prompt), cuts_any_reply=True)
    turn = prompt.turns[-1]
    room = turn.tokens - prompt.excess
    return prompt.with_current(trimmer.last_step(trimmer.earlier_steps(turn, room, prompt.limit or 0), room))


def _drop_passages(prompt: Prompt, rules: FitOptions) -> Prompt:
    """Of the passages that memory has placed, the weakest go, whole."""
    passages = prompt.passages
    return replace(prompt, passages=passages.within(passages.tokens - prompt.excess, prompt.counter))


def _cut_passages(prompt: Prompt, rules: FitOptions) -> Prompt:
    """Cut the middle of the text around the question, where the weakest passages stand. The longer side goes first."""
    spans = prompt.turns[-1].spans
    for side in sorted((0, 2), key=lambda side: spans[side][0] - spans[side][1]):
        prompt = _cut_span(prompt, side, _LEAST_TEXT, 0.5)
    return prompt


def _cut_placed(prompt: Prompt, rules: FitOptions) -> Prompt:
    """Cut the middle of the app's other messages, which may hold passages. The longest goes first."""
    for index in sorted(range(len(prompt.placed)), key=lambda index: -prompt.placed[index].item.tokens):
        one = prompt.placed[index]
        is_system = one.item.message.role == "system"
        if prompt.excess > 0 and (rules.passages_in_system or not is_system) and one.item.message.is_plain:
            target = max(_LEAST_SYSTEM if is_system else _LEAST_TEXT, one.item.tokens - prompt.excess)
            shorter = one._replace(item=_trimmer(prompt).to(one.item, target, question_of(prompt.turns[-1])))
            prompt = replace(prompt, placed=(*prompt.placed[:index], shorter, *prompt.placed[index + 1 :]))
    return prompt


def _cut_system(prompt: Prompt, rules: FitOptions) -> Prompt:
    if prompt.system is None or not rules.passages_in_system:
        return prompt
    whole = prompt.system.whole
    text, target = whole.message.text, prompt.counter.text(prompt.system.message.text)
    while (excess := prompt.excess) > 0 and target > _LEAST_SYSTEM:
        target = max(_LEAST_SYSTEM, target - excess)
        cut = plan_relevant_cut(text, question_of(prompt.turns[-1]), target, prompt.counter, tail=0.5)
        prompt = replace(prompt, system=_trimmer(prompt).with_cut(whole, cut))
    return prompt


def _cut_question(prompt: Prompt, rules: FitOptions, least: int = _LEAST_TEXT) -> Prompt:
    turn = prompt.turns[-1]
    if turn.user is None or turn.edits.question:
        return _cut_span(prompt, 1, least, TAIL_SHARE)
    user = _trimmer(prompt).to(turn.user, max(least, turn.user.tokens - prompt.excess), question_of(turn))
    return prompt.with_current(replace(turn, user=user).with_edits(prompt.counter))


def _cut_doomed_question(prompt: Prompt, rules: FitOptions) -> Prompt:
    """A question that cannot stay whole anyway does not get to crowd out all that would give way before it."""
    if _take(_ORDER[_AFTER_DOOMED:-1], prompt, rules)[0].excess <= 0:
        return prompt
    return _cut_question(prompt, rules, max(_LEAST_TEXT, (prompt.limit or 0) // 2))


def _cut_span(prompt: Prompt, index: int, least: int, tail_share: float) -> Prompt:
    turn, counter = prompt.turns[-1], prompt.counter
    text, cuts = turn.user.message.text[slice(*turn.spans[index])] if turn.user else "", list(turn.edits.cuts)
    target = counter.text(earlier.apply(text) if (earlier := cuts[index]) else text)
    while (excess := prompt.excess) > 0 and target > least:
        target = max(least, target - excess)
        cuts[index] = plan_relevant_cut(text, turn.words, target, counter, tail=tail_share)
        prompt = prompt.with_current(turn.with_edits(counter, cuts=tuple(cuts)))
    return prompt


def _counted(prompt: Prompt, section: Section) -> Section:
    return section.counted(prompt.counter.text, prompt.counter.prompt(()))


def _sizes(prompt: Prompt) -> dict[str, int]:
    turn = prompt.turns[-1] if prompt.turns else Turn(None)
    instructions = [prompt.system, *(one.item for one in prompt.placed)]
    sizes = {"system prompt": total_tokens(filter(None, instructions)), "tools": 0}
    for section in prompt.head:
        name = _NAMES.get(section.region, section.region)
        sizes[name] = sizes.get(name, 0) + section.tokens
    sizes.update(prompt.outside, question=turn.tokens - total_tokens(turn.rest))
    sizes["running turn"] = total_tokens(turn.rest)
    sizes["framing"] = prompt.tokens - sum(sizes.values()) + sizes.get("framing", 0)
    return sizes


_ORDER: tuple[tuple[str, Step], ...] = (
    ("cut oversized tool results", _cut_oversized),
    ("cut pasted text", _cut_pastes),
    ("cut recalled messages", _cut_recalled),
    ("drop oldest turns", _drop_turns),
    # Restated turns give way here: the question may refer to the last answer, which they do not hold.
    ("cut earlier words", _spare_last_exchange),
    ("drop oldest turns", _drop_last_exchange),
    ("drop examples", _drop_examples),
    ("cut tool results", _cut_earlier_steps),
    ("drop oldest tool calls", _drop_steps),
    ("cut tool results", lambda prompt, rules: _cut_last_step(prompt, rules, share=1 / 3)),
    ("drop memory notice", lambda prompt, rules: replace(prompt, tail=())),
    ("cut question", _cut_doomed_question),
    ("cut summary", _cut_summary),
    ("cut earlier words", _cut_earlier),
    ("drop weakest passages", _drop_passages),
    ("cut tool results", _cut_last_step),
    ("cut tool calls", _cut_replies),
    ("cut passages", _cut_placed),
    ("cut passages", _cut_passages),
    ("cut system message", _cut_system),
    ("cut question", _cut_question),
)
_BEFORE_RESTATED = [step for _, step in _ORDER].index(_spare_last_exchange)
_AFTER_DOOMED = 1 + [step for _, step in _ORDER].index(_cut_doomed_question)
