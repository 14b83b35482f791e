"""Counts what happened in the turns. What it keeps does not grow with their number."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from unlost.prompt.parts import total_tokens
from unlost.reports.replay.playing import App, Call

FLAGS = ("overflowed", "restated", "cut", "left_out", "failed")


def described(call: Call, app: App) -> dict[str, Any]:
    """A turn as JSON data, without any text but an error's."""
    changes = call.sent.changes if call.sent else ()
    recalled = call.sent and call.sent.prompt.recalled
    return {
        "turn": call.number,
        "tokens": {
            "whole": call.tokens,
            "trimmed": app.outside + total_tokens(call.trimmed),
            "unlost": call.sent.tokens if call.sent else 0,
        },
        "overflowed": call.tokens > app.budget.max_tokens,
        "restated": any(change.action in ("restated", "rewritten") for change in changes),
        "cut": len(call.cut),
        "left_out": call.left_out,
        "recalled": len(recalled.passages) if recalled else 0,
        "failed": call.error,
    }


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    tokens: Counter[str] = field(default_factory=Counter)
    bill: Counter[tuple[str, str]] = field(default_factory=Counter)
    replies: Counter[int] = field(default_factory=Counter)
    """How many there are of each size."""
    largest_prompt: int = 0
    largest_result_with_room: int = 0
    """The largest tool result that was cut in a turn whose whole history fitted."""

    @property
    def long_reply(self) -> int:
        """The size that 99% of replies stay within. One runaway reply must not take the history's room."""
        left = self.replies.total() // 100
        return next((size for size in sorted(self.replies, reverse=True) if (left := left - self.replies[size]) < 0), 0)

    def add(self, call: Call, turn: dict[str, Any], app: App) -> None:
        self.counts.update(["turns", *(flag for flag in (*FLAGS, "recalled") if turn[flag])])
        self.tokens.update(turn["tokens"])
        self.largest_prompt = max(self.largest_prompt, call.tokens)
        if call.reply:
            self.replies[app.budget.counter.message(call.reply)] += 1
        if not turn["overflowed"]:
            self.counts["shortened_with_room"] += bool(call.cut or call.left_out)
            results = [item.whole.tokens for item in call.cut if item.message.role == "tool"]
            self.largest_result_with_room = max([self.largest_result_with_room, *results])
