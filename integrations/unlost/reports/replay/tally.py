"""Adds up the turns of a replay. What it keeps does not grow with their number."""

from collections import Counter
from dataclasses import dataclass, field

from unlost.reports.replay.app import App
from unlost.reports.replay.bills import Bills
from unlost.reports.replay.comparison import Comparison


@dataclass
class Tally:
    """The totals so far. Tokens, bills and details are only of turns that both trimming and unlost can send."""

    app: App
    turns: int = 0
    compared: int = 0
    turns_with: Counter[str] = field(default_factory=Counter)
    """The turns in which each thing happened: the keys of `Comparison.counts`, and those that `_events` adds."""
    tokens: Counter[str] = field(default_factory=Counter)
    bill: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By way and kind of cache."""
    details_used: int = 0
    details_in_prompt: Counter[str] = field(default_factory=Counter)
    timed_pauses: int = 0
    untimed_pauses: int = 0
    expiries: int = 0
    largest_prompt: int = 0
    largest_result_cut_with_room: int = 0
    """The tokens of the largest tool result that was cut in a turn whose whole history fitted."""
    _reply_sizes: Counter[int] = field(default_factory=Counter)

    def add_turn(self, comparison: Comparison) -> None:
        turn = comparison.turn
        self.turns += 1
        self.turns_with.update(event for event, happened in _events(comparison).items() if happened)
        self.largest_prompt = max(self.largest_prompt, comparison.tokens["whole"])
        if turn.reply:
            self._reply_sizes[self.app.budget.counter.message(turn.reply)] += 1
        if not comparison.counts["overflowed"]:
            self.largest_result_cut_with_room = max(self.largest_result_cut_with_room, _largest_cut_result(comparison))

        if turn.is_comparable:
            used = len(comparison.details.used)
            self.compared += 1
            self.tokens.update(comparison.tokens)
            self.details_used += used
            for way, missing in comparison.details.missing.items():
                self.details_in_prompt[way] += used - len(missing)

    def add_bills(self, bills: Bills) -> None:
        self.bill.update(bills.costs())
        self.timed_pauses += bills.timed_pauses
        self.untimed_pauses += bills.untimed_pauses
        self.expiries += bills.expiries

    @property
    def long_reply(self) -> int:
        """The tokens that 99% of replies stay within. One runaway reply must not take the history's room."""
        to_skip = self._reply_sizes.total() // 100
        for size in sorted(self._reply_sizes, reverse=True):
            to_skip -= self._reply_sizes[size]
            if to_skip < 0:
                return size
        return 0


def _events(comparison: Comparison) -> dict[str, object]:
    counts = comparison.counts
    turn = comparison.turn
    is_shortened = counts["cut"] or counts["quoted"] or counts["left_out"]
    return {
        **counts,
        "changed": comparison.is_changed,
        "shortened_with_room": is_shortened and not counts["overflowed"],
        "made_to_fit": counts["overflowed"] and not counts["failed"],
        "fits_only_with_unlost": counts["failed_with_trimming"] and not counts["failed"],
        "fits_only_with_trimming": counts["failed"] and not counts["failed_with_trimming"],
        "app_text": turn.app_text.may_hold_passages,
        "tool_call": turn.reply is not None and turn.reply.calls,
    }


def _largest_cut_result(comparison: Comparison) -> int:
    cut = {seq for seq, fate in comparison.fates.items() if fate.kind == "cut"}
    results = [item for item in comparison.turn.whole if item.seq in cut and item.message.role == "tool"]
    return max((item.tokens for item in results), default=0)
