"""The room that a request has, how it is weighed, and how one text is cut to save some."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from unlost.budget.layout import Layout, Span, spliced
from unlost.messages import Message
from unlost.placement.cutting import TAIL_SHARE, plan_cut
from unlost.tokens import TokenCounter

_MARKER = re.compile(r"\n?\[… (\d{1,12}) characters left out(?:; ([^\n]{1,200}?))? …\]\n?")


class Scale:
    """Weighs layouts of one request, counting each message once."""

    def __init__(self, counter: TokenCounter, tools: Sequence[Mapping[str, Any]] = ()) -> None:
        self.counter = counter
        self._tools = tools
        self._fixed: int | None = None
        self._known: dict[int, tuple[Message, int]] = {}

    @property
    def fixed(self) -> int:
        """The tools' schemas and the opening of the reply."""
        if self._fixed is None:
            self._fixed = self.counter.prompt((), self._tools)
        return self._fixed

    def of(self, messages: Sequence[Message]) -> int:
        for message in messages:
            if id(message) not in self._known:
                self._known[id(message)] = (message, self.counter.message(message))
        return sum(self._known[id(message)][1] for message in messages)

    def request(self, layout: Layout) -> int:
        return self.fixed + self.of(layout.messages)


@dataclass(frozen=True, slots=True)
class Room:
    """The limit on a request, and what is known about its parts."""

    limit: int
    scale: Scale
    question: str | None = None
    closing: str = ""
    """The end of the current user turn, which is never cut."""
    batch: int = 1
    """Old turns go in multiples of this many tokens, so that the prefix lasts for some turns."""
    passages_in_system: bool = True
    largest_result: float = 0.5
    """A tool result above this share of the limit gives way before anything else."""
    kept_turns: int = 1

    def excess(self, layout: Layout) -> int:
        return self.scale.request(layout) - self.limit


def recut(text: str, max_tokens: int, counter: TokenCounter, tail_share: float = TAIL_SHARE) -> str:
    """Cut the middle. If that removes the marker of an earlier cut, the new one takes over its count and handle."""
    earlier = _MARKER.search(text)
    if earlier is None:
        return plan_cut(text, max_tokens, counter, tail_share=tail_share).apply(text)
    head, tail = text[: earlier.start()], text[earlier.end() :]
    cut = plan_cut(head + tail, max_tokens, counter, earlier[2] or "", tail_share)
    head, tail = head[: cut.head], tail[max(0, len(tail) - cut.tail) :]
    left_out = int(earlier[1]) + len(text) - len(earlier[0]) - len(head) - len(tail)
    marker = earlier[0].strip().replace(earlier[1], str(left_out), 1)
    return "\n".join(part for part in (head, marker, tail) if part)


def cut_span(
    message: Message, span: Span, excess: int, least: int, room: Room, tail_share: float = TAIL_SHARE
) -> Message:
    """Take `excess` tokens out of the middle of a span of the text, leaving at least `least`."""
    text, counter = message.text[slice(*span)], room.scale.counter
    size = counter.text(text)
    result, target, missing = message, size, excess
    while missing > 0 and target > least:
        target = max(least, target - missing)
        result = spliced(message, *span, recut(text, target, counter, tail_share))
        missing = excess - (room.scale.of([message]) - room.scale.of([result]))
    return result
