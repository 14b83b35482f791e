"""What a replay found."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from unlost.evaluation.output import table
from unlost.text.plurals import counted


@dataclass(frozen=True)
class ReplayResult:
    """What `replay` found. Print it for the report. A turn is one call of the model.

    `tokens` and `bill` compare three ways to send the history: "whole", "trimmed" to the window by dropping the
    oldest turns, and through "unlost".
    """

    settings: Mapping[str, Any]
    conversations: int
    turns: int
    overflowed: int
    """The turns whose whole history does not fit the window. This and the next four count turns."""
    restated: int
    cut: int
    left_out: int
    failed: int
    """Even unlost cannot make these fit."""
    shortened_with_room: int
    """The turns in which something was cut or left out although the whole history fitted."""
    tokens: Mapping[str, int]
    bill: Mapping[str, Mapping[str, int]]
    """In uncached input tokens, under an "automatic" cache and under one with "breakpoints"."""
    reasons: Sequence[str]
    code: Mapping[str, str]
    """The recommended settings, for each framework."""
    samples: Sequence[Mapping[str, Any]]
    """For each sampled turn: its question, the "recorded" reply, and new ones "without" and "with" unlost."""
    notes: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def __str__(self) -> str:
        counts = [(name, f"{count:,}", f"{count / max(1, self.turns):.0%}") for name, count in count_rows(self)]
        sections = [
            heading(self),
            table(("Turns", "count", "share"), counts),
            table(COST_HEADER, cost_rows(self)),
            "\n".join(f"- {line}" for line in (*self.reasons, *self.notes)),
            *(f"# {framework}\n{code}" for framework, code in self.code.items()),
        ]
        return "\n\n".join(sections)


COST_HEADER = ("Input", "whole history", "trimmed to fit", "with unlost")


def heading(result: ReplayResult) -> str:
    played = f"{counted(result.turns, 'turn')} in {counted(result.conversations, 'conversation')}"
    return (
        f"{played}, in a window of {result.settings['window']:,} tokens with {result.settings['reply']:,} for the reply"
    )


def count_rows(result: ReplayResult) -> list[tuple[str, int]]:
    return [
        ("overflow without unlost", result.overflowed),
        ("do not fit with unlost", result.failed),
        ("restated", result.restated),
        ("with a message cut", result.cut),
        ("with a message left out", result.left_out),
        ("cut or left out though all would fit", result.shortened_with_room),
    ]


def cost_rows(result: ReplayResult) -> list[tuple[str, ...]]:
    rows = {
        "tokens sent": result.tokens,
        "bill, automatic cache (OpenAI)": result.bill["automatic"],
        "bill, cache breakpoints (Anthropic)": result.bill["breakpoints"],
    }
    return [
        (
            name,
            f"{row['whole']:,}",
            *(f"{row[way]:,} ({row[way] / max(1, row['whole']):.2f}x)" for way in ("trimmed", "unlost")),
        )
        for name, row in rows.items()
    ]
