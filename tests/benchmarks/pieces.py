"""How much of a task given in pieces `auto` restates in people's dialogues, and how often it restates another task.

python -m tests.benchmarks.pieces pieces.json [--base-url URL --model NAME]
"""

import argparse
import json
import logging
import random
from logging.handlers import BufferingHandler
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import unlost
from tests.benchmarks import rewriters
from tests.benchmarks.retrieval import MiniLM
from unlost.evaluation.output import table

SAMPLED = 40
"""How many turns of each kind a rewriter is given."""


class Case(NamedTuple):
    messages: list
    needed: list
    stale: list


def cases_in(dialogue):
    messages = []
    for turn in dialogue:
        messages = [*messages, {"role": "user", "content": turn["user"]}]
        needed = [dialogue[index]["user"] for index in turn["needs"]]
        stale = [dialogue[index]["user"] for index in turn["stale"]]
        # Words that the task itself holds too say nothing about where they came from.
        stale = [line for line in stale if line not in turn["user"] and line not in needed]
        yield Case(messages, needed, stale)
        messages = [*messages, {"role": "assistant", "content": turn["answer"]}]


def load(path):
    """The cases of each source, and one set that is made of them: an unrelated request in place of the last piece."""
    data = json.loads(Path(path).read_bytes())
    sets = {name: [case for dialogue in dialogues for case in cases_in(dialogue)] for name, dialogues in data.items()}
    requests = [turn["user"] for dialogue in data["unrelated requests"] for turn in dialogue]
    chance = random.Random(0)
    sets["a question is ignored"] = [
        Case([*case.messages[:-1], {"role": "user", "content": chance.choice(requests)}], [], case.needed)
        for case in [*sets["SGD"], *sets["MT-Bench-101 clarifications"]]
        if case.needed
    ]
    return sets


def gathered(cases, consolidate):
    def share(case):
        sent = consolidate(case.messages)[-1]["content"]
        return fmean(line.strip() in sent for line in case.needed)

    return _percent([share(case) for case in cases if case.needed])


def mixed(cases, consolidate):
    def is_mixed(case):
        sent = consolidate(case.messages)[-1]["content"]
        return any(line.strip() in sent for line in case.stale)

    return _percent([is_mixed(case) for case in cases if case.stale])


def _percent(values):
    return f"{100 * fmean(values):.1f} ({len(values)})" if values else ""


def with_embedder():
    model = MiniLM([])
    memory = unlost.Memory(max_tokens=100_000, embedder=lambda texts: [model.embed(text) for text in texts])

    def consolidate(messages):
        chat = memory.conversation("dialogue")
        chat.reset()
        chat.add(*messages)
        return unlost.consolidate(chat.context().messages)

    return consolidate


def rewriter_table(sets, arguments):
    chance, log = random.Random(0), BufferingHandler(capacity=10**6)
    logging.getLogger("unlost").addHandler(log)
    everything = [*sets["SGD"], *sets["MT-Bench-101 clarifications"]]
    pieces = chance.sample([case for case in everything if case.needed], SAMPLED)
    others = chance.sample([case for case in [*everything, *sets["unrelated requests"]] if case.stale], SAMPLED)
    picker = {"rewriter": rewriters.rewriter_from(arguments, 20), "timeout": rewriters.WAIT}

    rows = []
    for name, options in {"`auto`, rules": {}, "`auto`, rewriter": picker}.items():

        def consolidate(messages, options=options):
            return unlost.consolidate(messages, **options)

        rows.append([name, gathered(pieces, consolidate), mixed(others, consolidate), str(rewriters.fallbacks_in(log))])
        log.flush()
    return table(["Percent (turns)", "Gathered", "Another task", "Replies not used"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="labelled dialogues; see docs/measurements/consolidation.md")
    rewriters.add_arguments(parser)
    arguments = parser.parse_args()
    sets = load(arguments.data)
    if arguments.base_url:
        print(rewriter_table(sets, arguments))
        return
    ways = [unlost.consolidate, with_embedder()]
    rows = [[name, *(score(cases, way) for score in (gathered, mixed) for way in ways)] for name, cases in sets.items()]
    print(table(["Percent (turns)", "Gathered", "with an embedder", "Another task", "with an embedder"], rows))


if __name__ == "__main__":
    main()
