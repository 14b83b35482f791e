"""Confidence intervals. The bootstrap is seeded and resamples whole items, so their conditions stay paired."""

import math
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean
from typing import TypeVar

from unlost.placement.profile import wilson_interval

T = TypeVar("T")

_RESAMPLES = 2000


@dataclass(frozen=True, slots=True)
class Interval:
    """An estimate and its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def excludes_zero(self) -> bool:
        return self.low > 0 or self.high < 0

    def show(self, *, scale: float = 100, signed: bool = False) -> str:
        form = "+.1f" if signed else ".1f"
        value, low, high = (format(round(x * scale, 1) + 0.0, form) for x in (self.value, self.low, self.high))
        return f"{value} [{low}, {high}]"


def percentile(values: Sequence[float], share: float) -> float:
    """With linear interpolation, as numpy's default. `share` runs from 0 to 1."""
    ordered = sorted(values)
    index, part = divmod(share * (len(ordered) - 1), 1)
    below = ordered[int(index)]
    return below + part * (ordered[min(int(index) + 1, len(ordered) - 1)] - below)


def bootstrap(items: Sequence[T], statistic: Callable[[Sequence[T]], float], *, seed: int = 0) -> Interval:
    """The percentile interval of any statistic of one or more items."""
    chance = random.Random(seed)
    draws = [statistic(chance.choices(items, k=len(items))) for _ in range(_RESAMPLES)]
    return Interval(statistic(items), percentile(draws, 0.025), percentile(draws, 0.975))


def mean_interval(scores: Sequence[float], *, seed: int = 0) -> Interval:
    return bootstrap(scores, fmean, seed=seed)


def paired_interval(scores: Sequence[float], baseline: Sequence[float], *, seed: int = 0) -> Interval:
    """The mean gain over `baseline`. Both hold one score an item, in the same order."""
    return mean_interval([score - base for score, base in zip(scores, baseline, strict=True)], seed=seed)


def share_interval(outcomes: Sequence[bool]) -> Interval:
    """Wilson's interval for a share of right answers. Unlike a bootstrap's, it has a width when all are right."""
    share = fmean(outcomes)
    return Interval(share, *wilson_interval(share, len(outcomes)))


def paired_share_interval(outcomes: Sequence[bool], baseline: Sequence[bool]) -> Interval:
    """The gain in the share of right answers to the same questions, by Bonett and Price's adjusted Wald interval."""
    pairs = list(zip(outcomes, baseline, strict=True))
    gained, lost, count = pairs.count((True, False)), pairs.count((False, True)), len(pairs) + 2
    centre = (gained - lost) / count
    reach = NormalDist().inv_cdf(0.975) * math.sqrt(((gained + lost + 2) / count - centre**2) / count)
    return Interval((gained - lost) / len(pairs), max(-1.0, centre - reach), min(1.0, centre + reach))
