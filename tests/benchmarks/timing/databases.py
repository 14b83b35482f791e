"""unlost alone under load: many conversations, odd text and several workers."""

import importlib.util
import os
import random
import string
import tempfile
import time
import uuid
from contextlib import contextmanager

import unlost
from tests import postgres
from tests.benchmarks.chats import BUDGET, Summarizer, english, exchanges, prose
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone, peak_mib, processes, together
from tests.benchmarks.timing.reporting import grid, number, ratio, worst

RAM_DISK = "/dev/shm"
NO_POSTGRES = "PostgreSQL was not measured: it needs the server's binaries and the `postgres` extra."
WORKERS = (1, 2, 4)
HISTORY = 100


@contextmanager
def databases(run):
    """{name: a function that gives an empty database}. The server has its default durability, with fsync on."""
    kinds = {"SQLite": lambda: str(run.folder / f"{uuid.uuid4().hex}.db")}
    if not (postgres.binaries() and importlib.util.find_spec("psycopg")):
        yield kinds
        return
    server = postgres.Server()
    try:
        yield kinds | {"PostgreSQL": server.new_url}
    finally:
        server.remove()


def _opened(database):
    return unlost.Memory(database, max_tokens=BUDGET, summarizer=Summarizer())


def _crowd(path, count):
    memory = _opened(path)
    for index in range(count + 1):
        chat = memory.conversation(f"chat {index}")
        chat.add(*english(3, seed=index))
        chat.context()
        if not index:
            before = peak_mib()
    return peak_mib() - before


def _many_conversations(run):
    count = run.size(10_000, 50)
    # A RAM disk saves time, and its pages are not counted as the process's.
    with tempfile.TemporaryDirectory(dir=RAM_DISK if os.access(RAM_DISK, os.W_OK) else run.folder) as folder:
        growth = alone(90, _crowd, f"{folder}/memory.db", count)
    return f"Serving {count:,} short conversations adds {number(growth)} MiB of peak memory."


ODD_TEXT = {
    "ordinary words": lambda chance, size: prose(chance, size // 3)[:size],
    "NUL between words": lambda chance, size: prose(chance, size // 3)[:size].replace(" ", "\0"),
    "lone surrogates between words": lambda chance, size: prose(chance, size // 3)[:size].replace(" ", "\ud800"),
    "letters with no spaces": lambda chance, size: "".join(chance.choices(string.ascii_lowercase, k=size)),
    "one letter repeated": lambda chance, size: "a" * size,
}


def _store(database, write, size):
    memory, message = _opened(database), {"role": "user", "content": write(random.Random(0), size)}
    memory.conversation("first").add(*english(1))
    memory.conversation("first").context()
    chat = memory.conversation("chat")
    with Stopwatch() as watch:
        chat.add(message)
        chat.context()
        history = chat.history()
    return watch.wall if history == [message] else Unfinished("came back changed")


def _odd_text(run, kinds):
    small, large = run.size([250_000, 1_000_000], [5000, 20_000])
    times = [
        [alone(10, _store, empty(), write, size) for size in (small, large)]
        for empty in kinds.values()
        for write in ODD_TEXT.values()
    ]
    slowest, growth = worst(long for _, long in times), worst(ratio(long, short) for short, long in times)
    return (
        f"Storing a message of {large:,} characters, building its prompt and reading it back takes at most "
        f"{number(slowest)} ms. That includes messages with NULs, with lone surrogates and with no spaces. It takes at "
        f"most {number(growth)} times as long as for a message of a quarter the size."
    )


def _prepare(database, names):
    with _opened(database) as memory:
        for name in names:
            memory.conversation(name).add(*english(HISTORY))
            memory.conversation(name).context()


def _work(database, name, seed, start, seconds):
    with _opened(database) as memory:
        chat, turns = memory.conversation(name), 0
        chat.context("Where were we?")
        start.wait()
        began = time.monotonic()
        for question, reply in exchanges(10**6, seed):
            chat.context(question["content"])
            chat.add(question, reply)
            turns += 1
            if time.monotonic() - began >= seconds:
                break
        return turns, began, time.monotonic()


def _count(database, names):
    with _opened(database) as memory:
        return sum(len(memory.conversation(name).history()) - HISTORY for name in names)


def _throughput(database, workers, shared, seconds):
    names, start = ["shared" if shared else f"chat {n}" for n in range(workers)], processes.Barrier(workers)
    results = [alone(20, _prepare, database, set(names))]
    results += together(20, _work, [(database, name, seed, start, seconds) for seed, name in enumerate(names, 1)])
    results += [alone(20, _count, database, set(names))]
    if failed := [result for result in results if isinstance(result, Unfinished)]:
        return failed[0]
    turns, starts, ends = zip(*results[1:-1], strict=True)
    return sum(turns) / (max(ends) - min(starts)) if results[-1] == 2 * sum(turns) else Unfinished("wrong count")


def section(run):
    seconds, counts = run.size((2, WORKERS), (0.1, WORKERS[:2]))
    with databases(run) as kinds:
        yield _many_conversations(run)
        yield _odd_text(run, kinds)
        rows = {}
        for name, empty in kinds.items():
            for label, shared in (("a conversation each", False), ("one shared conversation", True)):
                rows[f"{name}, {label}"] = [_throughput(empty(), workers, shared, seconds) for workers in counts]
    yield (
        f"How many turns can several processes take on one database? They run for {seconds:g} s, and each turn makes "
        "one commit that is synced to disk."
    )
    columns = ["1 process" if workers == 1 else f"{workers} processes" for workers in counts]
    yield grid("Turns a second, in all", columns, rows)
    if "PostgreSQL" not in kinds:
        yield NO_POSTGRES
