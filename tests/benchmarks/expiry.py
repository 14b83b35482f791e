"""How long another conversation's turn waits while old conversations expire.

python -m tests.benchmarks.expiry [--old 1000] [--kept 1000] [--database URL]
"""

import argparse
import random
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from statistics import median

import unlost


def fill(memory, prefix, count, at):
    chance = random.Random(0)
    for number in range(count):
        chat = memory.conversation(f"{prefix}{number}", user=f"user{number % 200}")
        texts = [" ".join(f"w{chance.randrange(5000)}" for _ in range(40)) for _ in range(20)]
        chat.add(*({"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(texts)), at=at)
        chat.search("w1")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", type=int, default=1000)
    parser.add_argument("--kept", type=int, default=1000)
    parser.add_argument("--database", help="an empty one (default: a temporary SQLite file)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, unlost.Memory(options.database or f"{folder}/m.db") as memory:
        fill(memory, "old", options.old, datetime(2020, 1, 1))
        fill(memory, "kept", options.kept, None)
        chat, turns, started = memory.conversation("live"), [], time.perf_counter()
        with ThreadPoolExecutor() as pool:
            expiring = pool.submit(memory.forget, before=datetime(2021, 1, 1))
            while not expiring.done():
                start = time.perf_counter()
                chat.add({"role": "user", "content": "Hello"})
                chat.context()
                chat.add({"role": "assistant", "content": "Hi"})
                turns.append(1000 * (time.perf_counter() - start))
                time.sleep(0.01)
        print(
            f"{len(expiring.result().conversations)} conversations expired in {time.perf_counter() - started:.1f} s; "
            f"{len(turns)} turns beside it: median {median(turns):.0f} ms, slowest {max(turns):.0f} ms"
        )


if __name__ == "__main__":
    main()
