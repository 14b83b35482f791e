"""The queue as a prompt shows it, and where to divide it when it is too long. Pure policy."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from unlost.memory.allocation import TokenAllocation
from unlost.memory.eviction.outcome import Boundary
from unlost.memory.options import KEPT, Options
from unlost.prompt.parts import CountedMessage, Turn, total_tokens
from unlost.prompt.trimming import Trimmer
from unlost.prompt.turns import starts_turn, turns_of
from unlost.tokens.counter import TokenCounter, cached_count

_LEAST_KEPT = 0.3
"""Of the room that the queue has."""
RECENT = 3
_RECENT_SHARE, _RECENT_OF_ROOM = 0.51, 0.65
"""The most that recent turns are sure of: of the whole budget, and of what the app's own text leaves of it."""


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


def with_cut_results(window: Window, room: TokenAllocation, held: int, options: Options, trimmer: Trimmer) -> Window:
    """With oversized tool results cut, and a last step that could not stay otherwise.

    While all of it fits, nothing is cut unless the app has set a size for results.
    """
    fits = total_tokens(window.turns) + held <= (room.capacity if held else room.soft)
    if fits and options.result_tokens is None:
        return window
    finished = tuple([trimmer.results(turn, options.result_limit) for turn in window.finished])
    if (turn := window.running) is None:
        return window._replace(finished=finished)
    asked, turn = turn.tokens - total_tokens(turn.rest), trimmer.results(turn, options.result_limit)
    spare = room.hard - asked
    # If the question itself will be cut, its steps get a part of the room.
    allowed = asked + (room.hard // 3 if spare < 0 else max(spare - held, spare // 2))
    if not fits and turn.tokens > allowed and len(turn.steps) == 1:  # Otherwise its earlier steps are evicted first.
        turn = trimmer.last_step(turn, allowed)
    return Window(finished, turn, window.left_out)


def with_masks(window: Window, kept: int, trimmer: Trimmer) -> Window:
    """With all but the newest `kept` to twice `kept` tool results cut to their markers, so `kept` change at once."""
    results = [item for turn in window.turns for item in turn.rest if item.message.role == "tool" and item.seq]
    if (count := (len(results) - kept) // kept * kept) <= 0:
        return window
    through = results[count - 1].seq
    if window.running and window.running.rest:  # The model has yet to read the last step's.
        through = min(through, window.running.steps[-1][0].seq)

    def masked(turn: Turn) -> Turn:
        rest = tuple(trimmer.to(i, 1) if i.message.role == "tool" and 0 < i.seq <= through else i for i in turn.rest)
        return turn if total_tokens(rest) == total_tokens(turn.rest) else replace(turn, rest=rest)

    return Window(tuple(map(masked, window.finished)), window.running and masked(window.running), window.left_out)


def overflow(window: Window, room: TokenAllocation, held: int, newest: int, budget: int) -> Boundary:
    """Where an eviction ends, so that about half of the capacity stays in use.

    The last three turns stay if they take half of the `budget`, and the last one if it fits at all.

    Args:
        held: what summaries and earlier words are expected to take.
        newest: the seq of the queue's last message.
    """
    running = window.running
    used = running.tokens if running else 0
    if running and used > room.hard - held and len(running.steps) > 1:
        return _within_turn(running, int(KEPT * (room.hard - held)))
    through = running.items[0].seq - 1 if running else newest
    kept = max(KEPT * room.capacity - held, _LEAST_KEPT * (room.capacity - held))
    recent = 0
    for age, turn in enumerate(reversed(window.finished)):
        recent += turn.tokens
        is_recent = age < RECENT and recent <= min(_RECENT_SHARE * budget, _RECENT_OF_ROOM * room.soft)
        if age == 0 and used + recent > room.soft - held and _has_steps_to_lose(turn, room.soft - used):
            return _within_turn(turn, int(kept) - used)
        if used + recent > (room.soft if age == 0 or is_recent else kept):
            break
        through = turn.items[0].seq - 1
    return Boundary(through)


def _has_steps_to_lose(turn: Turn, room: int) -> bool:
    """Whether its question and its answer would fit without them."""
    steps = turn.steps
    return len(steps) > 1 and turn.tokens - total_tokens(turn.rest) + total_tokens(steps[-1]) <= room


def _within_turn(turn: Turn, room: int) -> Boundary:
    """The question stays, with the last step and those before it that fit. The first step goes in any case."""
    steps = turn.steps
    first = len(steps) - 1
    used = turn.tokens - total_tokens(turn.rest) + total_tokens(steps[first])
    while first > 1 and (used := used + total_tokens(steps[first - 1])) <= room:
        first -= 1
    return Boundary(steps[first][0].seq - 1, turn.user and turn.user.seq)


def foreseen(window: Window, room: TokenAllocation) -> Boundary | None:
    """Where the next eviction can end, chosen before the queue is full."""
    gone = 0
    for turn, following in pairwise(window.finished):
        gone += turn.tokens
        if gone >= (1 - KEPT) * room.capacity or following is window.finished[-RECENT:][0]:
            return Boundary(following.items[0].seq - 1)
    return None


def _last_question(queue: Sequence[CountedMessage], test: Callable[[CountedMessage], bool]) -> int | None:
    return next((i for i in reversed(range(len(queue))) if starts_turn(queue[i].message) and test(queue[i])), None)


def _extended(
    window: Window, items: Sequence[CountedMessage], options: Options, counter: TokenCounter, *, running: bool = False
) -> Window:
    # A stored count holds the full estimate of what cannot be sized.
    items = [one if one.message.is_plain else one._replace(tokens=cached_count(one.message, counter)) for one in items]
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
