"""Groups the queue's messages into the turns that a prompt shows, and cuts their tool results."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from unlost.memory.allocation import TokenAllocation
from unlost.memory.options import Options
from unlost.prompt.parts import CountedMessage, Turn, total_tokens
from unlost.prompt.trimming import Trimmer
from unlost.prompt.turns import starts_turn, turns_of
from unlost.tokens.counter import TokenCounter, cached_count

RECENT = 3
"""How many of the last turns count as recent. They are the last to be left out."""


class Window(NamedTuple):
    """The turns that a prompt shows."""

    finished: tuple[Turn, ...] = ()
    running: Turn | None = None
    """The turn that the prompt is for. It is None if that turn's question is not stored yet."""
    left_out: Mapping[int, str] = {}
    """For each message of the queue that is in none of these turns, by its seq, the reason why."""

    @property
    def turns(self) -> tuple[Turn, ...]:
        return (*self.finished, self.running) if self.running else self.finished


class _Grouped(NamedTuple):
    """The turns that an earlier prompt made of the queue's first `length` messages."""

    window: Window
    length: int
    first: CountedMessage
    last: CountedMessage
    counter: TokenCounter

    def starts(self, queue: Sequence[CountedMessage]) -> bool:
        """Whether the queue still begins with those very messages."""
        return queue[0] is self.first and queue[self.length - 1] is self.last


def window_of(
    queue: Sequence[CountedMessage],
    options: Options,
    counter: TokenCounter,
    derived: dict[str, Any],
    *,
    asking: bool,
    run: Collection[str] = (),
) -> Window:
    """Groups the queue into turns.

    Args:
        derived: The conversation's cache, so that turns which were grouped for an earlier prompt are not grouped again.
        asking: Whether a new question is on its way, so that every stored turn is over.
        run: The keys of the caller's own turn. What other runs have added since its question is left out.
    """
    own_start = _last_question(queue, lambda item: item.key in run) if run else None
    start = own_start
    if start is None:
        start = _last_question(queue, lambda item: True) or 0
    finished = _finished_turns(queue, start, options, counter, derived)

    last_turn = queue[start:]
    if own_start is None:
        return _extended(finished, last_turn, options, counter, running=not asking)
    own = [item for item in last_turn if item.key in run]
    others = {item.seq: "belongs to another run" for item in last_turn if item.key not in run}
    window = _extended(finished, own, options, counter, running=not asking)
    return window._replace(left_out={**window.left_out, **others}) if others else window


def _finished_turns(
    queue: Sequence[CountedMessage], end: int, options: Options, counter: TokenCounter, derived: dict[str, Any]
) -> Window:
    """Groups the queue's first `end` messages, going on from where the last prompt stopped if it can."""
    window, done = Window(), 0
    known: _Grouped | None = derived.get("window")
    if known and known.length <= end and known.counter is counter and known.starts(queue):
        window, done = known.window, known.length
    if done < end:
        window = _extended(window, queue[done:end], options, counter)
        derived["window"] = _Grouped(window, end, queue[0], queue[end - 1], counter)
    return window


def with_cut_results(
    window: Window, room: TokenAllocation, head_tokens: int, options: Options, trimmer: Trimmer
) -> Window:
    """Cuts the tool results that are too large, and a running turn's only step if that could not stay otherwise.

    While everything fits, nothing is cut unless the app has set `result_tokens`.
    """
    available = room.capacity if head_tokens else room.soft  # With no head, nothing has left, so recall needs no room.
    fits = total_tokens(window.turns) + head_tokens <= available
    if fits and options.result_tokens is None:
        return window
    finished = tuple([trimmer.cut_results(turn, options.result_limit) for turn in window.finished])
    if window.running is None:
        return window._replace(finished=finished)

    question_tokens = window.running.tokens - total_tokens(window.running.rest)
    running = trimmer.cut_results(window.running, options.result_limit)
    spare = room.hard - question_tokens
    # If the question itself will be cut, its steps still get a third of the room.
    for_steps = room.hard // 3 if spare < 0 else max(spare - head_tokens, spare // 2)
    allowed = question_tokens + for_steps
    # A turn with several steps is not cut here, because its earlier steps are evicted first.
    if not fits and running.tokens > allowed and len(running.steps) == 1:
        running = trimmer.cut_last_step(running, allowed)
    return Window(finished, running, window.left_out)


def with_masks(window: Window, kept: int, trimmer: Trimmer) -> Window:
    """Cuts old tool results down to their markers, and keeps at least the newest `kept`.

    Results are masked `kept` at a time, so that the prompt's prefix seldom changes.
    """
    results = [item for turn in window.turns for item in turn.rest if item.message.role == "tool" and item.seq]
    batches = (len(results) - kept) // kept
    if batches <= 0:
        return window
    through = results[batches * kept - 1].seq
    if window.running and window.running.rest:  # The model has yet to read the results of the last step.
        through = min(through, window.running.steps[-1][0].seq)

    def masked_item(item: CountedMessage) -> CountedMessage:
        is_old_result = item.message.role == "tool" and 0 < item.seq <= through
        return trimmer.cut_message(item, 1) if is_old_result else item

    def masked(turn: Turn) -> Turn:
        rest = tuple(map(masked_item, turn.rest))
        return turn if total_tokens(rest) == total_tokens(turn.rest) else replace(turn, rest=rest)

    return Window(tuple(map(masked, window.finished)), window.running and masked(window.running), window.left_out)


def _last_question(queue: Sequence[CountedMessage], accepts: Callable[[CountedMessage], bool]) -> int | None:
    for index in reversed(range(len(queue))):
        if starts_turn(queue[index].message) and accepts(queue[index]):
            return index
    return None


def _extended(
    window: Window, items: Sequence[CountedMessage], options: Options, counter: TokenCounter, *, running: bool = False
) -> Window:
    """Adds these messages to the window as turns. With `running`, the last of them is the running turn."""
    # A stored count has the full estimate for a part that cannot be sized, and this counter may know better.
    items = [
        item if item.message.is_plain else item._replace(tokens=cached_count(item.message, counter)) for item in items
    ]
    turns = list(turns_of(items, counter))
    shown = {item.seq for turn in turns for item in turn.items}
    left_out = {item.seq: "a result whose call is missing" for item in items if item.seq not in shown}
    running_turn = turns.pop() if running and turns else None
    if not options.keep_tool_traffic:
        stripped = [_without_tool_traffic(turn, left_out) for turn in turns]
        turns = [turn for turn in stripped if turn.items]
    all_left_out = {**window.left_out, **left_out} if left_out else window.left_out
    return Window((*window.finished, *turns), running_turn, all_left_out)


def _without_tool_traffic(turn: Turn, left_out: dict[int, str]) -> Turn:
    """Drops a finished turn's calls and results, and adds them to `left_out`.

    A turn that ends with a tool's result keeps that last step. It is the answer, as with structured output.
    """
    ends_with_result = turn.rest and turn.rest[-1].message.role == "tool" and turn.rest[-1].seq
    answer = turn.steps[-1] if ends_with_result else []
    earlier = turn.rest[: len(turn.rest) - len(answer)]
    traffic = {item.seq for item in earlier if item.message.calls or item.message.role == "tool"}
    left_out.update({seq: "tool traffic of a finished turn" for seq in traffic if seq})
    kept = [item for item in earlier if item.seq not in traffic]
    return replace(turn, rest=(*kept, *answer))
