"""How unlost's prompt for one turn compares with the trimmed one."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

from unlost.prompt.parts import total_tokens
from unlost.reports.replay.app import App
from unlost.reports.replay.details import UsedDetails
from unlost.reports.replay.fates import Fate, fates_in
from unlost.reports.replay.playing import PlayedTurn


@dataclass(frozen=True)
class Comparison:
    """What the report says about one turn."""

    turn: PlayedTurn
    tokens: dict[str, int]
    """The size of the request, for each way that can send it."""
    details: UsedDetails
    fates: dict[int, Fate]
    counts: dict[str, int]
    """How often each thing happened in the turn. The whole report counts the turns in which it happened at all."""

    @property
    def is_changed(self) -> bool:
        """Whether trimming or unlost sends anything other than the whole history."""
        return any(self.counts.values())

    def to_dict(self) -> dict[str, Any]:
        """The turn for replay.json. It holds no text but an error's."""
        used = len(self.details.used)
        return {
            "turn": self.turn.number,
            "tokens": {"trimmed": None, "batched": None, "unlost": None, **self.tokens},
            **self.counts,
            "failed": self.turn.error,
            "details_used": used,
            "details_in_prompt": {way: used - len(missing) for way, missing in self.details.missing.items()},
        }


def compare(turn: PlayedTurn, details: UsedDetails, app: App) -> Comparison:
    tokens = {way: app.tokens_outside_messages + total_tokens(messages) for way, messages in turn.requests.items()}
    fates = fates_in(turn.built.prompt, turn.whole) if turn.built else {}
    kinds = Counter(fate.kind for fate in fates.values())
    trimming_lacks = set(details.missing.get("trimmed", ()))
    unlost_lacks = set(details.missing.get("unlost", ()))
    counts = {
        "overflowed": tokens["whole"] > app.budget.max_tokens,
        "failed": turn.built is None,
        "failed_with_trimming": "trimmed" not in turn.requests,
        "restated": _is_restated(turn),
        "cut": kinds["cut"] + _cuts_in_app_text(turn),
        "quoted": kinds["quoted"] + kinds["excerpted"] + kinds["restated"],
        "left_out": kinds["left_out"],
        "recalled": _recalled_quotes(turn),
        "details_gained": len(trimming_lacks - unlost_lacks),
        "details_lost": len(unlost_lacks - trimming_lacks),
    }
    return Comparison(turn, tokens, details, fates, counts)


def _is_restated(turn: PlayedTurn) -> bool:
    changes = turn.built.changes if turn.built else ()
    return any(change.action in ("restated", "rewritten") for change in changes)


def _cuts_in_app_text(turn: PlayedTurn) -> int:
    """How many passages unlost dropped, and one more if it cut the system message."""
    if turn.built is None:
        return 0
    prompt = turn.built.prompt
    dropped_passages = len(turn.app_text.passages) - len(prompt.passages.texts)
    is_system_cut = prompt.system is not None and prompt.system.trim is not None
    return dropped_passages + is_system_cut


def _recalled_quotes(turn: PlayedTurn) -> int:
    recalled = turn.built.prompt.recalled if turn.built else None
    return len(recalled.passages) if recalled else 0
