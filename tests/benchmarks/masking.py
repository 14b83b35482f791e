"""The input tokens that `keep_results` saves on recorded agent runs, while the window has room for all of them.

python -m tests.benchmarks.masking RUNS.json

The file is one of tau-bench's historical trajectories (sierra-research/tau-bench): a list of runs, each with a `traj`.
"""

import argparse
from pathlib import Path

import unlost
from tests.benchmarks.chats import tokens
from unlost.evaluation.output import table
from unlost.support.json_files import read_records

WINDOW = 128_000
CACHED = 0.1


def sent(messages, keep_results):
    """For each request of a run, its tokens and how many of them repeat the last request's first messages."""
    with unlost.Memory(max_tokens=WINDOW, keep_results=keep_results) as memory:
        chat, last = memory.conversation("run"), []
        for message in messages:
            if message["role"] == "assistant":
                prompt = chat.context().messages
                same = next((i for i, (a, b) in enumerate(zip(last, prompt, strict=False)) if a != b), len(last))
                sizes, last = [_size(message) for message in prompt], prompt
                yield sum(sizes), sum(sizes[:same])
            chat.add(message)


_sizes = {}


def _size(message):
    return _sizes.get(key := repr(message)) or _sizes.setdefault(key, tokens(message))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    runs = [run["traj"] for _, run in read_records(parser.parse_args().runs)]
    long = [sum(message["role"] == "tool" for message in run) >= 10 for run in runs]
    rows, base = [], None
    for keep_results in (None, 5, 2):
        sums = [list(map(sum, zip(*sent(run, keep_results), strict=True))) for run in runs]
        total, repeated = map(sum, zip(*sums, strict=True))
        figures = [total, sum(one[0] for one, is_long in zip(sums, long, strict=True) if is_long)]
        figures.append(total - (1 - CACHED) * repeated)
        base = base or figures
        changes = [f"{figure / (first or 1) - 1:+.0%}" for figure, first in zip(figures, base, strict=True)]
        rows.append([str(keep_results), f"{total:,}", *changes])
    header = ["keep_results", "Input tokens", f"All {len(runs)} runs", f"The {sum(long)} with 10 results or more"]
    print(table([*header, "With cached tokens at a tenth"], rows))


if __name__ == "__main__":
    main()
