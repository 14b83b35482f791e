"""Divides a prompt's tokens between its head, the recent turns and recalled messages.

The head is what stands for the evicted messages: the summaries, and the quotes of earlier messages.
"""

from typing import NamedTuple

from unlost.memory.options import Options

_HEAD_SHARE = 0.32
_LARGE_HEAD_SHARE = 0.4
"""The head's share of the room. A large window can spare more, since it still holds several turns."""
_LARGE_WINDOW = 12_000
_SUMMARIES_SHARE = 0.45
"""The summaries' share of the head, if there is a summarizer."""
_MOST_FOR_SUMMARIES = 1200
_MOST_FOR_EARLIER = 8000
_STEPS_SHARE = 0.25
_MOST_FOR_STEPS = 600


class HeadLimits(NamedTuple):
    """The most tokens that each part of the head may take."""

    summaries: int
    earlier: int
    """For the quotes of earlier messages, which include the notes."""
    steps: int
    """Extra room for those quotes, which only an agent's evicted steps may use. It matters in a small window."""

    @staticmethod
    def of(room: int, options: Options) -> "HeadLimits":
        """`room` is what the system text, the tools and the blocks leave."""
        room -= int((options.recall or 0) * room)
        share = _LARGE_HEAD_SHARE if options.max_tokens >= _LARGE_WINDOW else _HEAD_SHARE
        total = int(share * room)
        summaries = 0
        if options.summarizer is not None:
            summaries = min(int(_SUMMARIES_SHARE * total), _MOST_FOR_SUMMARIES, options.summarizer_limit // 2)
        earlier = min(total - summaries, _MOST_FOR_EARLIER)
        steps = min(int(_STEPS_SHARE * room), _MOST_FOR_STEPS)
        return HeadLimits(summaries, earlier, steps)


class TokenAllocation(NamedTuple):
    """The room that the head, the turns and the recalled messages have in one prompt."""

    hard: int
    """All that the fixed parts and the question leave."""
    soft: int
    """`hard`, less what the app's other text takes. Only the running turn may go past this."""
    head: int
    """The most that the head is expected to take."""
    recall: int
    """What is kept free for recalled messages."""
    most_recalled: int
    """The most that recalled messages may take, if that much is free anyway."""

    @staticmethod
    def of(free: int, app_text: int, limit: int, options: Options) -> "TokenAllocation":
        hard = max(0, free)
        least_for_history = min(hard, limit // 5)  # However much text the app adds.
        soft = max(hard - app_text, least_for_history)
        head = HeadLimits.of(soft, options)
        recall, most_recalled = options.recall_limits(soft)
        return TokenAllocation(hard, soft, head.summaries + head.earlier, recall, most_recalled)

    @property
    def capacity(self) -> int:
        """What the head and the turns can count on. They may also use whatever recall leaves unused."""
        return self.soft - self.recall
