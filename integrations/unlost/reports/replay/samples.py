"""A random sample of the changed turns, which a model answers once with trimming and once with unlost."""

import random
from typing import Any, NamedTuple

from unlost.evaluation.errors import ModelError
from unlost.evaluation.runner import Session
from unlost.reports.replay.comparison import Comparison

_WAYS = {"without": "trimmed", "with": "unlost"}
"""By the key of a sample's reply, the way in which its request is built."""


class _Sample(NamedTuple):
    about: dict[str, Any]
    requests: dict[str, list[dict[str, Any]]]
    tokens: int


class Samples:
    """Keeps `size` of the turns that it is offered, each with the same chance, by reservoir sampling."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._random = random.Random(seed)
        self._offered = 0
        self._kept: list[_Sample] = []

    def offer(self, comparison: Comparison, conversation: str, index: int) -> None:
        """Considers a turn of the conversation that stands at `index` in the source."""
        turn = comparison.turn
        needs_tools = turn.reply is not None and turn.reply.calls  # The model is given no tools.
        if needs_tools or not turn.is_comparable:
            return
        self._offered += 1
        if len(self._kept) < self._size:
            self._kept.append(_sample(comparison, conversation, index))
            return
        place = self._random.randrange(self._offered)
        if place < self._size:
            self._kept[place] = _sample(comparison, conversation, index)

    def estimate(self, session: Session, reply_tokens: int) -> str:
        requests = len(_WAYS) * len(self._kept)
        input_tokens = sum(sample.tokens for sample in self._kept)
        return session.estimate(requests, input_tokens, requests * reply_tokens)

    def answer(self, session: Session, reply_tokens: int) -> tuple[list[dict[str, Any]], ModelError | None]:
        """Returns the samples that got both replies, and the failure that ended the asking, if any."""
        answered: list[dict[str, Any]] = []

        def ask(sample: _Sample) -> None:
            replies = {
                key: session.ask(messages, max_tokens=reply_tokens).text for key, messages in sample.requests.items()
            }
            answered.append({**sample.about, **replies})

        failure = None
        try:
            session.each(ask, self._kept, label="samples")
        except ModelError as error:
            failure = error
        answered.sort(key=lambda sample: (sample["index"], sample["turn"]))
        return answered, failure


def _sample(comparison: Comparison, conversation: str, index: int) -> _Sample:
    turn = comparison.turn
    about = {
        "conversation": conversation,
        "index": index,
        "turn": turn.number,
        "question": turn.question.text,
        "recorded": turn.reply.text if turn.reply else None,
    }
    requests = {}
    for key, way in _WAYS.items():
        requests[key] = [item.message.to_dict() for item in turn.requests[way]]
    tokens = sum(comparison.tokens[way] for way in _WAYS.values())
    return _Sample(about, requests, tokens)
