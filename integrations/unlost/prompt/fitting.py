"""Makes a prompt fit its limit.

`_STEPS`, at the end of this file, is the order in which the parts of a prompt give way. `fit` takes those steps one by
one, and stops as soon as the prompt fits. Each step gives up no more than is still needed.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from unlost.errors import BudgetError
from unlost.messages.content import Reasoning
from unlost.prompt.parts import AFTER, BEFORE, QUESTION, CountedMessage, Section, Turn, total_tokens
from unlost.prompt.prompt import Change, Prompt
from unlost.prompt.trimming import Trimmer, common_cap, question_of
from unlost.search.relevant_cut import plan_relevant_cut
from unlost.support.values import value_class
from unlost.tokens.cutting import TAIL_SHARE

logger = logging.getLogger("unlost")

NO_ROOM = "no room"
"""The reason that is recorded for a message that fitting has dropped."""

# No cut leaves fewer tokens than these.
_MIN_TEXT_TOKENS = 32  # This holds the marker and a few words.
_MIN_SYSTEM_TOKENS = 128
_MIN_PASTE_TOKENS = 400

_EVEN_SHARE = 0.5  # The best passages stand at both ends of a text, so a cut keeps as much of each end.

_PASSAGES_ADVICE = "Give the budget to the post-processor as well, so that it drops whole passages, or raise it."
_ADVICE = {
    "question": "Raise the budget to send it whole.",
    "passages": _PASSAGES_ADVICE,
    "system message": _PASSAGES_ADVICE,
}
"""The parts whose cut is logged as a warning, and what the warning advises."""

_NAMES_IN_ERRORS = {"system": "system prompt", "blocks": "working context", "handoff": "handoff state"}


@value_class(slots=True)
class FitOptions:
    """What the caller knows of how this prompt may be shortened."""

    largest_result: int
    """A tool result with more tokens than this is cut before anything else gives way."""
    batch: int = 1
    """Old turns are dropped in multiples of this many tokens, so that the prompt's start lasts for some turns."""
    passages_in_system: bool = False
    """Whether the system message may hold passages. If not, it holds only instructions, and is never cut."""


class _Step(NamedTuple):
    """One way to make a prompt smaller. `action` and `part` describe it in the Change that is reported."""

    action: Literal["cut", "dropped"]
    part: str
    shrink: Callable[[Prompt, FitOptions], Prompt]
    needs_turns: bool = True


def fit(prompt: Prompt, options: FitOptions, *, quiet: bool = False) -> tuple[Prompt, list[Change]]:
    """Returns the prompt within its limit, and what was given up.

    Args:
        quiet: Whether to log no warning when the question, the passages or the system message are cut.

    Raises:
        BudgetError: The prompt is still too large after the last step.
    """
    prompt, changes = _take_steps(_STEPS, prompt, options)
    if prompt.limit is not None and prompt.excess > 0:
        raise BudgetError(prompt.limit, _sizes_for_error(prompt))
    if not quiet:
        for part in dict.fromkeys(change.part for change in changes if change.part in _ADVICE):
            logger.warning("The request did not fit, so the middle of the %s was cut. %s", part, _ADVICE[part])
    return prompt, changes


def make_room(prompt: Prompt, options: FitOptions, *, last_exchange: bool = False) -> tuple[Prompt, list[Change]]:
    """Gives up only what matters less than restated text. The result may still be too large.

    Args:
        last_exchange: Whether the previous question and its answer may be dropped too.
    """
    steps = (*_FIRST_STEPS, _DROP_LAST_EXCHANGE) if last_exchange else _FIRST_STEPS
    return _take_steps(steps, prompt, options)


def keeps_last_exchange(prompt: Prompt, options: FitOptions) -> bool:
    """Says whether the prompt can be made to fit without dropping the previous question and its answer."""
    smaller, _ = _take_steps((*_FIRST_STEPS, _SPARE_LAST_EXCHANGE), prompt, options)
    return smaller.excess <= 0


def _take_steps(steps: Sequence[_Step], prompt: Prompt, options: FitOptions) -> tuple[Prompt, list[Change]]:
    changes: list[Change] = []
    for step in steps:
        if prompt.excess <= 0:
            break
        if step.needs_turns and not prompt.turns:
            continue
        smaller = step.shrink(prompt, options)
        saved = prompt.excess - smaller.excess
        if saved <= 0:
            continue
        if changes and changes[-1].part == step.part:  # Two steps in a row on one part are reported as one.
            saved += changes.pop().tokens
        changes.append(Change(step.action, step.part, saved))
        prompt = smaller
    return prompt, changes


