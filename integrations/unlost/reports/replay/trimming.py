"""Plain trimming, which the replay compares unlost with."""

from collections.abc import Sequence

from unlost.prompt.parts import CountedMessage, total_tokens


class Trimmer:
    """Drops the oldest messages of one conversation when it outgrows its room.

    It keeps all that a valid request can hold: the system messages, the newest messages that fit, and the user's
    message that the oldest of those answers. A tool call and its results stay or go together.

    Args:
        room: The tokens that the messages may take.
        refill: The share of the history's room that is in use just after a trim. Less than 1 trims in batches, so
            that the prompt begins the same way for several turns, and a provider's cache can be read.
    """

    def __init__(self, room: int, refill: float = 1.0) -> None:
        self._room = room
        self._refill = refill
        self._start = 0  # The position among the spoken messages at which the last batch ended.

    def trim(self, history: Sequence[CountedMessage]) -> list[CountedMessage] | None:
        """Returns the messages to send, or None if even the question and the newest tool results do not fit."""
        if total_tokens(history) <= self._room:
            return list(history)

        spoken = [item for item in history if item.message.role != "system"]
        system_tokens = total_tokens(history) - total_tokens(spoken)
        room = self._room - system_tokens
        sizes = _sizes_by_start(spoken)
        fitting = [start for start, size in sizes.items() if size <= room]
        if not fitting:
            return None

        if self._refill == 1 or self._start not in fitting:
            small_enough = [start for start in fitting if sizes[start] <= self._refill * room]
            self._start = min(small_enough, default=max(fitting))
        kept = {id(item) for item in _from(spoken, self._start)}
        return [item for item in history if item.message.role == "system" or id(item) in kept]


def _sizes_by_start(spoken: Sequence[CountedMessage]) -> dict[int, int]:
    """For each position at which a trimmed history can start, the tokens that it then takes."""
    sizes = {}
    remaining = total_tokens(spoken)
    question_tokens = 0
    for position, item in enumerate(spoken):
        if item.message.role == "user":
            sizes[position] = remaining
            question_tokens = item.tokens
        elif item.message.role == "assistant":
            sizes[position] = question_tokens + remaining
        remaining -= item.tokens
    return sizes


def _from(spoken: Sequence[CountedMessage], start: int) -> list[CountedMessage]:
    """The messages from `start` on, after the user's message that they answer."""
    if spoken[start].message.role == "user":
        return list(spoken[start:])
    questions = [item for item in spoken[:start] if item.message.role == "user"]
    return [*questions[-1:], *spoken[start:]]
