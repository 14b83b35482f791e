"""The cost of a turn, and of opening a conversation, as the history grows."""

import gc
import shutil
from functools import cache

from tests.benchmarks.chats import Summarizer, english, exchanges
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, peak_mib, processes, together
from tests.benchmarks.timing.contestants import (
    CONTESTANTS,
    DEFAULT,
    LlamaIndexMemory,
    UnlostInMemory,
    UnlostRecalling,
    UnlostRecallingInMemory,
)
from tests.benchmarks.timing.reporting import field, grid, verdict, wins

ALLOWANCE = 75
TURNS, SECONDS, FEWEST_TURNS = 200, 1.5, 3


def stored(run, kind, messages, use):
    """A fresh copy of the file that this contestant has after so many messages."""
    copy = run.folder / f"{use}-{kind.__name__}-{messages}.db"
    if kind.file:
        if isinstance(original := _originals(run, messages)[kind.file], Unfinished):
            return original
        shutil.copy(original, copy)
    return copy


@cache
def _originals(run, messages):
    """unlost's is written with recall on, so that it has the text index that it would have gained turn by turn."""
    writers = UnlostRecalling, LlamaIndexMemory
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


async def _measure(kind, path, messages, turns, loaded, timing):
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
    opened = peak_mib() - before
    gc.collect()
    gc.freeze()
    watch, taken = Stopwatch(), 0
    loaded.wait()
    with timing:
        while taken < turns and (taken < FEWEST_TURNS or watch.wall < 1000 * SECONDS):
            with watch:
                await take_turn(contestant, *rest[taken])
            taken += 1
    result = {"cpu": watch.cpu / taken, "wall": watch.wall / taken, "peak": peak_mib() - before}
    return result | {"open cpu": opening.cpu, "open wall": opening.wall, "open peak": opened}


def _cells(run, kinds, messages):
    """These contestants load side by side, and are then timed one at a time."""
    paths = {kind: stored(run, kind, messages, "turns") for kind in kinds}
    if any(isinstance(path, Unfinished) for path in paths.values()):
        return paths
    shared = messages, run.size(TURNS, 5), processes.Barrier(len(kinds)), processes.Lock()
    return dict(zip(kinds, together(ALLOWANCE, _measure, [(*cell, *shared) for cell in paths.items()]), strict=True))


def _column(run, messages):
    slow_to_load = [UnlostInMemory, UnlostRecallingInMemory]
    groups = [slow_to_load, *([kind] for kind in CONTESTANTS.values() if kind not in slow_to_load)]
    return {kind: result for kinds in groups for kind, result in _cells(run, kinds, messages).items()}


def section(run):
    sizes = run.size([100, 1000, 10_000, 100_000], [100, 200])
    columns = [f"{size:,} messages" for size in sizes]
    measured = [_column(run, size) for size in sizes]
    results = {name: [column[kind] for column in measured] for name, kind in CONTESTANTS.items()}
    yield (
        f"A turn stores a question, builds the prompt and stores a reply. Each figure is the mean of {TURNS} turns, or "
        f"of those that fit in {SECONDS} s (at least {FEWEST_TURNS}), evictions included, starting from the history "
        f"that its column gives. A cell has {ALLOWANCE} s, loading included. Wall time on a file includes waiting for "
        "the disk, twice a turn or more. Peak memory is the growth of the process's peak resident size from before "
        "the conversation is opened or loaded, so it includes a history that is held in the process. The first "
        "few MiB can hide in memory that the process had freed."
    )
    won = []
    for key, what in (("cpu", "CPU ms a turn"), ("wall", "Wall ms a turn"), ("peak", "Peak memory, MiB")):
        rows = {name: [field(cell, key) for cell in cells] for name, cells in results.items()}
        yield grid(what, columns, rows)
        won += wins(what, columns, rows, DEFAULT)

    yield "Opening a stored conversation and taking its first turn. The other contestants have nothing to open."
    keys = {"open cpu": "CPU ms", "open wall": "Wall ms", "open peak": "Peak memory, MiB"}
    rows = {name: [field(cells[-1], key) for key in keys] for name, cells in results.items() if CONTESTANTS[name].file}
    yield grid(f"Opening {columns[-1]}", keys.values(), rows)
    won += wins("opening", keys.values(), rows, DEFAULT)
    yield verdict(DEFAULT, won)
