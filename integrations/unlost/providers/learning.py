"""What a conversation's replies and refusals teach about its model.

How far a model's count is from ours depends on the language and the content, so each conversation learns its own.
"""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple

from unlost.messages import Message
from unlost.providers.anthropic import signature

_OVERHEAD = 500  # What a provider may add unseen, such as its instructions for tools. It distorts a short sample.
_SHORT = 2000
_MOST_RATIO, _STEP, _HEADROOM = 4.0, 0.05, 1.06  # The ratio moves a little with the mix of content.
_SPAN, _STEEPEST = 200, 2  # The least distance between two samples that gives a slope, and its most over the ratio.
_FALL = 0.85  # A limit that followed every small change would move the cached prefix.
_NEARLY_FULL = 0.85  # In a smaller request, what we count too high makes the ratio look lower than it will be.
_REMEMBERED, _SAMPLE, _REPLIES_BACK = 8192, 4, 3


class Sample(NamedTuple):
    counted: int
    reported: int


@dataclass
class Learned:
    model: str = ""
    measured: float = 1.0
    """The model's count over ours."""
    projected: float = 1.0
    """What that will be in a full window. It is more where we count tool schemas or the like too high."""
    samples: tuple[Sample, ...] = ()
    """The first request and the largest."""
    ceiling: int | None = None
    """A size, by our count, that was accepted after a refusal."""
    head: bytes | None = None
    """The digest of the last request's tools and system message."""
    binds: bool = False
    """Whether the model has ever refused a thinking block."""
    refused_thinking: bool = False
    """Whether it has just done so."""

    @property
    def ratio(self) -> float:
        return max(self.measured, self.projected)

    def limit(self, limit: int) -> int:
        """By our count, for one that the model's count must respect."""
        return max(1, min(int(limit / self.ratio), self.ceiling or limit))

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


@dataclass
class Receipt:
    """Of a request that is on its way. The adapter tells it of the reply."""

    learned: Learned
    model: str
    tokens: int | None
    """Our count, if we have counted."""
    limit: int | None
    head: bytes | None
    stamp: Callable[[], str] | None
    """Notes what came before the reply. None if the provider will hold no later request to that."""
    keeps_history: bool = False
    guessed: bool = False
    """Whether the text's ratio may be hidden: by a flat price for an attachment, or by a count that is too low."""
    keep: Callable[[], None] = lambda: None
    reported: int = 0
    """The input tokens that the reply reports, cached ones included."""
    served: bool = False
    """Whether the server ran tools of its own, whose results are in that figure."""
    stamped: bool = False

    def stamp_for(self, reply: Message, stored: bool) -> str | None:
        """For the first chunk that has signed thinking or, if the server has `stored` the reply, that says so."""
        if self.stamp is None or self.stamped or not (signature(reply) or (stored and self.keeps_history)):
            return None
        self.stamped = True
        return self.stamp()

    def close(self, ceiling: int | None = None) -> None:
        """The request was accepted. Each plugin that it passed may say so."""
        learned = self.learned
        if self.model and learned.model != self.model:
            learned.model, learned.ceiling, learned.samples = self.model, None, ()
            learned.measured = learned.projected = 1.0
        if self.tokens and self.limit and self.reported and not self.served:
            learned.observe(self.tokens, self.reported, self.limit, may_fall=not self.guessed)
        learned.ceiling, learned.head, learned.refused_thinking = ceiling or learned.ceiling, self.head, False
        self.keep()


class Lessons:
    """For a plugin that sees requests and no conversation's id. A request is known by its latest messages.

    An app may change its system message, or store a question without its passages. So a request is also known by what
    led up to its question, but only while no other request has shared that, as all do that open with "Hi".
    """

    def __init__(self) -> None:
        self._known: OrderedDict[int, Learned | None] = OrderedDict()
        self._lock = threading.Lock()

    def before(self, messages: Sequence[Message]) -> Learned:
        """What was learned from the request that these messages continue."""
        with self._lock:
            found = next(filter(None, map(self._known.get, chain(*_keys(messages)[1:]))), None)
        return replace(found) if found else Learned()

    def keep(self, messages: Sequence[Message], learned: Learned) -> None:
        (exact, lead), known = _keys(messages)[0], self._known
        with self._lock:
            shared = lead in known and (exact not in known or known[lead] is None)
            for key, lesson in ((exact, learned), (lead, None if shared else learned)):
                known[key] = lesson
                known.move_to_end(key)
            while len(known) > _REMEMBERED:
                known.popitem(last=False)

    def __reduce__(self) -> tuple[type["Lessons"], tuple[()]]:
        return Lessons, ()  # A copy starts afresh.


def _rounded(ratio: float) -> float:
    return 1.0 if ratio <= 1 else min(_MOST_RATIO, math.ceil(ratio * _HEADROOM / _STEP) * _STEP)


def _keys(messages: Sequence[Message]) -> list[tuple[int, int]]:
    """For this request and those before it: an exact key, and one of its lead.

    The lead is the messages up to its last reply, or else its first question.
    """
    system = _said(message for message in messages if message.role == "system")
    spoken = [message for message in messages if message.role != "system"]
    ends = [end for end in range(len(spoken), 0, -1) if spoken[end - 1].role == "assistant"]
    keys = []
    for end, stop in zip([*ends, 1][:_REPLIES_BACK], [len(spoken), *(end - 1 for end in ends)], strict=False):
        lead = _said(spoken[max(0, end - _SAMPLE) : end])
        keys.append((hash((system, lead, _said(spoken[end:stop]))), lead))
    return keys


def _said(messages: Iterable[Message]) -> int:
    return hash(tuple((message.text, message.calls) for message in messages))
