"""How long a person, or an event loop, is kept waiting."""

import asyncio
import time

import unlost
from tests.benchmarks.chats import BUDGET, Summarizer, english, exchanges
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone, together
from tests.benchmarks.timing.contestants import LlamaIndexMemory, Unlost
from tests.benchmarks.timing.reporting import field, grid, number
from tests.benchmarks.timing.turns import stored, take_turn

TICK = 0.001
BLOCKING = 0.2


class Slow(Summarizer):
    def __init__(self, seconds):
        super().__init__()
        self.seconds = seconds

    def __call__(self, prompt):
        time.sleep(self.seconds)
        return super().__call__(prompt)


def _longest_turn(path, background, seconds, turns):
    summarizer = Slow(seconds)
    memory = unlost.Memory(path, max_tokens=BUDGET, summarizer=summarizer, background=background)
    chat, waits = memory.conversation("chat"), []
    chat.add(*english(10))
    chat.search("first calls are slow")
    for question, reply in exchanges(turns):
        with Stopwatch() as watch:
            chat.add(question)
            chat.context()
            chat.add(reply)
        waits.append(watch.wall)
        time.sleep(seconds / 2)
    memory.close()
    return max(waits) if summarizer.calls else Unfinished("no summary")


def _background(run):
    seconds = run.size(2, 0.2)
    cells = [(run.folder / f"background-{background}.db", background, seconds, 30) for background in (False, True)]
    waited, prepared = map(number, together(60, _longest_turn, cells))
    return (
        f"How long does a user wait for a slow summarizer? Here it takes {seconds:g} s, and the user pauses for "
        f"{seconds / 2:g} s between turns. The longest of 30 turns takes {waited} ms by default, and {prepared} ms "
        "with `background=True`."
    )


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

    work = converse(), take_turn(contestant, *large), contestant.history()
    return [await _longest_stall(one) for one in work]


def _event_loop(run):
    messages, turns, characters = run.size((10_000, 50, 10**6), (100, 5, 10**4))

    def stalls(kind):
        path = stored(run, kind, messages, "stalls")
        result = path if isinstance(path, Unfinished) else alone(20, _stalls, kind, path, turns, characters)
        return [field(result, index) for index in range(3)]

    yield f"How long does async memory block the event loop? The conversation has {messages:,} messages."
    columns = [f"{turns} turns with a blocking summarizer", f"A {characters:,}-character question", "Reading it all"]
    yield grid("Longest stall, ms", columns, {"unlost": stalls(Unlost), "LlamaIndex Memory": stalls(LlamaIndexMemory)})


def section(run):
    yield _background(run)
    yield from _event_loop(run)
