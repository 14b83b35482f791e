"""The queue as a prompt shows it, and where to divide it when it is too long. Pure policy."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from unlost.memory.options import KEPT, Options
from unlost.memory.window.allocation import TokenAllocation
from unlost.prompt.parts import CountedMessage, Turn, size
from unlost.prompt.trimming import Trimmer
from unlost.prompt.turns import starts_turn, turns_of
from unlost.tokens.counter import TokenCounter, tokens_once

_STEP_BATCH = 1 / 3


class Boundary(NamedTuple):
    through: int
    pinned: int | None = None


class Window(NamedTuple):
    finished: tuple[Turn, ...] = ()
    running: Turn | None = None
    """None when the question has not been stored yet."""
    left_out: Mapping[int, str] = {}
    """Why each message of the queue that is in neither is not."""

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.finished, self.running) if self.running else self.finished


def window_of(
    queue: Sequence[CountedMessage],
    options: Options,
    counter: TokenCounter,
    derived: dict[str, Any],
    *,
    asking: bool,
    run: Collection[str] = (),
) -> Window:
    """`asking`: a question is on its way, so every stored turn is over. `run`: the keys of the caller's own turn.

    The turns that an earlier call made of the same queue are in `derived`, and are not made again.
    """
    own = _last_question(queue, lambda item: item.key in run) if run else None
    start = (_last_question(queue, bool) or 0) if own is None else own
    others = [] if own is None else [item for item in queue[start:] if item.key not in run]
    counted_by, first, through, count, known = derived.get("window", (None, None, None, 0, Window()))
    if not (0 < count <= start and counted_by is counter and queue[0] is first and queue[count - 1] is through):
        count, known = 0, Window()
    if count < start:
        known = _extended(known, queue[count:start], options, counter)
        derived["window"] = counter, queue[0], queue[start - 1], start, known
    latest = [item for item in queue[start:] if item.key in run] if others else queue[start:]
    window = _extended(known, latest, options, counter, running=not asking)
    if others:
        return window._replace(left_out={**window.left_out, **{item.seq: "belongs to another run" for item in others}})
    return window


def shortened(window: Window, room: TokenAllocation, summary: int, options: Options, trimmer: Trimmer) -> Window:
    """With large tool results cut, and the running turn's steps cut so as to leave the summary its room.

    While all of it fits, nothing is cut unless the app has set a size for results.
    """
    fits = size(window.turns) + summary <= (room.capacity if summary else room.soft)
    if fits and options.result_tokens is None:
        return window
    finished = tuple([trimmer.results(turn, options.result_limit) for turn in window.finished])
    if not fits:  # A tool loop that would push every turn out, and then itself, keeps the ends of its results.
        free, limit = room.soft - max(room.summary, summary), options.max_tokens
        most = max(kept := int(KEPT * free), free - room.recall)
        finished = tuple([trimmer.earlier_steps(one, kept, limit) if one.tokens > most else one for one in finished])
    if (turn := window.running) is None:
        return window._replace(finished=finished)
    asked, turn = turn.tokens - size(turn.rest), trimmer.results(turn, options.result_limit)
    spare = room.hard - asked
    # If the question itself will be cut, its steps get a part of the room.
    allowed = asked + (room.hard // 3 if spare < 0 else max(spare - room.summary, spare // 2))
    if not fits:
        # Recalled messages stand before the steps, so squeezing them would change the prefix at every step.
        spared = min(room.recall, max(0, spare) // 8) if summary else 0
        turn = _cut_in_batches(turn, allowed - spared, options.max_tokens, trimmer)
        if turn.tokens > allowed and len(turn.steps) == 1:  # Otherwise its earlier steps are evicted first.
            turn = trimmer.last_step(turn, allowed)
    return Window(finished, turn, window.left_out)


def overflow(window: Window, room: TokenAllocation, summary: int, head: int) -> Boundary:
    """Where an eviction ends: about half of the capacity stays in use, and the last exchange if it can."""
    running = window.running
    used = running.tokens if running else 0
    if running and used > room.hard - room.summary and len(steps := running.steps) > 1:
        first = len(steps) - 1
        used -= sum(map(size, steps[:first]))
        while first > 1 and (used := used + size(steps[first - 1])) <= KEPT * (room.hard - room.summary):
            first -= 1
        return Boundary(steps[first][0].seq - 1, running.user and running.user.seq)
    through = running.items[0].seq - 1 if running else head
    kept = max(KEPT * room.capacity - summary, 0.4 * (room.capacity - summary))
    for age, turn in enumerate(reversed(window.finished)):
        used += turn.tokens
        if used > (kept if age else room.soft - max(room.summary, summary)):
            break
        through = turn.items[0].seq - 1
    return Boundary(through)


def foreseen(window: Window, room: TokenAllocation) -> Boundary | None:
    """Where the next eviction can end, chosen before the queue is full."""
    gone = 0
    for turn, following in pairwise(window.finished):
        gone += turn.tokens
        if gone >= (1 - KEPT) * room.capacity or following is window.finished[-1]:
            return Boundary(following.items[0].seq - 1)
    return None


def _cut_in_batches(turn: Turn, room: int, limit: int, trimmer: Trimmer) -> Turn:
    """The turn within `room`. Its newest steps stay whole, and are cut together once they add up to a batch."""
    if turn.tokens <= room or len(steps := turn.steps) < 2:
        return turn
    batch = max(1, int(_STEP_BATCH * (room - turn.tokens + size(turn.rest))))
    ends = list(accumulate(map(size, steps)))
    first = bisect_left(ends, ends[-1] - ends[-1] % batch)  # The step that began this batch.
    older = replace(turn, rest=turn.rest[: sum(map(len, steps[: first + 1]))])
    cut = trimmer.earlier_steps(older, room - batch + ends[first] % batch, limit)
    return trimmer.earlier_steps(replace(turn, rest=(*cut.rest, *turn.rest[len(older.rest) :])), room, limit)


def _last_question(queue: Sequence[CountedMessage], test: Callable[[CountedMessage], bool]) -> int | None:
    return next((i for i in reversed(range(len(queue))) if starts_turn(queue[i].message) and test(queue[i])), None)


def _extended(
    window: Window, items: Sequence[CountedMessage], options: Options, counter: TokenCounter, *, running: bool = False
) -> Window:
    # A stored count holds the full estimate of what cannot be sized.
    items = [one if one.message.is_plain else one._replace(tokens=tokens_once(one.message, counter)) for one in items]
    turns = list(turns_of(items, counter))
    shown = {item.seq for turn in turns for item in turn.items}
    left_out = {item.seq: "a result whose call is missing" for item in items if item.seq not in shown}
    last = turns.pop() if running and turns else None
    if not options.keep_tool_traffic:
        turns = [bare for turn in turns if (bare := _without_traffic(turn, left_out)).items]
    return Window((*window.finished, *turns), last, {**window.left_out, **left_out} if left_out else window.left_out)


def _without_traffic(turn: Turn, left_out: dict[int, str]) -> Turn:
    """A turn that ends with a tool's result keeps that step, which is its answer: structured output comes so."""
    answer = turn.steps[-1] if turn.rest and turn.rest[-1].message.role == "tool" and turn.rest[-1].seq else []
    earlier = turn.rest[: len(turn.rest) - len(answer)]
    traffic = {item.seq for item in earlier if item.message.calls or item.message.role == "tool"}
    left_out.update(dict.fromkeys(traffic - {0}, "tool traffic of a finished turn"))
    return replace(turn, rest=(*(item for item in earlier if item.seq not in traffic), *answer))
