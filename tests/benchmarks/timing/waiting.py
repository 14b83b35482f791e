"""How long a person, or an event loop, is kept waiting."""

import asyncio
import time

import unlost
from tests.benchmarks.chats import BUDGET, Summarizer, english, exchanges
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone, together
from tests.benchmarks.timing.contestants import CONTESTANTS, DEFAULT
from tests.benchmarks.timing.reporting import field, grid, verdict, wins
from tests.benchmarks.timing.turns import stored, take_turn

TICK = 0.001
BLOCKING = 0.2


class Slow(Summarizer):
    """`calls` counts the calls that have ended."""

    def __init__(self, seconds):
        super().__init__()
        self.seconds, self.begun = seconds, 0

    def __call__(self, prompt):
        self.begun += 1
        time.sleep(self.seconds)
        return super().__call__(prompt)


def _converse(path, background, recall, seconds, turns):
    summarizer, waits = Slow(seconds), []
    memory = unlost.Memory(path, max_tokens=BUDGET, summarizer=summarizer, recall=recall, background=background)
    chat = memory.conversation("chat")
    chat.add(*english(10))
    chat.search("first calls are slow")
    for question, reply in exchanges(3 * turns):
        with Stopwatch() as watch:
            chat.add(question)
            chat.context()
            chat.add(reply)
        waits.append(watch.wall)
        time.sleep(seconds / 20)
        # The background variants go on until there is a summary under way for `close` to find.
        if len(waits) >= turns and (summarizer.begun > summarizer.calls or not background):
            break
        time.sleep(seconds * 9 / 20)
    running = summarizer.begun - summarizer.calls
    with Stopwatch() as closing:
        memory.close()
    left = summarizer.begun - summarizer.calls
    return len(waits), summarizer.calls, max(waits), running, closing.wall, left


def background_section(run):
    seconds, turns = run.size(2, 0.2), run.size(28, 24)
    variants = {
        f"background={background}, recall={recall}": (run.folder / f"{background}-{recall}.db", background, recall)
        for background in (False, True)
        for recall in (0, 0.25)
    }
    results = together(60, _converse, [(*variant, seconds, turns) for variant in variants.values()])
    columns = ["Turns", "Summaries", "Longest turn, ms", "Running at close", "close, ms", "Running after"]
    yield (
        f"unlost on a SQLite file, with a summarizer that takes {seconds:g} s and {seconds / 2:g} s between turns. A "
        "person who reads and types leaves longer, which gives the background more time. The background variants are "
        "closed while a summary is under way, to show that `close` waits for it."
    )
    rows = {name: [field(cell, n) for n in range(len(columns))] for name, cell in zip(variants, results, strict=True)}
    yield grid("Settings", columns, rows)


async def _longest_stall(work):
    longest = 0

    async def tick():
        nonlocal longest
        while True:
            began = time.perf_counter()
            await asyncio.sleep(TICK)
            longest = max(longest, time.perf_counter() - began - TICK)

    ticker = asyncio.create_task(tick())
    await asyncio.sleep(2 * TICK)
    await work
    await asyncio.sleep(2 * TICK)
    ticker.cancel()
    return 1000 * longest


async def _stalls(kind, path, turns, characters):
    contestant = kind(path, Slow(BLOCKING))
    first, *rest = [tuple(map(kind.native, pair)) for pair in exchanges(1 + turns)]
    await take_turn(contestant, *first)
    text = " ".join(message["content"] for message in english(characters // 100))[:characters]
    large = kind.native({"role": "user", "content": text}), kind.native({"role": "assistant", "content": "Read."})

    async def converse():
        for pair in rest:
            await take_turn(contestant, *pair)

    work = asyncio.sleep(0.5), converse(), take_turn(contestant, *large), contestant.history()
    return [await _longest_stall(one) for one in work]


def stall_section(run):
    messages, turns, characters = run.size((10_000, 50, 10**6), (100, 5, 10**4))
    columns, rows = ["Idle", f"{turns} turns", f"A question of {characters:,} characters", "Reading the history"], {}
    for name, kind in CONTESTANTS.items():
        if kind.file:
            path = stored(run, kind, messages, "stalls")
            result = path if isinstance(path, Unfinished) else alone(20, _stalls, kind, path, turns, characters)
            rows[name] = [field(result, index) for index in range(len(columns))]
    yield (
        f"The longest that a task which wakes every {1000 * TICK:g} ms is late during async calls, at {messages:,} "
        f"messages. unlost's summarizer here is a sync function that blocks for {1000 * BLOCKING:g} ms. Work in "
        "another thread still delays the loop while it holds the interpreter's lock."
    )
    yield grid("Longest stall, ms", columns, rows)
    yield verdict(DEFAULT, wins("shorter stall", columns[1:], {name: row[1:] for name, row in rows.items()}, DEFAULT))
