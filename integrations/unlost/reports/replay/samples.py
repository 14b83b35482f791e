"""A random sample of the turns that unlost changes, answered again both ways."""

import random
from typing import Any, NamedTuple

from unlost.evaluation.errors import ModelError
from unlost.evaluation.runner import Session
from unlost.reports.replay.playing import Call


class _Sample(NamedTuple):
    about: dict[str, Any]
    requests: dict[str, list[dict[str, Any]]]
    tokens: int


class Samples:
    def __init__(self, size: int, seed: int) -> None:
        self._size, self._random, self._seen = size, random.Random(seed), 0
        self._held: list[_Sample] = []

    def offer(self, call: Call, turn: dict[str, Any], conversation: str, index: int) -> None:
        """Only a turn that was answered in words can be, since the model is given no tools."""
        if call.sent is None or (call.reply and call.reply.calls):
            return
        self._seen += 1
        place = len(self._held) if len(self._held) < self._size else self._random.randrange(self._seen)
        if place < self._size:
            question = next(item.message.text for item in reversed(call.whole) if item.message.role == "user")
            about = {"conversation": conversation, "index": index, "turn": call.number, "question": question}
            requests = {
                "without": [item.message.to_dict() for item in call.trimmed],
                "with": [message.to_dict() for message in call.sent.messages],
            }
            tokens = turn["tokens"]["trimmed"] + turn["tokens"]["unlost"]
            self._held[place : place + 1] = [
                _Sample({**about, "recorded": call.reply and call.reply.text}, requests, tokens)
            ]

    def estimate(self, session: Session, reply: int) -> str:
        requests = 2 * len(self._held)
        return session.estimate(requests, sum(sample.tokens for sample in self._held), requests * reply)

    def answered(self, session: Session, reply: int) -> tuple[list[dict[str, Any]], ModelError | None]:
        """The samples that got both replies, and the failure that ended the asking, if any."""
        done: list[dict[str, Any]] = []

        def ask(sample: _Sample) -> None:
            replies = {way: session.ask(messages, max_tokens=reply).text for way, messages in sample.requests.items()}
            done.append({**sample.about, **replies})

        failure = None
        try:
            session.each(ask, self._held, label="replies")
        except ModelError as error:
            failure = error
        return sorted(done, key=lambda sample: (sample["index"], sample["turn"])), failure