def _sizes_for_error(prompt: Prompt) -> dict[str, int]:
    """Returns the size of each part that is left, under the name that BudgetError shows."""
    instructions = [placed.item for placed in prompt.placed]
    if prompt.system:
        instructions.append(prompt.system)
    sizes = {"system prompt": total_tokens(instructions), "tools": 0}
    for section in prompt.head:
        name = _NAMES_IN_ERRORS.get(section.region, section.region)
        sizes[name] = sizes.get(name, 0) + section.tokens
    sizes.update(prompt.outside)

    turn = prompt.turns[-1] if prompt.turns else Turn(None)
    sizes["question"] = turn.tokens - total_tokens(turn.rest)
    sizes["running turn"] = total_tokens(turn.rest)
    unnamed = prompt.tokens - sum(sizes.values())
    sizes["framing"] = sizes.get("framing", 0) + unnamed
    return sizes


def _trimmer(prompt: Prompt) -> Trimmer:
    return Trimmer(prompt.counter, prompt.memory.hint if prompt.memory else "")


# Steps that shorten the history


def _cut_oversized_results(prompt: Prompt, options: FitOptions) -> Prompt:
    trimmer = _trimmer(prompt)
    return replace(prompt, turns=tuple(trimmer.cut_results(turn, options.largest_result) for turn in prompt.turns))


