"""What vector search adds to a turn, in a long conversation and in a short one beside it."""

import gc
import shutil
import time
import zlib
from functools import cache

import numpy

import unlost
from tests.benchmarks.chats import BUDGET, ENCODING, Summarizer, english, exchanges
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone
from tests.benchmarks.timing.contestants import batches
from tests.benchmarks.timing.reporting import grid, ratio

ALLOWANCE = 240
DIMENSIONS, TURNS, SMALL = 384, 200, 100


@cache
def _direction(word):
    return numpy.random.default_rng(zlib.crc32(word.encode())).standard_normal(DIMENSIONS, dtype="float32")


class Embedder:
    """Sums a random vector for each word, and keeps count of its own CPU milliseconds."""

    cpu = 0.0

    def __call__(self, texts):
        began = time.thread_time()
        vectors = [sum(map(_direction, text.lower().split())).tolist() for text in texts]
        self.cpu += 1000 * (time.thread_time() - began)
        return vectors


def _memory(folder, embedder):
    settings = {"max_tokens": BUDGET, "tokenizer": ENCODING, "summarizer": Summarizer()}
    return unlost.Memory(folder / "chat.db", embedder=embedder, **settings)


def _write(folder, sizes):
    folder.mkdir()
    with _memory(folder, Embedder()) as memory:
        for name, size in sizes.items():
            for batch in batches(english(size)):
                memory.conversation(name, user=name).add(*batch)
        memory.reindex()
        for name in sizes:
            memory.conversation(name).context("Hello")
    return folder


def _measure(original, name, with_vectors, turns):
    folder = shutil.copytree(original, original.with_name(f"{original.name}-{name}-{with_vectors}"))
    embedder, watch = Embedder(), Stopwatch()
    with _memory(folder, embedder if with_vectors else None) as memory:
        chat = memory.conversation(name)

        def take(question, reply):
            chat.add(question)
            chat.context()
            chat.add(reply)

        first, *rest = exchanges(1 + turns)
        take(*first)
        gc.collect()
        gc.freeze()
        embedder.cpu = 0
        with watch:
            for exchange in rest:
                take(*exchange)
        if with_vectors and memory._services.vectors._last_fault:
            return Unfinished("fell back to words")
    return (watch.cpu - embedder.cpu) / turns


def section(run):
    large, turns = run.size(50_000, 500), run.size(TURNS, 5)
    shared = alone(ALLOWANCE, _write, run.folder / "shared", {"large": large, "small": SMALL})
    own = alone(ALLOWANCE, _write, run.folder / "own", {"small": SMALL})
    cases = {
        f"{large:,} messages": (shared, "large"),
        f"{SMALL} messages": (own, "small"),
        f"{SMALL} messages, in the same index as the {large:,}": (shared, "small"),
    }
    rows = {}
    for label, (folder, name) in cases.items():
        words, both = (
            folder if isinstance(folder, Unfinished) else alone(ALLOWANCE, _measure, folder, name, with_vectors, turns)
            for with_vectors in (False, True)
        )
        rows[label] = [words, both, ratio(both, words)]
    yield (
        "What does an `embedder=` add to a turn? The vectors are in the embedded index, and have "
        f"{DIMENSIONS} dimensions. Each figure is the mean of {turns} turns, without the embedder's own time."
    )
    yield grid("CPU ms a turn", ["Search by words", "By words and vectors", "Ratio"], rows)
