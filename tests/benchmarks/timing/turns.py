"""The cost of a turn, and of opening a conversation, as the history grows."""

import gc
import shutil
from functools import cache

from tests.benchmarks.chats import Summarizer, english, exchanges
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone, peak_mib, together
from tests.benchmarks.timing.contestants import CONTESTANTS, LlamaIndexMemory, Unlost
from tests.benchmarks.timing.reporting import field, grid, number

ALLOWANCE = 120
TURNS, SECONDS, FEWEST_TURNS = 200, 1.5, 3


def stored(run, kind, messages, use):
    """A fresh copy of the file that this contestant has after so many messages."""
    copy = run.folder / f"{use}-{kind.__name__}-{messages}.db"
    if kind.file:
        original = _originals(run, messages)[kind.file]
        if isinstance(original, Unfinished):
            return original
        shutil.copy(original, copy)
    return copy


@cache
def _originals(run, messages):
    """unlost's is written with recall on, so that it has the text index that it would have gained turn by turn."""
    writers = Unlost, LlamaIndexMemory
    cells = [(kind, run.folder / f"{kind.file}-{messages}.db", messages) for kind in writers]
    return {kind.file: path for kind, path in zip(writers, together(ALLOWANCE, _write, cells), strict=True)}


async def _write(kind, path, messages):
    contestant = kind(path, Summarizer())
    await contestant.load(english(messages))
    await contestant.close()
    return path


async def take_turn(contestant, question, reply):
    await contestant.add(question)
    await contestant.prompt()
    await contestant.add(reply)


async def _measure(kind, path, messages, turns):
    # Another conversation first, so that imports and first-call costs are in no figure.
    other = kind(path.with_suffix(".other"), Summarizer())
    await other.load(english(100, seed=2))
    first, *rest = [tuple(map(kind.native, pair)) for pair in exchanges(1 + turns)]
    await take_turn(other, *map(kind.native, next(exchanges(1, seed=3))))
    await other.close()

    before = peak_mib()
    with Stopwatch() as opening:
        contestant = kind(path, Summarizer())
        if not kind.file:
            await contestant.load(english(messages))
        await take_turn(contestant, *first)
    gc.collect()
    gc.freeze()
    watch, taken = Stopwatch(), 0
    while taken < turns and (taken < FEWEST_TURNS or watch.wall < 1000 * SECONDS):
        with watch:
            await take_turn(contestant, *rest[taken])
        taken += 1
    return {"cpu": watch.cpu / taken, "wall": watch.wall / taken, "peak": peak_mib() - before, "open": opening.wall}


def _cell(run, kind, messages):
    path = stored(run, kind, messages, "turns")
    return (
        path if isinstance(path, Unfinished) else alone(ALLOWANCE, _measure, kind, path, messages, run.size(TURNS, 5))
    )


def section(run):
    few, many = run.size((1000, 100_000), (100, 200))
    results = {name: (_cell(run, kind, few), _cell(run, kind, many)) for name, kind in CONTESTANTS.items()}
    yield (
        "What does a turn cost as the history grows? A turn stores a question, builds the prompt and stores a reply. "
        f"Each time is the mean of up to {TURNS} turns. Only unlost and LlamaIndex Memory write to disk."
    )
    rows = {
        name: [field(short, "cpu"), *(field(long, key) for key in ("cpu", "wall", "peak"))]
        for name, (short, long) in results.items()
    }
    columns = [
        f"CPU ms, {few:,} messages",
        f"CPU ms, {many:,} messages",
        f"Wall ms, {many:,} messages",
        f"Peak MiB added, {many:,} messages",
    ]
    yield grid("Memory", columns, rows)
    yield (
        "LlamaIndex Memory's cost for a long history can differ tenfold between runs. SQLite does not choose the same "
        "index for its query in every database."
    )
    ours, theirs = (number(field(results[name][1], "open")) for name in ("unlost", "LlamaIndex Memory"))
    yield (
        f"Opening a conversation of {many:,} messages and taking its first turn takes {ours} ms with unlost, and "
        f"{theirs} ms with LlamaIndex Memory."
    )
