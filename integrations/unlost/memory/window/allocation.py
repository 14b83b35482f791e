"""How a prompt's budget is divided."""

from typing import NamedTuple

from unlost.memory.options import Options
from unlost.memory.tape.state import Eviction
from unlost.memory.window.sections import summary_section, tokens_of

_BLANK = Eviction(0, " ", 0, 10**15, 0)


def blank_summary(options: Options) -> int:
    """The tokens of a summary's heading and tags."""
    return tokens_of(summary_section(_BLANK, options.wording), options)


class TokenAllocation(NamedTuple):
    """The tokens left for the summary, the queue and recalled messages."""

    hard: int
    soft: int
    """`hard`, less what the app's other text takes. Only the running turn may go past it."""
    summary: int
    recall: int
    most_recalled: int
    """What recall may take of the room that is free anyway."""

    @staticmethod
    def of(free: int, app_text: int, limit: int, blank: int, options: Options) -> "TokenAllocation":
        """`blank` is `blank_summary`."""
        hard = max(0, free)
        soft = max(hard - app_text, min(hard, limit // 5))
        summary = options.summary_limit(soft) + blank
        return TokenAllocation(hard, soft, min(summary, soft // 2), *options.recall_limits(soft))

    @property
    def capacity(self) -> int:
        """What the summary and the queue can count on. They also grow into whatever recall leaves unused."""
        return self.soft - self.recall
