"""`Plan`: what a policy will restate in one prompt.

Making a plan reads the turns, and may call the rewriter. Carrying it out does neither, so that can be repeated with
less room until the result fits.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from unlost.consolidation import auto, strategies
from unlost.consolidation.policy import Consolidator
from unlost.consolidation.rewriting import Replies, RewriterClient, numbered
from unlost.consolidation.statements import (
    Statement,
    as_list,
    exchanges_in,
    is_restated,
    phrases_of,
    replaceable,
    statements_of,
    with_answers,
)
from unlost.consolidation.strategies import StrategyInput
from unlost.consolidation.wording import Strategy, Wording, fill, phrases_in
from unlost.prompt.parts import Turn
from unlost.prompt.prompt import Prompt
from unlost.tasks.exchanges import Exchange
from unlost.tasks.tracking import Related, Tasks
from unlost.tasks.turn_features import TurnFeatures
from unlost.tokens import TokenCounter

logger = logging.getLogger("unlost")

_ITEM_TOKENS = 4  # About what the bullet and the line break of one list item take.


@dataclass(frozen=True, slots=True)
class Plan:
    strategy: Strategy
    given: StrategyInput
    due: tuple[bool, ...]
    """For each turn, whether it is to restate the turns before it. Only snowball looks at more than the last."""
    cap: int
    """The most tokens that the restated text may take."""
    attachments: tuple[Any, ...] = ()
    """Under restart and rewrite, the attachments of the turns that are replaced."""
    merged_request: str | None = None
    """Under rewrite, the rewriter's reply, if it can be used."""
    pieces: tuple[auto.Piece, ...] = ()
    """Under auto, the pieces of the task."""

    def carry_out(self) -> tuple[tuple[Turn, ...], Literal["restated", "rewritten"]]:
        """Returns the prompt's new turns, and the word for what was done."""
        given = self.given
        if self.strategy == "auto":
            current = auto.restated(given.turns[-1], self.pieces, given.wording, self.cap, given.counter)
            return (*given.turns[:-1], current), "restated"
        if self.strategy == "recap":
            return strategies.recap(given, self.cap), "restated"
        if self.strategy == "snowball":
            return strategies.snowball(given, self.cap, self.due), "restated"
        if self.merged_request:
            turns = strategies.rewrite(given, self.cap, self.attachments, self.merged_request)
            if turns:
                return turns, "rewritten"
        return strategies.restart(given, self.cap, self.attachments), "restated"  # Rewrite falls back to it too.

    def smaller(self, current: Turn, excess: int) -> "Plan":
        """Returns the plan to try next, after this one made the turn `current` and was `excess` tokens too large."""
        if self.attachments:
            return replace(self, attachments=self.attachments[1:])
        used = self.given.counter.text(current.edits.before + current.edits.after)
        cap = min(self.cap, used)
        if self.strategy == "snowball" and any(self.due[:-1]):  # The finished turns lose their restatements first.
            finished = (False,) * (len(self.due) - 1)
            return replace(self, cap=cap, due=(*finished, self.due[-1]))
        return replace(self, cap=cap - excess)


def make_plan(policy: Consolidator, prompt: Prompt, due: Sequence[bool], cap: int, rewrites: Replies) -> Plan:
    """Returns the plan of a policy that is due.

    Args:
        due: What `policy.due` returned.
        cap: The most tokens that the restated text may take.
        rewrites: What the rewriter has replied in earlier builds of this request. New replies are added to it.
    """
    rewriter = policy.rewriter_for(prompt, rewrites)
    if policy.strategy == "auto":
        given = StrategyInput(prompt.turns, statements=(), tasks=(), wording=policy.wording, counter=prompt.counter)
        return Plan("auto", given, due=(), cap=cap, pieces=tuple(_pieces(policy, prompt, rewriter)))

    exchanges = exchanges_in(prompt.turns, policy.pinned_lines(), prompt.left_out)
    if is_restated(exchanges):
        cap = 0
    statements = statements_of(exchanges)
    tasks = Tasks(map(TurnFeatures, exchanges), _related_in(prompt))
    task_turns = [tasks.turns(index) for index in range(len(exchanges))]
    if policy.is_picked_by_app:  # An app that picks the turn to consolidate has judged that it belongs to the task.
        task_turns[-1] = tasks.turns_if_it_goes_on(tasks.last)

    merged_request = None
    if policy.replaces_turns:
        task_turns[-1] = replaceable(task_turns[-1], tasks.readings)
        first_replaced = task_turns[-1][0]
        replaced = statements[first_replaced:]
        if rewriter and any(statement.text for statement in replaced[:-1]):
            merged_request = _merged_request(rewriter, replaced, policy.wording, cap, prompt.counter)
        statements = with_answers(statements, tasks.readings, first_replaced)

    given = StrategyInput(prompt.turns, tuple(statements), tuple(task_turns), policy.wording, prompt.counter)
    if merged_request and not strategies.rewrite(given, cap, (), merged_request):
        logger.warning("The rewritten request exceeds the cap of %d tokens, so this turn uses restart.", cap)
        merged_request = None
    attachments = tuple(given.attachments) if policy.replaces_turns else ()
    return Plan(policy.strategy, given, tuple(due), cap, attachments, merged_request)


def _pieces(policy: Consolidator, prompt: Prompt, rewriter: RewriterClient | None) -> list[auto.Piece]:
    """Returns what auto restates: the rewriter's choice if there is one, or else the choice of the rules."""
    turns = prompt.turns[-auto.LOOK_BACK :]
    (current,) = exchanges_in(turns[-1:], (), ())
    if rewriter is None and not auto.may_add(_features_of(turns[-1], current)):
        return []
    exchanges = exchanges_in(turns, policy.pinned_lines(), prompt.left_out)
    candidates = auto.candidates(exchanges) if rewriter else []
    if rewriter and len(candidates) > 1:
        question = fill(phrases_in(policy.wording, "en").auto_prompt, messages=numbered(candidates))
        picked = rewriter.pick(question, candidates)
        if picked is not None:
            return picked
    return auto.pieces_by_rules(list(map(_features_of, turns, exchanges)), _related_in(prompt))


def _features_of(turn: Turn, exchange: Exchange) -> TurnFeatures:
    """They are kept with the turn, since each of the next turns may look back at it."""
    features: TurnFeatures = turn.derived.setdefault(exchange, TurnFeatures(exchange))
    return features


def _merged_request(
    rewriter: RewriterClient, statements: Sequence[Statement], wording: Wording, cap: int, counter: TokenCounter
) -> str | None:
    """Asks the rewriter to merge the statements into one request. Returns None if that fails."""
    phrases = phrases_of(statements, wording)
    # The cap is for the earlier turns, so the current one gets room on top of it.
    current_tokens = min(cap, counter.text(statements[-1].text) + _ITEM_TOKENS)
    listed = as_list(statements, phrases, cap + current_tokens, counter)
    if not listed:
        return None
    return rewriter.merge(fill(phrases.rewrite_prompt, messages=listed), [statement.text for statement in statements])


def _related_in(prompt: Prompt) -> Related | None:
    return prompt.memory.related if prompt.memory else None
