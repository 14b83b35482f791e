"""How much of a question's own thread is selected, and how much of the others, beside as many of the newest turns.

python -m tests.benchmarks.threads FOLDER [--other-half]

The folder holds group_chats.json, rag_chats.json, pieces.json and cmrc2018.json. Every second conversation of each
is measured, and `--other-half` measures the rest. The rules for subjects were developed without that half, and those
for speakers on both.
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import fmean
from time import process_time
from typing import NamedTuple

from unlost.evaluation.output import table
from unlost.tasks.exchanges import Exchange
from unlost.tasks.threads import Post, thread_of

RECENT = 3
"""How many turns before the question are always sent."""
MIXES = 40
SUBJECTS = 4
FEWEST_TURNS = 4


class Case(NamedTuple):
    posts: list
    own: list
    others: list


def channel_cases(chats):
    """Every line after the hundredth is a question. Lines of three words or fewer are not scored."""
    for lines in chats:
        posts = [Post.of(Exchange(line["content"], speaker=line["name"])) for line in lines]
        for asked in range(100, len(lines)):
            scored = [index for index in range(asked) if len(lines[index]["content"].split()) > 3]
            own = [index for index in scored if lines[index]["thread"] == lines[asked]["thread"]]
            if own:
                yield Case(posts[: asked + 1], own, [index for index in scored if index not in own])


def rag_chats(tasks):
    """MTRAG's chats, each at its longest, by the corpus that they ask about. The form of a passage's id tells which."""
    longest = {task["turns"][0]: task for task in sorted(tasks, key=lambda task: len(task["turns"]))}
    for task in longest.values():
        corpus = re.match(r"ibmcld|\d+_|\d{1,8}-|", task["relevant"][0])[0][-1:]
        yield corpus, list(map(Exchange, task["turns"][::2], task["turns"][1::2]))


def bookings(dialogues):
    """The first task of each Schema-Guided Dialogue. Two of them may well be for the same service."""
    for number, dialogue in enumerate(dialogues):
        yield number, [Exchange(turn["user"], turn["answer"]) for turn in dialogue if not turn["stale"]]


def chinese_quizzes(articles):
    for article in articles:
        yield article["title"], [Exchange(one["query_text"], str(one["answers"][0])) for one in article["qas"]]


def interleaved(chats, chance):
    """The turns of the chats in runs of one to three, each with the number of its chat."""
    left = {number: list(chat) for number, chat in enumerate(chats)}
    while any(left.values()):
        number = chance.choice([number for number in left if left[number]])
        length = chance.randint(1, 3)
        yield from ((number, turn) for turn in left[number][:length])
        del left[number][:length]


def mixed_cases(chats):
    """The questions of interleaved chats, by kind. No two chats of a mix are from one source."""
    chance, sources = random.Random(0), {}
    for source, chat in chats:
        if len(chat) >= FEWEST_TURNS:
            sources.setdefault(source, []).append(chat)
    kinds = {"goes on": [], "returns": [], "first question again": [], "two first questions": []}
    for _ in range(MIXES):
        chosen = [chance.choice(source) for source in chance.sample(list(sources.values()), SUBJECTS)]
        numbers, turns = zip(*interleaved(chosen, chance), strict=True)
        posts = [Post.of(turn) for turn in turns]
        for asked, number in enumerate(numbers):
            kind = "goes on" if numbers[asked - 1] == number else "returns"
            kinds[kind].append(_case(posts[:asked], numbers, turns[asked].question, {number}))
        for number, chat in enumerate(chosen):
            kinds["first question again"].append(_case(posts, numbers, chat[0].question, {number}))
        both = f"{chosen[0][0].question} {chosen[1][0].question}"
        kinds["two first questions"].append(_case(posts, numbers, both, {0, 1}))
    return {kind: [case for case in cases if case.own and case.others] for kind, cases in kinds.items()}


def _case(earlier, numbers, question, meant):
    own = [index for index in range(len(earlier)) if numbers[index] in meant]
    others = [index for index in range(len(earlier)) if numbers[index] not in meant]
    return Case([*earlier, Post.of(Exchange(question))], own, others)


def load(folder, other_half):
    def read(name):
        return json.loads((Path(folder) / f"{name}.json").read_bytes())

    half = slice(int(other_half), None, 2)
    sets = {"Ubuntu IRC": list(channel_cases(read("group_chats")[half]))}
    for name, chats in {
        "MTRAG": rag_chats(read("rag_chats")["tasks"]),
        "SGD": bookings(read("pieces")["SGD"]),
        "CMRC": chinese_quizzes(read("cmrc2018")),
    }.items():
        sets |= {f"{name}, {kind}": cases for kind, cases in mixed_cases(list(chats)[half]).items()}
    return sets


def shares(cases):
    """The percentages of the own thread and of the others that are sent, and the same for the newest turns."""
    rows = []
    for case in cases:
        earlier = range(len(case.posts) - 1)
        answered = [index for index in earlier if case.posts[index].is_answered]  # For a question in no thread.
        sent = {*(thread_of(case.posts) or answered), *earlier[-RECENT:]}
        newest = earlier[-len(sent) :]
        rows.append([*_shares_among(sent, case), *_shares_among(newest, case)])
    return [100 * fmean(column) for column in zip(*rows, strict=True)]


def _shares_among(chosen, case):
    own = fmean(index in chosen for index in case.own)
    others = fmean(index in chosen for index in case.others)
    return own, others


def milliseconds(cases):
    """The best of five calls with 500 posts."""
    posts = list({id(post): post for case in cases for post in case.posts[:-1]}.values())
    posts, times = (posts * 2)[:500], []
    for _ in range(5):
        start = process_time()
        thread_of(posts)
        times.append(process_time() - start)
    return 1000 * min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder")
    parser.add_argument("--other-half", action="store_true")
    arguments = parser.parse_args()
    rows = [
        [f"{name} ({len(cases)})", *(f"{figure:.1f}" for figure in [*shares(cases), milliseconds(cases)])]
        for name, cases in load(arguments.folder, arguments.other_half).items()
    ]
    print(table(["Percent (questions)", "Own", "Others", "Newest: own", "Newest: others", "ms for 500"], rows))


if __name__ == "__main__":
    main()
