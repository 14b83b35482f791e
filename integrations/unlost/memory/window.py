"""The queue as a prompt shows it, and where to divide it when it is too long. Pure policy."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from unlost.memory.options import KEPT, Options
from unlost.memory.state import Item
from unlost.memory.trimming import Trimmer
from unlost.turns import paired

Turn = list[Item]

_STUB = 64
"""A step that is cut to this size still shows what was called, and the handle of what came back."""


class Room(NamedTuple):
    """The tokens left for the summary, the queue and recalled messages."""

    hard: int
    soft: int
    """`hard`, less what later stages have claimed. Only the running turn may go past it."""
    summary: int
    recall: int

    @property
    def capacity(self) -> int:
        """What the summary and the queue can count on. They also grow into whatever recall leaves unused."""
        return self.soft - self.recall


class Boundary(NamedTuple):
    through: int
    pinned: int | None = None


@dataclass(frozen=True, slots=True)
class Window:
    finished: list[Turn]
    """With large tool results cut already."""
    running: Turn
    """Uncut. Empty when the question has not been stored yet."""
    left_out: dict[int, str]
    """Why each message of the queue that is in neither is not."""

    @property
    def tokens(self) -> int:
        return sum(map(size, self.finished))


def size(items: Iterable[Item]) -> int:
    return sum([item.tokens for item in items])


def shape(
    queue: Sequence[Item], options: Options, trimmer: Trimmer, *, asking: bool, run: Collection[str] = ()
) -> Window:
    """`asking`: a question is on its way, so every stored turn is over. `run`: the keys of the caller's own turn."""
    left_out: dict[int, str] = {}
    question = (
        next((item for item in reversed(queue) if item.key in run and item.message.role == "user"), None)
        if run
        else None
    )
    if question:
        left_out = {
            item.seq: "belongs to another run" for item in queue if item.seq > question.seq and item.key not in run
        }
        queue = [item for item in queue if item.seq not in left_out]
    has_tools = any(item.message.calls or item.message.role == "tool" for item in queue)
    turns: list[Turn] = []
    for item in _repaired(queue, options, left_out) if has_tools else queue:
        if item.message.role == "user" or not turns:
            turns.append([item])
        else:
            turns[-1].append(item)
    running = turns.pop() if turns and not asking else []
    if has_tools:
        turns = [shown for turn in turns if (shown := _finished(turn, options, trimmer, left_out))]
    return Window(turns, running, left_out)


def squeezed(turn: Turn, room: int, options: Options, trimmer: Trimmer) -> Turn:
    """The running turn, cut as little as will fit `room`: earlier steps first, then the last. Not its question."""
    steps = _steps(turn)
    last = len(turn) - len(steps[-1]) if steps else len(turn)

    def cut(earlier: int | None, latest: int | None) -> Turn:
        def one(item: Item, cap: int | None) -> Item:
            if item.message.role == "user" or (cap is None and item.message.role != "tool"):
                return item
            return trimmer.to(
                item,
                min(cap or options.result_limit, options.result_limit) if item.message.role == "tool" else cap or 0,
            )

        return [one(item, earlier if index < last else latest) for index, item in enumerate(turn)]

    shown = cut(None, None)
    # Caps halve rather than follow the room exactly, so that the prefix stays the same for several steps.
    for cap in _halving(options.max_tokens, _STUB):
        if size(shown) <= room:
            return shown
        shown = cut(cap, None)
    if len(steps) > 1:
        return shown  # Its earlier steps are evicted before its last one is cut.
    for cap in _shrinking(max(item.tokens for item in shown) if shown else 0, room):
        if size(shown) <= room:
            break
        shown = cut(_STUB, cap)
    return shown


def overflow(window: Window, running: Turn, room: Room, summary: int, head: int) -> Boundary:
    """Where an eviction ends: about half of the capacity stays in use, and the last exchange if it can."""
    used = size(running)
    steps = _steps(running)
    if used > room.hard - room.summary and len(steps) > 1:
        asked = running[0].seq if running[0].message.role == "user" else None
        used = size(running) - sum(map(size, steps[:-1]))
        while len(steps) > 2 and used + size(steps[-2]) <= KEPT * (room.hard - room.summary):
            used += size(steps[-2])
            steps[-2:] = [steps[-2] + steps[-1]]
        return Boundary(steps[-1][0].seq - 1, asked)
    through = running[0].seq - 1 if running else head
    for age, turn in enumerate(reversed(window.finished)):
        used += size(turn)
        if used > (KEPT * room.capacity - summary if age else room.soft - room.summary):
            break
        through = turn[0].seq - 1
    return Boundary(through)


def foreseen(window: Window, room: Room) -> Boundary | None:
    """Where the next eviction can end, chosen before the queue is full."""
    gone = 0
    for turn, following in zip(window.finished, window.finished[1:], strict=False):
        gone += size(turn)
        if gone >= (1 - KEPT) * room.capacity or following is window.finished[-1]:
            return Boundary(following[0].seq - 1)
    return None


def _steps(turn: Turn) -> list[Turn]:
    """What follows a turn's question, as assistant messages each with its results."""
    steps: list[Turn] = []
    for item in turn:
        if item.message.role == "assistant":
            steps.append([item])
        elif steps:
            steps[-1].append(item)
    return steps


def _repaired(queue: Sequence[Item], options: Options, left_out: dict[int, str]) -> list[Item]:
    placed = paired([item.message for item in queue])
    items = [Item(0, 0, m, options.counter.message(m)) if index is None else queue[index] for index, m in placed]
    kept = {item.seq for item in items}
    left_out.update((item.seq, "a result whose call is missing") for item in queue if item.seq not in kept)
    return items


def _finished(turn: Turn, options: Options, trimmer: Trimmer, left_out: dict[int, str]) -> Turn:
    if options.keep_tool_traffic:
        return [trimmer.to(item, options.result_limit) if item.message.role == "tool" else item for item in turn]
    traffic = {item.seq for item in turn if item.message.calls or item.message.role == "tool"}
    left_out.update(dict.fromkeys(traffic - {0}, "tool traffic of a finished turn"))
    return [item for item in turn if item.seq not in traffic]


def _halving(start: int, least: int) -> Iterable[int]:
    while start > least:
        start = max(least, start // 2)
        yield start
    yield least


def _shrinking(start: int, room: int) -> Iterable[int]:
    start = min(start, max(1, room))
    while start > 1:
        start = max(1, start * 3 // 4)
        yield start
    yield 1
