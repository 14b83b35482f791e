"""Consolidates a prompt: it pins the constraints, and applies the first policy that is due, as far as there is room."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from unlost.consolidation.planning import Plan, make_plan
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.rewriting import Replies
from unlost.prompt.fitting import FitOptions, keeps_last_exchange, make_room
from unlost.prompt.parts import Turn, total_tokens
from unlost.prompt.prompt import Change, Prompt
from unlost.tokens.budget import Budget

DEFAULT_CAP = 4000
"""The most tokens that restated text takes in a request with no limit."""

_DEFAULT_SHARE: float = Budget.model_fields["recap"].default


class ConsolidationOptions(NamedTuple):
    """What the consolidation of one request goes by."""

    policies: Sequence[Consolidator]
    fit_options: FitOptions
    budget: Budget | None
    limit: int | None
    """The limit of which restated text takes its share."""
    rewrites: Replies
    """What a rewriter has replied in earlier builds of this request."""
    only_pins: bool = False
    """Whether to restate nothing, because an earlier plugin has done so."""


def consolidate_prompt(prompt: Prompt, options: ConsolidationOptions) -> tuple[Prompt, list[Change], bool]:
    """Returns the new prompt, what was done to it, and whether a policy was due. The prompt may still be too large."""
    user = prompt.turns[-1].user if prompt.turns else None
    if not options.policies or user is None:
        return prompt, [], False
    if not user.tokens:  # With no limit nothing was counted, but the changes to this turn are reported in tokens.
        counted = user._replace(tokens=prompt.counter.message(user.message))
        prompt = prompt.with_current(replace(prompt.turns[-1], user=counted))

    prompt, pinned = _pin_constraints(prompt, options.policies)
    has_answered_turn = any(turn.user and turn.rest for turn in prompt.turns[:-1])
    if not has_answered_turn or options.only_pins:
        return prompt, pinned, False

    for policy in options.policies:
        if due := policy.due(prompt):
            plan = make_plan(policy, prompt, due, _cap(policy, prompt, options), options.rewrites)
            prompt, changes = _carry_out(plan, prompt, options.fit_options)
            return prompt, [*changes, *pinned], True
    return prompt, pinned, False


def _pin_constraints(prompt: Prompt, policies: Sequence[Consolidator]) -> tuple[Prompt, list[Change]]:
    """Ends the current user message with each policy's pinned line, unless it has that line already."""
    turn = prompt.turns[-1]
    text = turn.items[0].message.text
    lines = dict.fromkeys(line for policy in policies for line in policy.pinned_lines()[:1])
    missing = [line for line in lines if f"\n{line}\n" not in f"\n{text}\n"]
    if not missing:
        return prompt, []
    closing = "\n".join(filter(None, [turn.edits.closing, *missing]))
    pinned = turn.with_edits(prompt.counter, closing=closing)
    return prompt.with_current(pinned), [Change("pinned", "constraints", pinned.tokens - turn.tokens)]


def _cap(policy: Consolidator, prompt: Prompt, options: ConsolidationOptions) -> int:
    """Returns the most tokens that the restated text may take."""
    limit, budget = options.limit, options.budget
    if limit is None and policy.max_tokens:
        return policy.max_tokens

    share = budget.recap if budget else _DEFAULT_SHARE
    cap = DEFAULT_CAP if limit is None else int(share * limit)
    if policy.replaces_turns:  # The room of the turns that go is free for their restatement.
        cap += total_tokens(prompt.turns[:-1])
    if policy.max_tokens:  # It can lower a budget's share, but not raise it.
        cap = min(cap, policy.max_tokens) if budget else policy.max_tokens
    if limit is not None:
        cap = min(cap, limit * 3 // 4)
    return cap


def _carry_out(plan: Plan, prompt: Prompt, fit_options: FitOptions) -> tuple[Prompt, list[Change]]:
    """Carries out the plan, and makes it smaller until the result fits. If none does, the prompt stays as it is."""
    if plan.strategy == "auto" and not plan.pieces:
        return prompt, []
    # If the last exchange has to go in any case, the restated text is all that will be left of it.
    may_drop_last_exchange = plan.strategy in ("restart", "rewrite") or not keeps_last_exchange(prompt, fit_options)
    # Auto only guesses that the request is in pieces, which is no reason to take anything from a whole history.
    may_make_room = not (plan.strategy == "auto" and prompt.excess <= 0 and _is_whole(prompt))

    cut_tokens = 0
    while plan.cap > 0:
        turns, action = plan.carry_out()
        if turns == prompt.turns:
            break
        result, changes = _with_turns(prompt, turns, action)
        restated_tokens = changes[0].tokens
        if may_make_room:
            result, removals = make_room(result, fit_options, last_exchange=may_drop_last_exchange)
            changes += removals
        if result.excess <= 0:
            return result, [*changes, *_report_cut(cut_tokens)]
        cut_tokens += min(result.excess, restated_tokens)
        plan = plan.smaller(turns[-1], result.excess)
    return prompt, _report_cut(cut_tokens)


def _with_turns(
    prompt: Prompt, turns: tuple[Turn, ...], action: Literal["restated", "rewritten"]
) -> tuple[Prompt, list[Change]]:
    """Returns the prompt with a strategy's turns, and the changes. The first change is the restated text."""
    result = replace(prompt, turns=turns)
    growth = total_tokens(turns) - total_tokens(prompt.turns)
    if len(turns) >= len(prompt.turns):
        return result, [Change(action, "earlier turns", growth)]

    added = turns[-1].tokens - prompt.turns[-1].tokens
    replaced = [item for turn in prompt.turns[len(turns) - 1 : -1] for item in turn.items]
    changes = [Change(action, "earlier turns", added), Change("dropped", "replaced turns", added - growth)]
    return result.with_left_out(replaced, "replaced by the restated request"), changes


def _is_whole(prompt: Prompt) -> bool:
    """Says whether no turn has left the prompt, and no reply or result in it was cut."""
    if prompt.summary or prompt.earlier:
        return False
    return not any(item.trim for turn in prompt.turns for item in turn.rest)


def _report_cut(tokens: int) -> list[Change]:
    return [Change("cut", "restated turns", tokens)] if tokens > 0 else []
