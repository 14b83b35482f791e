"""What one conversation's requests cost when sent in each way, under the two kinds of prompt cache."""

from collections import Counter
from collections.abc import Sequence

from unlost.prompt.parts import CountedMessage
from unlost.providers.billing import Bill, Block
from unlost.providers.caching import MOST_BREAKPOINTS, ends_in_flux, stable_ends
from unlost.reports.replay.app import App
from unlost.reports.replay.playing import WAYS, PlayedTurn
from unlost.request.pending import PendingRequest

CACHES = ("automatic", "breakpoints")

_MICROSECONDS_IN_A_MINUTE = 60_000_000


class Bills:
    """Follows one conversation. Give it the turns to charge, in order."""

    def __init__(self, app: App) -> None:
        self.timed_pauses = 0
        """The pauses between two turns whose length the history tells."""
        self.untimed_pauses = 0
        self.expiries = 0
        """The pauses that outlasted the cache."""
        self._app = app
        self._bills = {(way, cache): Bill(app.cache_prices) for way in WAYS for cache in CACHES}
        self._previous: PlayedTurn | None = None

    def charge(self, turn: PlayedTurn) -> None:
        if self._previous:
            self._pause(self._previous.at, turn.at)
        self._previous = turn

        for way, messages in turn.requests.items():
            blocks = [("tools", self._app.tokens_outside_messages), *map(_block, messages)]
            marked = _unlost_marks(turn.built) if way == "unlost" and turn.built else [len(messages) - 1]
            # Every way also marks its tools and instructions, which outlast any trimming. Block 0 is the tools.
            fixed_part = 1 if messages[0].message.role == "system" else 0
            breakpoints = [fixed_part, *(position + 1 for position in marked)]
            self._bills[way, "automatic"].automatic(blocks)
            self._bills[way, "breakpoints"].explicit(blocks, breakpoints)

    def costs(self) -> Counter[tuple[str, str]]:
        """The cost in uncached input tokens, by way and kind of cache."""
        return Counter({key: round(bill.cost) for key, bill in self._bills.items()})

    def _pause(self, start: int | None, end: int | None) -> None:
        if start is None or end is None:
            self.untimed_pauses += 1
            return
        self.timed_pauses += 1
        if end - start > self._app.cache_minutes * _MICROSECONDS_IN_A_MINUTE:
            self.expiries += 1
            for bill in self._bills.values():
                bill.expire()


def _block(item: CountedMessage) -> Block:
    message = item.message
    return (message.role, message.text, message.calls, message.call_id), item.tokens


def _unlost_marks(built: PendingRequest) -> Sequence[int]:
    """The positions of the messages with a cache breakpoint, in an app that marks the last message itself."""
    free = MOST_BREAKPOINTS - 2  # One is the app's own, and one is on the instructions.
    last = len(built.messages) - 1
    marked = [position for position in stable_ends(built.prompt, built.layout or []) if position != last][:free]
    if marked and ends_in_flux(built.prompt):
        return marked  # No later request repeats the last message, so unlost moves the app's breakpoint off it.
    return [*marked, last]
