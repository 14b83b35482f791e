"""How well one model reads each position of a prompt."""

import json
import math
import os
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, model_validator

from unlost.errors import ConfigurationError
from unlost.support.settings import Settings

FORMAT = "unlost-position-profile"
VERSION = 1
SIGNIFICANCE = 0.05
_Z = 1.959964

_Count = Annotated[int, Field(ge=0, le=10**9)]


class PositionProfile(Settings):
    """A model's accuracy by the position of the passage that holds the answer. `unlost probe` measures one.

    Args:
        model: the name of the model that was measured.
        passages: how many passages each prompt held.
        positions: the positions that were tried, rising; 1 is the first.
        correct: how many answers were right at each of those positions.
        questions: how many questions were asked at each position.
        p_value: the chance of differences this large if position did not matter.
    """

    model: str
    passages: _Count
    positions: tuple[_Count, ...]
    correct: tuple[_Count, ...]
    questions: _Count
    p_value: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _consistent(self) -> "PositionProfile":
        if len(self.positions) < 2 or any(a >= b for a, b in pairwise((0, *self.positions, self.passages + 1))):
            raise ValueError(f"positions must be two or more rising numbers from 1 to passages ({self.passages})")
        if len(self.correct) != len(self.positions):
            raise ValueError(f"correct must hold one count for each of the {len(self.positions)} positions")
        if not self.questions or max(self.correct) > self.questions:
            raise ValueError("questions must be above 0, and no less than any count in correct")
        return self

    @classmethod
    def from_outcomes(cls, outcomes: Mapping[int, Sequence[bool]], *, model: str, passages: int) -> "PositionProfile":
        """Build a profile from whether each answer was right: the same questions, in one order, at each position."""
        positions = sorted(outcomes)
        columns = [[bool(right) for right in outcomes[position]] for position in positions]
        if len({len(column) for column in columns}) != 1:
            raise ConfigurationError("PositionProfile: give the outcomes of the same questions at every position.")
        return cls(
            model=model,
            passages=passages,
            positions=tuple(positions),
            correct=tuple(map(sum, columns)),
            questions=len(columns[0]),
            p_value=_cochran(columns),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "PositionProfile":
        """Read a file that `save` wrote."""
        subject, fix = f"The position profile {os.fspath(path)!r}", "Pass a profile that `unlost probe` saved."
        try:
            data = json.loads(Path(path).read_bytes())
        except OSError as error:
            raise ConfigurationError(f"{subject} cannot be read ({error.strerror}). {fix}") from error
        except (ValueError, RecursionError) as error:
            raise ConfigurationError(f"{subject} is not JSON ({error}). {fix}") from error
        if not isinstance(data, dict) or data.get("format") != FORMAT:
            raise ConfigurationError(f'{subject} is some other JSON: it lacks "format": "{FORMAT}". {fix}')
        if data.get("version") not in (VERSION, str(VERSION)):
            raise ConfigurationError(
                f"{subject} has version {data.get('version')!r:.20}, but this release reads {VERSION}. Upgrade unlost."
            )
        try:
            return cls(**{name: data[name] for name in cls.model_fields if name in data})
        except ConfigurationError as error:
            raise ConfigurationError(f"{subject} is damaged ({error}). {fix}") from None

    def to_dict(self) -> dict[str, Any]:
        """What `save` writes. The last three entries are for readers; `load` works them out again."""
        return {
            "format": FORMAT,
            "version": VERSION,
            **self.model_dump(mode="json"),
            "accuracy": [round(value, 4) for value in self.accuracy],
            "intervals": [[round(low, 4), round(high, 4)] for low, high in self.intervals],
            "exceeds_noise": self.exceeds_noise,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the profile as JSON."""
        try:
            Path(path).write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise ConfigurationError(
                f"Cannot write {os.fspath(path)!r} ({error.strerror}). Choose a file in a writable folder."
            ) from error

    @property
    def accuracy(self) -> tuple[float, ...]:
        """The share of right answers at each position."""
        return tuple(correct / self.questions for correct in self.correct)

    @property
    def intervals(self) -> tuple[tuple[float, float], ...]:
        """The 95% Wilson interval of each accuracy."""
        return tuple(wilson_interval(share, self.questions) for share in self.accuracy)

    @property
    def exceeds_noise(self) -> bool:
        """Whether position matters to this model. If not, the post-processors keep head-and-tail order."""
        return self.p_value < SIGNIFICANCE

    def __str__(self) -> str:
        rows = [
            f"{position:>8}  {share:>8.0%}  {low:.0%} to {high:.0%}"
            for position, share, (low, high) in zip(self.positions, self.accuracy, self.intervals, strict=True)
        ]
        verdict = "exceed noise" if self.exceeds_noise else "are within noise, so head-and-tail order is kept"
        heading = f"{self.model}: {self.questions} questions, {self.passages} passages"
        ending = f"The differences {verdict} (p = {self.p_value:.2g})."
        return "\n".join([heading, "position  accuracy  95% interval", *rows, ending])


def expected_correct(profile: PositionProfile, slot: int, count: int) -> float:
    """The profile's curve, stretched over `count` passages, at the zero-based `slot`."""
    positions, correct = profile.positions, profile.correct
    position = min(max(1 + slot * (profile.passages - 1) / max(count - 1, 1), positions[0]), positions[-1])
    right = max(bisect_left(positions, position), 1)
    along = (position - positions[right - 1]) / (positions[right] - positions[right - 1])
    return correct[right - 1] + along * (correct[right] - correct[right - 1])


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    pull = _Z**2 / count
    centre, reach = share + pull / 2, math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return max(0.0, (centre - reach) / (1 + pull)), min(1.0, (centre + reach) / (1 + pull))


def _cochran(columns: Sequence[Sequence[bool]]) -> float:
    """The p-value of Cochran's Q, the test for paired yes-or-no outcomes."""
    count, totals = len(columns), [sum(column) for column in columns]
    disagreement = sum(right * (count - right) for right in map(sum, zip(*columns, strict=True)))
    spread = count * sum(total**2 for total in totals) - sum(totals) ** 2
    if not spread:
        return 1.0
    half, freedom = (count - 1) * spread / disagreement / 2, count - 1
    # The upper tail of chi-squared is a finite series when the degrees of freedom are whole.
    powers = (step + freedom % 2 / 2 for step in range(freedom // 2))
    series = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    return min(1.0, series + freedom % 2 * math.erfc(math.sqrt(half)))
