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
_Z_95 = 1.959964
"""The standard deviations on each side of the mean that hold 95% of a normal distribution."""

_Count = Annotated[int, Field(ge=0, le=10**9)]


class PositionProfile(Settings):
    """How often one model answers correctly, by the position of the passage that holds the answer.

    `unlost probe` measures a profile and saves it. Pass the profile, or its file, as `profile=` to `HeadTailReranker`
    or `HeadTailPostprocessor`. The best passages then take the positions where the model did best. Print a profile to
    see it as a table.

    Args:
        model: The name of the model that was measured.
        passages: How many passages each prompt held.
        positions: The positions that were tried, in rising order. The first passage has position 1. There must be at
            least two.
        correct: How many answers were right at each of those positions.
        questions: How many questions were asked at each position.
        p_value: The chance of differences this large if position did not matter. `from_outcomes` works it out.

    Raises:
        ConfigurationError: A value is missing or out of range, or the values contradict each other.

    ```python
    import unlost

    profile = unlost.PositionProfile(
        model="my-model", passages=20, positions=(1, 10, 20), correct=(76, 54, 63), questions=100, p_value=0.001
    )
    print(profile)
    ```

    ```output
    my-model: 100 questions, 20 passages
    position  accuracy  95% interval
           1       76%  67% to 83%
          10       54%  44% to 63%
          20       63%  53% to 72%
    The differences exceed noise (p = 0.001).
    ```
    """

    model: str
    passages: _Count
    positions: tuple[_Count, ...]
    correct: tuple[_Count, ...]
    questions: _Count
    p_value: float = Field(ge=0, le=1)

    @model_validator(mode="after")
    def _consistent(self) -> "PositionProfile":
        bounded = (0, *self.positions, self.passages + 1)
        is_rising = all(earlier < later for earlier, later in pairwise(bounded))
        if len(self.positions) < 2 or not is_rising:
            raise ValueError(f"positions must be two or more rising numbers from 1 to passages ({self.passages})")
        if len(self.correct) != len(self.positions):
            raise ValueError(f"correct must hold one count for each of the {len(self.positions)} positions")
        if not self.questions or max(self.correct) > self.questions:
            raise ValueError("questions must be above 0, and no less than any count in correct")
        return self

    @classmethod
    def from_outcomes(cls, outcomes: Mapping[int, Sequence[bool]], *, model: str, passages: int) -> "PositionProfile":
        """Builds a profile from the results of your own experiment.

        The p-value comes from Cochran's Q test, which compares each question with itself across the positions.

        Args:
            outcomes: For each position, whether each answer was right. Every position must have the same questions,
                in the same order. The first passage has position 1.
            model: The name of the model that was measured.
            passages: How many passages each prompt held.

        Raises:
            ConfigurationError: The positions have different numbers of outcomes, or there are fewer than two.

        ```python
        import unlost

        outcomes = {
            1: [True, True, True, True],
            5: [False, True, False, False],
            10: [True, True, False, True],
        }
        profile = unlost.PositionProfile.from_outcomes(outcomes, model="my-model", passages=10)
        print(profile.accuracy)
        print(profile.exceeds_noise)  # Four questions are too few to tell.
        ```

        ```output
        (1.0, 0.25, 0.75)
        False
        ```
        """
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
            p_value=_cochran_p_value(columns),
        )

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "PositionProfile":
        """Reads a profile from a JSON file that `save` or `unlost probe` wrote.

        Args:
            path: The file to read.

        Raises:
            ConfigurationError: The file cannot be read, is not a profile, or has a version that this release does not
                know.

        ```python
        import unlost

        profile = unlost.PositionProfile(
            model="my-model", passages=20, positions=(1, 10, 20), correct=(76, 54, 63), questions=100, p_value=0.001
        )
        profile.save("profile.json")
        print(unlost.PositionProfile.load("profile.json").accuracy)
        ```

        ```output
        (0.76, 0.54, 0.63)
        ```
        """
        subject = f"The position profile {os.fspath(path)!r}"
        fix = "Pass a profile that `unlost probe` saved."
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
        """Returns the profile as the plain data that `save` writes.

        `accuracy`, `intervals` and `exceeds_noise` are there for whoever reads the file. `load` ignores them, and works
        them out again.

        ```python
        import unlost

        profile = unlost.PositionProfile(
            model="my-model", passages=20, positions=(1, 10, 20), correct=(76, 54, 63), questions=100, p_value=0.001
        )
        data = profile.to_dict()
        print(data["format"], data["correct"], data["accuracy"])
        ```

        ```output
        unlost-position-profile [76, 54, 63] [0.76, 0.54, 0.63]
        ```
        """
        return {
            "format": FORMAT,
            "version": VERSION,
            **self.model_dump(mode="json"),
            "accuracy": [round(value, 4) for value in self.accuracy],
            "intervals": [[round(low, 4), round(high, 4)] for low, high in self.intervals],
            "exceeds_noise": self.exceeds_noise,
        }

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the profile to a JSON file, which `load` and a reranker's `profile=` can read.

        Args:
            path: The file to write. If it exists, it is replaced.

        Raises:
            ConfigurationError: The file cannot be written.

        ```python
        import unlost
        from langchain_unlost import HeadTailReranker

        profile = unlost.PositionProfile(
            model="my-model", passages=20, positions=(1, 10, 20), correct=(76, 54, 63), questions=100, p_value=0.001
        )
        profile.save("profile.json")
        reranker = HeadTailReranker(profile="profile.json")
        print(reranker.profile.model)
        ```

        ```output
        my-model
        ```
        """
        try:
            Path(path).write_text(json.dumps(self.to_dict(), indent=2) + "\n", encoding="utf-8")
        except OSError as error:
            raise ConfigurationError(
                f"Cannot write {os.fspath(path)!r} ({error.strerror}). Choose a file in a writable folder."
            ) from error

    @property
    def accuracy(self) -> tuple[float, ...]:
        """The share of right answers at each of `positions`, from 0 to 1."""
        return tuple(correct / self.questions for correct in self.correct)

    @property
    def intervals(self) -> tuple[tuple[float, float], ...]:
        """The lower and upper bound of each accuracy's 95% Wilson interval."""
        return tuple(wilson_interval(share, self.questions) for share in self.accuracy)

    @property
    def exceeds_noise(self) -> bool:
        """Whether `p_value` is below 0.05. If it is not, a reranker ignores the profile and keeps its usual order."""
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
    """Estimates the right answers at the zero-based `slot` of a prompt that has `count` passages.

    The profile's curve is stretched over the prompt, and read in a straight line between the measured positions.
    """
    positions, correct = profile.positions, profile.correct
    stretched = 1 + slot * (profile.passages - 1) / max(count - 1, 1)
    position = min(max(stretched, positions[0]), positions[-1])
    right = max(bisect_left(positions, position), 1)
    left = right - 1
    along = (position - positions[left]) / (positions[right] - positions[left])
    return correct[left] + along * (correct[right] - correct[left])


