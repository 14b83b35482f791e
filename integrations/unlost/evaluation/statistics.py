"""95% confidence intervals for scores, for shares of right answers, and for paired differences."""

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
        """Returns text such as "66.7 [54.1, 77.3]". By default, shares are shown as percentages."""
        number_format = "+.1f" if signed else ".1f"

        def number(share: float) -> str:
            rounded = round(share * scale, 1) + 0.0  # Adding zero turns -0.0 into 0.0.
            return format(rounded, number_format)

        return f"{number(self.value)} [{number(self.low)}, {number(self.high)}]"


def percentile(values: Sequence[float], share: float) -> float:
    """Returns a percentile by linear interpolation, as numpy does. `share` runs from 0 to 1."""
    ordered = sorted(values)
    last = len(ordered) - 1
    index, fraction = divmod(share * last, 1)
    below = ordered[int(index)]
    above = ordered[min(int(index) + 1, last)]
    return below + fraction * (above - below)


def bootstrap(items: Sequence[T], statistic: Callable[[Sequence[T]], float], *, seed: int = 0) -> Interval:
    """Returns a statistic of the items with its percentile bootstrap interval, which the seed makes repeatable."""
    rng = random.Random(seed)
    estimates = [statistic(rng.choices(items, k=len(items))) for _ in range(_RESAMPLES)]
    return Interval(statistic(items), percentile(estimates, 0.025), percentile(estimates, 0.975))


def mean_interval(scores: Sequence[float], *, seed: int = 0) -> Interval:
    return bootstrap(scores, fmean, seed=seed)


def paired_interval(scores: Sequence[float], baseline: Sequence[float], *, seed: int = 0) -> Interval:
    """Returns the mean gain over `baseline`. Both lists hold one score for each item, in the same order."""
    gains = [score - base for score, base in zip(scores, baseline, strict=True)]
    return mean_interval(gains, seed=seed)


def share_interval(outcomes: Sequence[bool]) -> Interval:
    """Returns the share of right answers with Wilson's interval, which has a width even when all are right."""
    share = fmean(outcomes)
    return Interval(share, *wilson_interval(share, len(outcomes)))


def paired_share_interval(outcomes: Sequence[bool], baseline: Sequence[bool]) -> Interval:
    """Returns the gain in the share of right answers to the same questions.

    The interval is Bonett and Price's: a Wald interval, after adding one question that is gained and one that is lost.
    """
    pairs = list(zip(outcomes, baseline, strict=True))
    gained = pairs.count((True, False))
    lost = pairs.count((False, True))

    adjusted_count = len(pairs) + 2
    adjusted_gain = (gained - lost) / adjusted_count
    changed_share = (gained + lost + 2) / adjusted_count
    standard_error = math.sqrt((changed_share - adjusted_gain**2) / adjusted_count)
    margin = NormalDist().inv_cdf(0.975) * standard_error
    return Interval(
        value=(gained - lost) / len(pairs),
        low=max(-1.0, adjusted_gain - margin),
        high=min(1.0, adjusted_gain + margin),
    )
