"""The input tokens that `keep_results` saves on recorded agent runs, while the window has room for all of them.

python -m tests.benchmarks.masking RUNS.json

The file is one of tau-bench's historical trajectories (sierra-research/tau-bench): a list of runs, each with a `traj`.
"""

import argparse
from pathlib import Path

import unlost
from tests.benchmarks.chats import cached_tokens
from unlost.evaluation.output import table
from unlost.support.json_files import read_records

WINDOW = 128_000
CACHED_PRICE = 0.1
MANY_RESULTS = 10


def prompts_of(run, keep_results):
    """Yields the prompt that comes before each of a run's assistant messages."""
    with unlost.Memory(max_tokens=WINDOW, keep_results=keep_results) as memory:
        chat = memory.conversation("run")
        for message in run:
            if message["role"] == "assistant":
                yield chat.context().messages
            chat.add(message)


def usage_of(run, keep_results):
    """Returns a run's input tokens, and how many of them repeat the first messages of the prompt before."""
    total = cached = 0
    previous = []
    for prompt in prompts_of(run, keep_results):
        total += sum(map(cached_tokens, prompt))
        for earlier, message in zip(previous, prompt, strict=False):
            if message != earlier:
                break
            cached += cached_tokens(message)
        previous = prompt
    return total, cached


def is_long(run):
    return sum(message["role"] == "tool" for message in run) >= MANY_RESULTS


def measure(runs, keep_results):
    """Returns the input tokens of all runs, those of the long runs, and the cost of all runs under a cache."""
    all_tokens = long_tokens = cost = 0
    for run in runs:
        total, cached = usage_of(run, keep_results)
        all_tokens += total
        cost += total - cached + CACHED_PRICE * cached
        if is_long(run):
            long_tokens += total
    return all_tokens, long_tokens, cost


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", type=Path)
    runs = [run["traj"] for _, run in read_records(parser.parse_args().runs)]

    results = {keep_results: measure(runs, keep_results) for keep_results in (None, 5, 2)}
    unmasked = results[None]
    rows = []
    for keep_results, figures in results.items():
        changes = [f"{figure / (base or 1) - 1:+.0%}" for figure, base in zip(figures, unmasked, strict=True)]
        rows.append([keep_results, f"{figures[0]:,}", *changes])
    header = [
        "keep_results",
        "Input tokens",
        f"All {len(runs)} runs",
        f"The {sum(map(is_long, runs))} with {MANY_RESULTS} results or more",
        "With cached tokens at a tenth",
    ]
    print(table(header, rows))


if __name__ == "__main__":
    main()