def wilson_interval(share: float, count: int) -> tuple[float, float]:
    """Returns the 95% interval of a share that was measured on `count` trials."""
    correction = _Z_95**2 / count
    centre = share + correction / 2
    margin = math.sqrt(correction * share * (1 - share) + correction**2 / 4)
    low = (centre - margin) / (1 + correction)
    high = (centre + margin) / (1 + correction)
    return max(0.0, low), min(1.0, high)


def _cochran_p_value(columns: Sequence[Sequence[bool]]) -> float:
    """Runs Cochran's Q, the test for paired yes-or-no outcomes. Each column holds the outcomes at one position."""
    count = len(columns)
    right_by_position = [sum(column) for column in columns]
    right_by_question = [sum(row) for row in zip(*columns, strict=True)]
    spread = count * sum(right**2 for right in right_by_position) - sum(right_by_position) ** 2
    if not spread:
        return 1.0
    disagreement = sum(right * (count - right) for right in right_by_question)
    return _chi_squared_tail((count - 1) * spread / disagreement, freedom=count - 1)


def _chi_squared_tail(statistic: float, freedom: int) -> float:
    """Returns the chance of a statistic at least this large. With whole degrees of freedom it is a finite series."""
    half = statistic / 2
    is_odd = freedom % 2 == 1
    first_power = 0.5 if is_odd else 0.0
    powers = (first_power + step for step in range(freedom // 2))
    tail = sum(math.exp(power * math.log(half) - half - math.lgamma(power + 1)) for power in powers)
    if is_odd:
        tail += math.erfc(math.sqrt(half))
    return min(1.0, tail)
