"""What one conversation's requests cost, with and without unlost, under the two kinds of prompt cache."""

from collections import Counter
from collections.abc import Sequence

from unlost.messages.message import Message
from unlost.providers.billing import Bill, Block
from unlost.providers.caching import MOST_BREAKPOINTS, ends_in_flux, stable_ends
from unlost.reports.replay.playing import App, Call

WAYS = ("whole", "trimmed", "unlost")
CACHES = ("automatic", "breakpoints")

_MINUTE = 60_000_000


class Bills:
    def __init__(self, app: App, lifetime: float) -> None:
        self._app, self._lifetime = app, lifetime * _MINUTE
        self._bills: dict[tuple[str, str], Bill] = {}
        self._closed = Counter[tuple[str, str]]()
        self._blocks: dict[int, tuple[Message, Block]] = {}
        self._last: int | None = None

    def charge(self, call: Call) -> None:
        if call.at is not None and self._last is not None and call.at - self._last > self._lifetime:
            self._closed, self._bills = self.costs(), {}
        self._last = call.at
        for way, items in (("whole", call.whole), ("trimmed", call.trimmed)):
            self._send(way, [(id(item.message), item.tokens) for item in items], [len(items) - 1])
        if sent := call.sent:
            known = self._blocks  # Most of a request is the last one's messages, which need no counting again.
            self._blocks = {id(one): known.get(id(one)) or (one, self._block(one)) for one in sent.messages}
            ends = stable_ends(sent.prompt, sent.layout or [])[: MOST_BREAKPOINTS - 1]
            if not (ends and ends_in_flux(sent.prompt)):  # Only then is the app's own breakpoint moved.
                ends.append(len(sent.messages) - 1)
            self._send("unlost", [self._blocks[id(one)][1] for one in sent.messages], ends)

    def costs(self) -> Counter[tuple[str, str]]:
        """By way and kind of cache, in uncached input tokens."""
        return self._closed + Counter({key: round(bill.cost) for key, bill in self._bills.items()})

    def _block(self, message: Message) -> Block:
        said = (message.role, message.text, message.calls, message.call_id)
        return hash(said), self._app.budget.counter.message(message)

    def _send(self, way: str, messages: Sequence[Block], ends: Sequence[int]) -> None:
        blocks = [("tools", self._app.outside), *messages]
        self._bills.setdefault((way, "automatic"), Bill()).automatic(blocks)
        self._bills.setdefault((way, "breakpoints"), Bill()).explicit(blocks, [end + 1 for end in ends])
