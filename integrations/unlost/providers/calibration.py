"""What a conversation's replies and refusals teach about its model.

How far a model's count is from unlost's depends on the language and the content, so each conversation learns its own.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unlost.messages.content import Media
from unlost.messages.message import Message
from unlost.prompt.prompt import Prompt
from unlost.providers.target import Target
from unlost.tokens.counter import GuessPrices, guessed_tokens

# A provider may add tokens unseen, such as its instructions for tools. They would distort the ratio of a short request.
_UNSEEN_TOKENS = 500
_SHORT_REQUEST = 2000

_MAX_RATIO = 4.0
_RATIO_STEP = 0.05
_HEADROOM = 1.06  # The ratio moves a little with the mix of content.

# The ratio falls only by a large step, because a limit that followed every small change would move the cached prefix.
_FALL = 0.85
# It falls only after a nearly full request. In a smaller one, parts that unlost counts too high make it look too low.
_NEARLY_FULL = 0.85

_MIN_SAMPLE_DISTANCE = 200  # Two samples that are fewer tokens apart than this give no reliable slope.
_MAX_SLOPE_OVER_RATIO = 2

_FREE = GuessPrices()


class Sample(NamedTuple):
    """The size of one request, by unlost's count and by the model's."""

    counted: int
    reported: int


@dataclass
class TokenCalibration:
    """What one conversation has learned of its model. It lives only as long as the process."""

    model: str = ""
    measured: float = 1.0
    """The model's count divided by unlost's."""
    projected: float = 1.0
    """What that ratio will be in a full window. It is higher if unlost counts fixed parts, such as tools, too high."""
    samples: tuple[Sample, ...] = ()
    """The first request and the largest."""
    prices: GuessPrices = _FREE
    """How much of the estimate for parts of unknown size the reported usage has confirmed."""
    ceiling: int | None = None
    """A size, by unlost's count, that the provider accepted after it had refused a larger one."""
    head: bytes | None = None
    """The digest of the last request's tools and system message."""
    binds_thinking: bool = False
    """Whether the model has ever refused a thinking block."""
    refuses_marks: bool = False
    """Whether the endpoint has refused a request with unlost's cache marks, and accepted it without them."""

    @property
    def ratio(self) -> float:
        """How many tokens the model is expected to count for each one that unlost does."""
        return max(self.measured, self.projected)

    def limit(self, limit: int) -> int:
        """Converts a limit in the model's tokens to one in unlost's."""
        return max(1, min(int(limit / self.ratio), self.ceiling or limit))

    def use_model(self, model: str) -> None:
        """Forgets everything if the model has changed."""
        if model and model != self.model:
            vars(self).update(vars(TokenCalibration(model)))

    def learn(self, prompt: Prompt, sent: Sequence[Message], reported: int, target: Target) -> None:
        """Learns from the input tokens that the model reported for `sent`, the messages that were made of `prompt`."""

        def counted_at(prices: GuessPrices) -> int:
            return prompt.tokens + sum(guessed_tokens(prompt.counter, message, prices) for message in sent)

        # Tokens that the known parts do not explain are put down to the files, or if there are none, to the others.
        for kind in GuessPrices._fields:
            if_free = counted_at(self.prices._replace(**{kind: 0}))
            estimate = counted_at(self.prices._replace(**{kind: 1})) - if_free
            if estimate:
                unexplained = reported / self.measured - if_free
                self.prices = self.prices._replace(**{kind: _share(unexplained, estimate)})
                break

        # A flat price for an attachment, or a report that is too low, may hide the true ratio of the text.
        has_media = any(isinstance(part, Media) for message in sent for part in message.parts)
        may_fall = not (target.undercounts or has_media)
        self.observe(counted_at(self.prices), reported, prompt.limit or reported, may_fall=may_fall)

    def observe(self, counted: int, reported: int, limit: int, *, may_fall: bool = True) -> None:
        """Updates the ratio from one request that was held to `limit`.

        Args:
            counted: The request's size by unlost's count.
            reported: Its size by the model's count.
            may_fall: Whether this request is good enough evidence to lower the ratio.
        """
        # The allowance for unseen tokens fades as requests grow, since near the limit they take room like any other.
        shortness = max(0, 1 - counted / min(_SHORT_REQUEST, limit / 3))
        ratio = _rounded_up((reported - _UNSEEN_TOKENS * shortness) / counted)
        window = limit * self.ratio  # This is the limit in the model's tokens.

        if may_fall and counted >= _NEARLY_FULL * limit and ratio <= _FALL * self.ratio:
            self.measured = ratio
            self.projected = 1.0
            self.samples = self.samples[:1] * 2  # The largest request is forgotten.
        self.measured = max(self.measured, ratio)
        if 2 * reported > counted:  # A lower report must have left out what was cached.
            self._project(Sample(counted, reported), window)

    def _project(self, sample: Sample, window: float) -> None:
        """Follows the line through the first request and the largest, up to where the model's count fills `window`."""
        first, largest = self.samples or (sample, sample)
        if sample.counted < largest.counted or sample.reported < largest.reported:
            return
        self.samples = first, sample
        distance = sample.counted - first.counted
        if distance < _MIN_SAMPLE_DISTANCE or sample.reported <= first.reported:
            return
        steepest = _MAX_SLOPE_OVER_RATIO * sample.reported / sample.counted
        slope = min((sample.reported - first.reported) / distance, steepest)
        counted_when_full = sample.counted + max(0, window - sample.reported) / slope
        self.projected = _rounded_up(window / counted_when_full)


def _rounded_up(ratio: float) -> float:
    """Adds headroom to a ratio above 1, and rounds it up to a step. A lower ratio never raises the limit."""
    if ratio <= 1:
        return 1.0
    return min(_MAX_RATIO, math.ceil(ratio * _HEADROOM / _RATIO_STEP) * _RATIO_STEP)


def _share(tokens: float, estimate: int) -> float:
    """Returns the share of the estimate that `tokens` make up, from 0 to 1, rounded up to a tenth."""
    return min(1.0, max(0.0, math.ceil(10 * tokens / estimate) / 10))
