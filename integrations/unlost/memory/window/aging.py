"""What old turns give up before any of the user's words leave: long answers, and tool results. Pure policy."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from statistics import median_low
from typing import Any

from unlost.memory.options import KEPT, Options
from unlost.memory.window.queue import Boundary, Window
from unlost.memory.wording import MemoryWording, filled
from unlost.messages import Message
from unlost.prompt.parts import CountedMessage, Trim, Turn, size
from unlost.prompt.trimming import Trimmer
from unlost.search.chunks import spans
from unlost.search.indexing import thinking_end
from unlost.tokens import TokenCounter

SEVERAL = 3
"""How many more turns a batch makes room for, so that its prefix lasts."""
_WHOLE = 0.15
"""The share of the queue's room that stays for whole turns. The last turn stays whole in any case."""
_FULL, _EASED = 0.8, 0.7
"""If shortening leaves the queue fuller than the first, the oldest turns leave until it is at the second."""
_LEAST_FULL, _LEAST_EASED = 0.5, 0.35
"""How far those two fall where turns are so long that the rest of the room would not hold several."""
_SAMPLE = 8
_WORTH = 3
"""An answer is shortened if it is this many times as long as its lead."""


def lead_of(item: CountedMessage, length: int, wording: MemoryWording, counter: TokenCounter) -> CountedMessage:
    """An answer as its first `length` bytes or so and its handle, if it is much longer than that."""
    message = item.message
    if message.role != "assistant" or message.calls or len(message.text.encode(errors="replace")) < _WORTH * length:
        return item
    if (lead := message.derived.get(key := ("lead", length, item.seq))) is None:
        text = message.text[thinking_end(message.text) :].strip()
        start = " ".join(text[: next(spans(text, length), (0, 0))[1]].replace("```", "").split())
        short = Message.of("assistant", filled(wording.shortened, lead=start, handle=item.seq))
        short = short.replace(name=name) if (name := message.data.get("name")) else short
        lead = item._replace(message=short, tokens=counter.message(short), trim=Trim(item, lead=length))
        message.derived[key] = lead
    return lead


def with_leads(window: Window, through: int, options: Options, derived: dict[str, Any]) -> Window:
    """With the turns up to `through` shortened. `derived` holds them from the last call."""
    if not (count := _count(window.finished, through)):
        return window
    length, first, last, turns, left_out = derived.get("leads", (0, None, None, (), {}))
    if length != options.lead_length or first is not window.finished[0] or last is not window.finished[count - 1]:
        turns = tuple(_brief(turn, options) for turn in window.finished[:count])
        shown = {item.seq for turn in turns for item in turn.items}
        gone = (item.seq for turn in window.finished[:count] for item in turn.rest if item.seq not in shown)
        left_out = dict.fromkeys(filter(None, gone), "tool traffic of an old turn")
        derived["leads"] = options.lead_length, window.finished[0], window.finished[count - 1], turns, left_out
    return Window((*turns, *window.finished[count:]), window.running, {**window.left_out, **left_out})


def to_shorten(turns: Sequence[Turn], done: int, room: int, most: int, options: Options) -> int | None:
    """How far to shorten the turns of a full queue, or None if that would save too little to be worth a new prefix.

    The last turn stays whole unless it is larger than `most`, when it would otherwise push every turn out.
    """
    if turns and turns[-1].tokens > most >= _brief(turns[-1], options).tokens:
        return max(item.seq for item in turns[-1].items)
    first, last, whole = _count(turns, done), len(turns) - 1, size(turns[-1:])
    while last > first and (whole := whole + turns[last - 1].tokens) <= _WHOLE * room:
        last -= 1
    savings = [turn.tokens - _brief(turn, options).tokens for turn in turns[first:last]]
    if not savings or 2 * sum(savings) < size(turns[first:last]):
        return None
    used, kept = size(turns), min(KEPT * room, room - SEVERAL * _usual_size(turns[-_SAMPLE:]))
    for index, saved in enumerate(savings, first):
        if (used := used - saved) <= kept or index == last - 1:
            return turns[index + 1].items[0].seq - 1
    return None


def to_evict(turns: Sequence[Turn], done: int, room: int, summary: int, *, ahead: bool = False) -> Boundary | None:
    """Which of the shortened turns leave, if any must. `ahead` asks what the next shortening will need.

    `summary` is what a first summary would take of the room, so evicting less than that frees nothing.
    """
    count = _count(turns, done)
    used = size(turns[:count]) + max(size(turns[-1:]), _WHOLE * room) if ahead else size(turns)
    usual = _usual_size(turns[-_SAMPLE:])
    full = max(_LEAST_FULL * room, min(_FULL * room, room + summary - (SEVERAL - 1) * usual))
    eased = max(_LEAST_EASED * (room - summary), min(_EASED * room, room - summary - SEVERAL * usual))
    if used <= (min(KEPT * room, full) if ahead else full):
        return None
    excess = max(used, full) - eased
    gone = next((index + 1 for index in range(count) if (excess := excess - turns[index].tokens) <= 0), count)
    return Boundary(turns[gone].items[0].seq - 1) if gone < len(turns) and size(turns[:gone]) > summary else None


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
        return turn if size(rest) == size(turn.rest) else replace(turn, rest=rest)

    return Window(tuple(map(masked, window.finished)), window.running and masked(window.running), window.left_out)


def _usual_size(turns: Sequence[Turn]) -> int:
    """Of a turn as it was spoken."""
    return median_low([size(item.whole for item in turn.items) for turn in turns] or [0])


def _count(turns: Sequence[Turn], through: int) -> int:
    return bisect_right(turns, through, key=lambda turn: turn.items[0].seq) if through else 0


def _brief(turn: Turn, options: Options) -> Turn:
    """The user's words and the lead of the answer. A turn that ends in a tool's result keeps that step."""
    rest = [item.whole for item in turn.rest]
    last = turn.steps[-1] if rest and rest[-1].message.role == "tool" else []
    answers = [item for item in rest[: len(rest) - len(last)] if item.message.role != "tool" and not item.message.calls]
    kept = (*(lead_of(item, options.lead_length, options.wording, options.counter) for item in answers), *last)
    return turn if kept == turn.rest else replace(turn, rest=kept)
