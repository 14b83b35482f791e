"""What a conversation's replies and refusals teach about its model.

How far a model's count is from ours depends on the language and the content, so each conversation learns its own.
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

_OVERHEAD = 500  # What a provider may add unseen, such as its instructions for tools. It distorts a short sample.
_SHORT = 2000
_MOST_RATIO, _STEP, _HEADROOM = 4.0, 0.05, 1.06  # The ratio moves a little with the mix of content.
_SPAN, _STEEPEST = 200, 2  # The least distance between two samples that gives a slope, and its most over the ratio.
_FALL = 0.85  # A limit that followed every small change would move the cached prefix.
_NEARLY_FULL = 0.85  # In a smaller request, what we count too high makes the ratio look lower than it will be.
_FREE = GuessPrices()


class Sample(NamedTuple):
    counted: int
    reported: int


@dataclass
class TokenCalibration:
    model: str = ""
    measured: float = 1.0
    """The model's count over ours."""
    projected: float = 1.0
    """What that will be in a full window. It is more where we count tool schemas or the like too high."""
    samples: tuple[Sample, ...] = ()
    """The first request and the largest."""
    prices: GuessPrices = _FREE
    """What the usage has borne out of the parts that cannot be sized."""
    ceiling: int | None = None
    """A size, by our count, that was accepted after a refusal."""
    head: bytes | None = None
    """The digest of the last request's tools and system message."""
    binds_thinking: bool = False
    """Whether the model has ever refused a thinking block."""
    refuses_marks: bool = False
    """Whether the endpoint has refused a request with our cache marks, and taken it without."""

    @property
    def ratio(self) -> float:
        return max(self.measured, self.projected)

    def limit(self, limit: int) -> int:
        """By our count, for one that the model's count must respect."""
        return max(1, min(int(limit / self.ratio), self.ceiling or limit))

    def use_model(self, model: str) -> None:
        """What was learned of another model no longer holds."""
        if model and model != self.model:
            vars(self).update(vars(TokenCalibration(model)))

    def learn(self, prompt: Prompt, sent: Sequence[Message], reported: int, target: Target) -> None:
        """From the input tokens that the model reports for these messages, which were made of `prompt`."""
        counter = prompt.counter

        def counted_at(prices: GuessPrices) -> int:
            return prompt.tokens + sum(guessed_tokens(counter, message, prices) for message in sent)

        # What the sized parts do not explain goes to the files if there are any, and otherwise to the rest.
        for kind in GuessPrices._fields:
            without = counted_at(self.prices._replace(**{kind: 0}))
            if estimate := counted_at(self.prices._replace(**{kind: 1})) - without:
                self.prices = self.prices._replace(**{kind: _share(reported / self.measured - without, estimate)})
                break
        # A flat price for an attachment, or a count that is too low, may hide the ratio of the text.
        has_media = any(isinstance(part, Media) for message in sent for part in message.parts)
        may_fall = not (target.undercounts or has_media)
        self.observe(counted_at(self.prices), reported, prompt.limit or reported, may_fall=may_fall)

    def observe(self, counted: int, reported: int, limit: int, *, may_fall: bool = True) -> None:
        """Of a request that was held to `limit`. Near that, what the provider adds matters as much as the rest."""
        seen = (reported - _OVERHEAD * max(0, 1 - counted / min(_SHORT, limit / 3))) / counted
        window, ratio = limit * self.ratio, _rounded(seen)
        if may_fall and counted >= _NEARLY_FULL * limit and ratio <= _FALL * self.ratio:
            self.measured, self.projected, self.samples = ratio, 1.0, self.samples[:1] * 2
        self.measured = max(self.measured, ratio)
        if 2 * reported > counted:  # Less than that leaves out what was cached.
            self._project(Sample(counted, reported), window)

    def _project(self, sample: Sample, window: float) -> None:
        """Follow the line through the first request and the largest to where the model's count fills the window."""
        least, most = self.samples or (sample, sample)
        if sample.counted < most.counted or sample.reported < most.reported:
            return
        self.samples = least, sample
        if (span := sample.counted - least.counted) >= _SPAN and sample.reported > least.reported:
            slope = min((sample.reported - least.reported) / span, _STEEPEST * sample.reported / sample.counted)
            self.projected = _rounded(window / (sample.counted + max(0, window - sample.reported) / slope))


def _rounded(ratio: float) -> float:
    return 1.0 if ratio <= 1 else min(_MOST_RATIO, math.ceil(ratio * _HEADROOM / _STEP) * _STEP)


def _share(tokens: float, estimate: int) -> float:
    """In tenths, rounded up."""
    return min(1.0, max(0.0, math.ceil(10 * tokens / estimate) / 10))
