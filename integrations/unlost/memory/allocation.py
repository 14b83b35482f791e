"""How a prompt's budget is divided."""

from typing import NamedTuple

from unlost.memory.options import Options

_HEAD_SHARE, _LARGE_HEAD_SHARE, _LARGE = 0.32, 0.4, 12_000
"""What stands for the messages that have left, as a share of the room. A large window has several turns to spare."""
_SUMMARIES_SHARE = 0.45
"""Of that, if there is a summarizer."""
_MOST_SUMMARIZED, _MOST_EARLIER = 1200, 8000
_STEPS_SHARE, _MOST_FOR_STEPS = 0.25, 600


class HeadLimits(NamedTuple):
    """The tokens of the log of summaries, and of the user's earlier words."""

    summaries: int
    earlier: int
    steps: int
    """What is added to `earlier` once an agent's steps have left. It matters in a small window."""

    @staticmethod
    def of(room: int, options: Options) -> "HeadLimits":
        """`room` is what the system text, the tools and the blocks leave."""
        room -= int((options.recall or 0) * room)
        total = int((_LARGE_HEAD_SHARE if options.max_tokens >= _LARGE else _HEAD_SHARE) * room)
        steps = min(int(_STEPS_SHARE * room), _MOST_FOR_STEPS)
        if options.summarizer is None:
            return HeadLimits(0, min(total, _MOST_EARLIER), steps)
        summaries = min(int(_SUMMARIES_SHARE * total), _MOST_SUMMARIZED, options.summarizer_limit // 2)
        return HeadLimits(summaries, min(total - summaries, _MOST_EARLIER), steps)


class TokenAllocation(NamedTuple):
    """The tokens left for what stands at the head, for the queue and for recalled messages."""

    hard: int
    soft: int
    """`hard`, less what the app's other text takes. Only the running turn may go past it."""
    head: int
    """The most that summaries and earlier words are expected to take."""
    recall: int
    most_recalled: int
    """What recall may take of the room that is free anyway."""

    @staticmethod
    def of(free: int, app_text: int, limit: int, options: Options) -> "TokenAllocation":
        hard = max(0, free)
        soft = max(hard - app_text, min(hard, limit // 5))
        head = HeadLimits.of(soft, options)
        return TokenAllocation(hard, soft, head.summaries + head.earlier, *options.recall_limits(soft))

    @property
    def capacity(self) -> int:
        """What the head and the queue can count on. They also grow into whatever recall leaves unused."""
        return self.soft - self.recall