def _cut_pastes(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts the unanswered messages that the same speaker sent just before the question, if they cannot stay whole.

    They belong to the question, so they must not be dropped like old turns.
    """
    *earlier, current = prompt.turns
    while earlier and not earlier[-1].rest and earlier[-1].speaker == current.speaker:
        earlier.pop()
    pastes = list(prompt.turns[len(earlier) : -1])
    if not pastes:
        return prompt
    without_history = replace(prompt, turns=(*pastes, current), recalled=None)
    if without_history.excess <= 0:
        return prompt

    cap = max(common_cap([turn.tokens for turn in pastes], options.largest_result), _MIN_PASTE_TOKENS)
    for index, turn in enumerate(pastes):
        if turn.user and turn.tokens > cap:
            pastes[index] = replace(turn, user=_trimmer(prompt).cut_message(turn.user, cap, question_of(current)))
    return replace(prompt, turns=(*earlier, *pastes, current))


def _drop_old_turns(prompt: Prompt, options: FitOptions) -> Prompt:
    return _drop_turns(prompt, options, keep=2)  # The last exchange and the current turn stay.


def _drop_last_exchange(prompt: Prompt, options: FitOptions) -> Prompt:
    return _drop_turns(prompt, options, keep=1)


def _drop_turns(prompt: Prompt, options: FitOptions, keep: int) -> Prompt:
    """Drops the oldest turns, but never the last `keep`."""
    turns = prompt.turns
    to_free = math.ceil(prompt.excess / options.batch) * options.batch
    count = 0
    while count < len(turns) - keep and to_free > 0:
        to_free -= turns[count].tokens
        count += 1
    if not count:
        return prompt
    dropped = [item for turn in turns[:count] for item in turn.items]
    return replace(prompt, turns=turns[count:]).with_left_out(dropped, NO_ROOM)


def _drop_examples(prompt: Prompt, options: FitOptions) -> Prompt:
    while prompt.examples and prompt.excess > 0:
        prompt = replace(prompt, examples=prompt.examples[:-1])
    return prompt


# Steps that shorten what memory has added


def _cut_recalled(prompt: Prompt, options: FitOptions) -> Prompt:
    if prompt.recalled is None:
        return prompt
    return replace(prompt, recalled=_without_weakest_quotes(prompt.recalled, prompt))


def _cut_summary(prompt: Prompt, options: FitOptions) -> Prompt:
    if prompt.summary is None:
        return prompt
    return replace(prompt, summary=_without_weakest_quotes(prompt.summary, prompt))


def _cut_earlier_words(prompt: Prompt, options: FitOptions) -> Prompt:
    if prompt.earlier is None:
        return prompt
    return replace(prompt, earlier=_without_weakest_quotes(prompt.earlier, prompt))


def _without_weakest_quotes(section: Section, prompt: Prompt) -> Section | None:
    """Returns the section with so few quotes that the prompt fits, or None if no quote can stay."""
    counter = prompt.counter
    max_tokens = section.tokens - prompt.excess
    kept = list(section.passages)
    while kept and section.tokens > max_tokens:
        # Counting single lines is quicker, but only an estimate, so the section is then counted as a whole.
        excess = section.tokens - max_tokens
        while kept and excess > 0:
            excess -= counter.text(kept.pop().line) + 1
        section = section.listing(kept).counted(counter.text, counter.prompt(()))
    return section if kept else None


def _spare_last_exchange(prompt: Prompt, options: FitOptions) -> Prompt:
    """Shortens the summary and the earlier words, but only if the prompt then fits with its last exchange.

    The question is more likely to be about the last answer than about older turns.
    """
    if len(prompt.turns) < 2 or not (prompt.summary or prompt.earlier):
        return prompt
    smaller, _ = _take_steps((_CUT_SUMMARY, _CUT_EARLIER_WORDS), prompt, options)
    return smaller if smaller.excess <= 0 else prompt


def _drop_notices(prompt: Prompt, options: FitOptions) -> Prompt:
    return replace(prompt, tail=())


def _drop_weakest_passages(prompt: Prompt, options: FitOptions) -> Prompt:
    """Drops whole passages from those that memory has placed."""
    passages = prompt.passages
    return replace(prompt, passages=passages.within(passages.tokens - prompt.excess, prompt.counter))


# Steps that shorten an agent's tool loop in the current turn


def _cut_earlier_steps(prompt: Prompt, options: FitOptions) -> Prompt:
    turn = prompt.turns[-1]
    room = turn.tokens - prompt.excess
    return prompt.with_current(_trimmer(prompt).cut_earlier_steps(turn, room, prompt.limit or 0))


def _drop_earlier_steps(prompt: Prompt, options: FitOptions) -> Prompt:
    """Drops the oldest calls with their results. The last one stays, and so does a first one that holds reasoning."""
    turn = prompt.turns[-1]
    steps = turn.steps
    excess = prompt.excess
    kept: list[CountedMessage] = []
    dropped: list[CountedMessage] = []
    for step in steps:
        opens_with_reasoning = step is steps[0] and any(isinstance(part, Reasoning) for part in step[0].message.parts)
        if excess > 0 and step is not steps[-1] and not opens_with_reasoning:
            excess -= total_tokens(step)
            dropped += step
        else:
            kept += step
    return prompt.with_current(replace(turn, rest=tuple(kept))).with_left_out(dropped, NO_ROOM)


def _cut_last_step_to_a_third(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts the last step, but leaves it a third of the limit."""
    turn = prompt.turns[-1]
    if not turn.rest:
        return prompt
    per_message = (prompt.limit or 0) // 3 // len(turn.steps[-1])
    room = turn.tokens - prompt.excess
    return prompt.with_current(_trimmer(prompt).cut_last_step(turn, room, max(1, per_message)))


def _cut_last_step(prompt: Prompt, options: FitOptions) -> Prompt:
    turn = prompt.turns[-1]
    return prompt.with_current(_trimmer(prompt).cut_last_step(turn, turn.tokens - prompt.excess))


def _cut_calls(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts even the replies that hold a provider's own blocks, because the turn could not go on otherwise."""
    trimmer = replace(_trimmer(prompt), cuts_any_reply=True)
    turn = prompt.turns[-1]
    room = turn.tokens - prompt.excess
    turn = trimmer.cut_earlier_steps(turn, room, prompt.limit or 0)
    return prompt.with_current(trimmer.cut_last_step(turn, room))


# Steps that cut the app's own text and the question


def _cut_placed_messages(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts the middle of the app's messages that belong to no turn, which may hold passages. The longest goes first."""
    placed = list(prompt.placed)
    longest_first = sorted(range(len(placed)), key=lambda index: -placed[index].item.tokens)
    for index in longest_first:
        item = placed[index].item
        is_system = item.message.role == "system"
        may_cut = item.message.is_plain and (options.passages_in_system or not is_system)
        if prompt.excess <= 0 or not may_cut:
            continue
        min_tokens = _MIN_SYSTEM_TOKENS if is_system else _MIN_TEXT_TOKENS
        target = max(min_tokens, item.tokens - prompt.excess)
        shorter = _trimmer(prompt).cut_message(item, target, question_of(prompt.turns[-1]))
        placed[index] = placed[index]._replace(item=shorter)
        prompt = replace(prompt, placed=tuple(placed))
    return prompt


def _cut_around_question(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts the middle of the app's text on each side of the question. The longer side goes first."""
    lengths = [end - start for start, end in prompt.turns[-1].spans]
    sides = (AFTER, BEFORE) if lengths[AFTER] > lengths[BEFORE] else (BEFORE, AFTER)
    for side in sides:
        prompt = _cut_span(prompt, side, _MIN_TEXT_TOKENS, _EVEN_SHARE)
    return prompt


def _cut_system(prompt: Prompt, options: FitOptions) -> Prompt:
    if prompt.system is None or not options.passages_in_system:
        return prompt
    whole = prompt.system.whole
    question = question_of(prompt.turns[-1])
    target = prompt.counter.text(prompt.system.message.text)
    while prompt.excess > 0 and target > _MIN_SYSTEM_TOKENS:
        target = max(_MIN_SYSTEM_TOKENS, target - prompt.excess)
        cut = plan_relevant_cut(whole.message.text, question, target, prompt.counter, tail=_EVEN_SHARE)
        prompt = replace(prompt, system=_trimmer(prompt).with_cut(whole, cut))
    return prompt


def _cut_hopeless_question(prompt: Prompt, options: FitOptions) -> Prompt:
    """Cuts a question, to no less than half the limit, if it could not stay whole even after all the later steps.

    Such a question would otherwise push out everything else, and then be cut all the same.
    """
    smallest, _ = _take_steps(_LAST_STEPS, prompt, options)
    if smallest.excess <= 0:
        return prompt
    return _cut_question(prompt, options, min_tokens=max(_MIN_TEXT_TOKENS, (prompt.limit or 0) // 2))


def _cut_question(prompt: Prompt, options: FitOptions, min_tokens: int = _MIN_TEXT_TOKENS) -> Prompt:
    turn = prompt.turns[-1]
    if turn.user is None or turn.edits.question:  # The question is only a part of its message.
        return _cut_span(prompt, QUESTION, min_tokens, TAIL_SHARE)
    target = max(min_tokens, turn.user.tokens - prompt.excess)
    user = _trimmer(prompt).cut_message(turn.user, target, question_of(turn))
    return prompt.with_current(replace(turn, user=user).with_edits(prompt.counter))


def _cut_span(prompt: Prompt, span: int, min_tokens: int, tail_share: float) -> Prompt:
    """Cuts one span of the current user message. `span` is BEFORE, QUESTION or AFTER."""
    turn = prompt.turns[-1]
    counter = prompt.counter
    start, end = turn.spans[span]
    text = turn.user.message.text[start:end] if turn.user else ""
    cuts = list(turn.edits.cuts)
    earlier_cut = cuts[span]
    target = counter.text(earlier_cut.apply(text) if earlier_cut else text)
    while prompt.excess > 0 and target > min_tokens:
        target = max(min_tokens, target - prompt.excess)
        cuts[span] = plan_relevant_cut(text, turn.words, target, counter, tail=tail_share)
        prompt = prompt.with_current(turn.with_edits(counter, cuts=tuple(cuts)))
    return prompt


# The order

_SPARE_LAST_EXCHANGE = _Step("cut", "earlier words", _spare_last_exchange)
_DROP_LAST_EXCHANGE = _Step("dropped", "oldest turns", _drop_last_exchange)
_CUT_SUMMARY = _Step("cut", "summary", _cut_summary, needs_turns=False)
_CUT_EARLIER_WORDS = _Step("cut", "earlier words", _cut_earlier_words, needs_turns=False)

_FIRST_STEPS = (
    _Step("cut", "oversized tool results", _cut_oversized_results),
    _Step("cut", "pasted text", _cut_pastes),
    _Step("cut", "recalled messages", _cut_recalled),
    _Step("dropped", "oldest turns", _drop_old_turns),
)
# Restated text gives way at this point: the question may refer to the last answer, which a restatement does not hold.
_MIDDLE_STEPS = (
    _SPARE_LAST_EXCHANGE,
    _DROP_LAST_EXCHANGE,
    _Step("dropped", "examples", _drop_examples),
    _Step("cut", "tool results", _cut_earlier_steps),
    _Step("dropped", "oldest tool calls", _drop_earlier_steps),
    _Step("cut", "tool results", _cut_last_step_to_a_third),
    _Step("dropped", "memory notice", _drop_notices),
    _Step("cut", "question", _cut_hopeless_question),
)
_LAST_STEPS = (
    _CUT_SUMMARY,
    _CUT_EARLIER_WORDS,
    _Step("dropped", "weakest passages", _drop_weakest_passages),
    _Step("cut", "tool results", _cut_last_step),
    _Step("cut", "tool calls", _cut_calls),
    _Step("cut", "passages", _cut_placed_messages),
    _Step("cut", "passages", _cut_around_question),
    _Step("cut", "system message", _cut_system),
)
_STEPS = (*_FIRST_STEPS, *_MIDDLE_STEPS, *_LAST_STEPS, _Step("cut", "question", _cut_question))
