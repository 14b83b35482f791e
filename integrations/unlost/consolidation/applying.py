"""Applies the first policy that fires to a prompt, as far as there is room, and pins constraints."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from unlost.consolidation.policy import Consolidator, Plan
from unlost.consolidation.rewriting import Replies
from unlost.prompt.fitting import FitOptions, keeps_last_exchange, make_room
from unlost.prompt.parts import total_tokens
from unlost.prompt.prompt import Change, Prompt
from unlost.tokens.budget import Budget

DEFAULT_CAP = 4000
_RECAP_SHARE: float = Budget.model_fields["recap"].default


class ConsolidationOptions(NamedTuple):
    """What one request's consolidation goes by."""

    policies: Sequence[Consolidator]
    fit_options: FitOptions
    budget: Budget | None
    limit: int | None
    """The limit that restated text takes its share of."""
    rewrites: Replies
    """What a rewriter has said in earlier builds of this request."""
    only_pins: bool = False


def consolidate_prompt(prompt: Prompt, settings: ConsolidationOptions) -> tuple[Prompt, list[Change], bool]:
    """The prompt, which may still be too large, what was done to it, and whether a policy fired."""
    if not settings.policies or not prompt.turns or (user := prompt.turns[-1].user) is None:
        return prompt, [], False
    if not user.tokens:  # With no limit nothing was counted, and the changes to this turn are still reported.
        counted = user._replace(tokens=prompt.counter.message(user.message))
        prompt = prompt.with_current(replace(prompt.turns[-1], user=counted))
    prompt, pinned = _pinned(prompt, settings.policies)
    is_first = not any(turn.user and turn.rest for turn in prompt.turns[:-1])  # No question has had an answer.
    if is_first or settings.only_pins:
        return prompt, pinned, False
    for policy in settings.policies:
        if due := policy.due(prompt):
            plan = policy.plan(prompt, due, _cap(policy, prompt, settings.limit, settings.budget), settings.rewrites)
            prompt, changes = _carried_out(prompt, plan, settings.fit_options)
            return prompt, [*changes, *pinned], True
    return prompt, pinned, False


def _pinned(prompt: Prompt, policies: Sequence[Consolidator]) -> tuple[Prompt, list[Change]]:
    """End the current user turn with each policy's pinned line, unless it is there."""
    turn = prompt.turns[-1]
    lines = dict.fromkeys(line for policy in policies for line in policy.pinned_lines()[:1])
    if not (missing := [line for line in lines if f"\n{line}\n" not in f"\n{turn.items[0].message.text}\n"]):
        return prompt, []
    pinned = turn.with_edits(prompt.counter, closing="\n".join(filter(None, [turn.edits.closing, *missing])))
    return prompt.with_current(pinned), [Change("pinned", "constraints", pinned.tokens - turn.tokens)]


def _cap(policy: Consolidator, prompt: Prompt, whole: int | None, budget: Budget | None) -> int:
    """The most that restated text may take in a request of `whole` tokens."""
    if whole is None and policy.max_tokens:
        return policy.max_tokens
    cap = DEFAULT_CAP if whole is None else int((budget.recap if budget else _RECAP_SHARE) * whole)
    if policy.replaces_turns:  # The room of the turns that go is there for their restatement.
        cap += total_tokens(prompt.turns[:-1])
    if policy.max_tokens:
        cap = min(cap, policy.max_tokens) if budget else policy.max_tokens
    return cap if whole is None else min(cap, whole * 3 // 4)


def _carried_out(prompt: Prompt, plan: Plan, rules: FitOptions) -> tuple[Prompt, list[Change]]:
    """Carry out as much of the plan as fits."""
    if plan.strategy == "auto" and not plan.pieces:
        return prompt, []
    shrunk = 0
    # If the last exchange has to go in any case, restated turns are all that is left of it.
    doomed = not keeps_last_exchange(prompt, rules)
    # A guess that the request is in pieces is no reason to take anything from a history that is whole.
    spares = plan.strategy == "auto" and prompt.excess <= 0 and _is_whole(prompt)
    while plan.cap > 0:
        turns, action = plan.carry_out()
        if turns == prompt.turns:
            break
        result, growth = replace(prompt, turns=turns), total_tokens(turns) - total_tokens(prompt.turns)
        changes = [Change(action, "earlier turns", growth)]
        if len(turns) < len(prompt.turns):
            added = turns[-1].tokens - prompt.turns[-1].tokens
            changes = [Change(action, "earlier turns", added), Change("dropped", "replaced turns", added - growth)]
            replaced = (item for turn in prompt.turns[len(turns) - 1 : -1] for item in turn.items)
            result = result.with_left_out(replaced, "replaced by the restated request")
        last_exchange = doomed or plan.strategy in ("restart", "rewrite")
        result, given_up = (result, []) if spares else make_room(result, rules, last_exchange=last_exchange)
        if (excess := result.excess) <= 0:
            return result, [*changes, *given_up, *_shrunk(shrunk)]
        shrunk += min(excess, changes[0].tokens)
        plan = plan.smaller(turns[-1], excess)
    return prompt, _shrunk(shrunk)


def _is_whole(prompt: Prompt) -> bool:
    has_left = prompt.summary or prompt.earlier
    return not has_left and not any(item.trim for turn in prompt.turns for item in turn.rest)


def _shrunk(tokens: int) -> list[Change]:
    return [Change("cut", "restated turns", tokens)] if tokens > 0 else []
