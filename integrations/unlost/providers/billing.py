"""Works out what a conversation's input costs under a provider's prompt cache. No service is called."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

LEAST_CACHED = 1024
"""The tokens of the shortest prefix that most models cache."""
LOOK_BACK = 20
"""How many blocks, up to a breakpoint, a provider searches for a cached prefix."""

_AUTOMATIC_STEP = 128
"""An automatic cache is read in multiples of this many tokens."""

Block = tuple[Hashable, int]
"""What a message says, and its tokens."""


class CachePrices(NamedTuple):
    """What a provider charges for cached input, as multiples of the price of an uncached token."""

    read: float = 0.1
    write: float = 1.25
    """The price of writing at a breakpoint. An automatic cache charges nothing extra for writing."""
    min_tokens: int = LEAST_CACHED
    """A shorter prefix is not cached."""


USUAL_PRICES = CachePrices()


class _Prefix(NamedTuple):
    """The blocks of a request from its start up to some block."""

    key: int
    tokens: int


@dataclass
class Bill:
    """The input tokens of a series of requests, by how they were charged. The cache lasts until `expire` is called."""

    prices: CachePrices = USUAL_PRICES
    read: int = 0
    written: int = 0
    plain: int = 0
    _cached: set[int] = field(default_factory=set, repr=False)

    @property
    def tokens(self) -> int:
        return self.read + self.written + self.plain

    @property
    def cost(self) -> float:
        """The number of uncached input tokens that would cost the same."""
        return self.prices.read * self.read + self.prices.write * self.written + self.plain

    def explicit(self, blocks: Sequence[Block], breakpoints: Iterable[int]) -> None:
        """Charges a request as Anthropic and Bedrock do, which cache a prefix only if it ends at a breakpoint.

        Args:
            blocks: The request from head to tail.
            breakpoints: The indexes of the blocks that carry a breakpoint.
        """
        prefixes = _prefixes(blocks)
        usable = [index for index in breakpoints if prefixes[index].tokens >= self.prices.min_tokens]
        read = marked = 0
        for index in usable:
            searched = prefixes[max(0, index + 1 - LOOK_BACK) : index + 1]
            read = max(read, self._longest_cached(searched))
            marked = max(marked, prefixes[index].tokens)
        self._cached.update(prefixes[index].key for index in usable)
        self._charge(blocks, read=read, written=marked - read)

    def automatic(self, blocks: Sequence[Block]) -> None:
        """Charges a request as OpenAI does before GPT-5.6: any prefix seen before is read, and writing is free."""
        prefixes = _prefixes(blocks)
        shared = self._longest_cached(prefixes)
        read = shared - shared % _AUTOMATIC_STEP if shared >= self.prices.min_tokens else 0
        self._cached.update(prefix.key for prefix in prefixes)
        self._charge(blocks, read=read, written=0)

    def expire(self) -> None:
        """Empties the cache, as a long pause between two requests does."""
        self._cached.clear()

    def _longest_cached(self, prefixes: Sequence[_Prefix]) -> int:
        return max((prefix.tokens for prefix in prefixes if prefix.key in self._cached), default=0)

    def _charge(self, blocks: Sequence[Block], *, read: int, written: int) -> None:
        total = sum(tokens for _, tokens in blocks)
        self.read += read
        self.written += written
        self.plain += total - read - written


def _prefixes(blocks: Sequence[Block]) -> list[_Prefix]:
    prefixes = []
    key = total = 0
    for content, tokens in blocks:
        key = hash((key, content))
        total += tokens
        prefixes.append(_Prefix(key, total))
    return prefixes
