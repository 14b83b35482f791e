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
from tests.benchmarks.timing.passages import with_ratio
from tests.benchmarks.timing.reporting import field, grid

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


def _crowd(path, marks):
    memory, peaks = _opened(path), []
    for number in range(marks[-1] + 1):
        chat = memory.conversation(f"chat {number}")
        chat.add(*english(3, seed=number))
        chat.context()
        if number in (0, *marks):
            peaks.append(peak_mib())
    return [peak - peaks[0] for peak in peaks[1:]]


def conversations_section(run):
    marks = run.size([100, 1000, 2500, 5000, 10_000], [10, 50])
    with tempfile.TemporaryDirectory(dir=RAM_DISK if os.access(RAM_DISK, os.W_OK) else run.folder) as folder:
        result = alone(60, _crowd, f"{folder}/memory.db", marks)
    yield (
        "One `Memory` on a SQLite file serves one conversation after another, each with three messages and a prompt. "
        "The file is on a RAM disk where there is one, to save time; its pages are not counted as the process's."
    )
    row = [field(result, index) for index in range(len(marks))]
    yield grid("Conversations", [f"{mark:,}" for mark in marks], {"Growth of peak memory, MiB": row})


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


def odd_text_section(run):
    sizes = run.size([250_000, 1_000_000], [5000, 20_000])
    with databases(run) as kinds:
        rows = {
            f"{name}, {what}": with_ratio(*(alone(10, _store, empty(), write, size) for size in sizes))
            for name, empty in kinds.items()
            for what, write in ODD_TEXT.items()
        }
    yield (
        "One message is stored, counted, indexed, cut to fit a prompt, read back and compared. Wall time includes the "
        f"server's work. Linear time gives a ratio of about {sizes[1] // sizes[0]} or less."
    )
    yield grid("Wall ms", [*(f"{size:,} characters" for size in sizes), "Ratio"], rows)
    if "PostgreSQL" not in kinds:
        yield NO_POSTGRES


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


def workers_section(run):
    seconds, counts = run.size((2, WORKERS), (0.1, WORKERS[:2]))
    with databases(run) as kinds:
        rows = {
            f"{name}, {what}": [_throughput(empty(), count, shared, seconds) for count in counts]
            for name, empty in kinds.items()
            for what, shared in (("a conversation each", False), ("one shared conversation", True))
        }
    yield (
        f"Worker processes take turns with no pause for {seconds:g} s, with the default recall. Here a turn builds "
        "the prompt for an incoming question, then stores it with its reply in one commit. Afterwards the stored "
        "messages are counted. Both databases flush every commit to disk. PostgreSQL is on loopback, and shares the "
        "cores with the workers."
    )
    yield grid("Turns a second, in all", [f"{count} worker{'s' * (count > 1)}" for count in counts], rows)
    if "PostgreSQL" not in kinds:
        yield NO_POSTGRES
