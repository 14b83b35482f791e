"""A model of what a conversation's input costs under a provider's prompt cache. No entry ever expires."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field

LEAST_CACHED = 1024
"""A shorter prefix is not cached."""
LOOK_BACK = 20
"""How many blocks, up to a breakpoint, are searched for an entry."""

_READ, _WRITE, _STEP = 0.1, 1.25, 128

Block = tuple[Hashable, int]
"""What a message says, and its tokens."""


@dataclass
class Bill:
    """Tokens by how they were charged."""

    read: int = 0
    written: int = 0
    plain: int = 0
    _cached: set[int] = field(default_factory=set, repr=False)

    @property
    def tokens(self) -> int:
        return self.read + self.written + self.plain

    @property
    def cost(self) -> float:
        """In uncached input tokens."""
        return _READ * self.read + _WRITE * self.written + self.plain

    def explicit(self, blocks: Sequence[Block], breakpoints: Iterable[int]) -> None:
        """Charge a request as Anthropic and Bedrock do: an entry is written only at a breakpoint, a block's index."""
        keys, ends = _prefixes(blocks)
        points = [point for point in breakpoints if ends[point] >= LEAST_CACHED]
        searched = (index for point in points for index in range(max(0, point + 1 - LOOK_BACK), point + 1))
        read = max((ends[index] for index in searched if keys[index] in self._cached), default=0)
        self._cached.update(keys[point] for point in points)
        self._charge(ends, read, max((ends[point] for point in points), default=0) - read)

    def automatic(self, blocks: Sequence[Block]) -> None:
        """Charge a request as OpenAI does before GPT-5.6: any prefix seen before is read, and writing is free."""
        keys, ends = _prefixes(blocks)
        shared = max((end for key, end in zip(keys, ends, strict=True) if key in self._cached), default=0)
        self._cached.update(keys)
        self._charge(ends, shared - shared % _STEP if shared >= LEAST_CACHED else 0, 0)

    def _charge(self, ends: Sequence[int], read: int, written: int) -> None:
        self.read += read
        self.written += written
        self.plain += (ends[-1] if ends else 0) - read - written


def _prefixes(blocks: Sequence[Block]) -> tuple[list[int], list[int]]:
    keys, ends, key, end = [], [], 0, 0
    for said, tokens in blocks:
        keys.append(key := hash((key, said)))
        ends.append(end := end + tokens)
    return keys, ends
