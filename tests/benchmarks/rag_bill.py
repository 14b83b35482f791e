"""How much of a RAG chat's input a provider's prompt cache holds, by where the passages stand.

python -m tests.benchmarks.rag_bill rag_chats.json long_chats.json [--budget 16000]

The first file is that of `following`, and the second that of `bill`. BM25 finds four of MTRAG's passages for each turn.
"""

import argparse
from pathlib import Path

from langchain_core.runnables import RunnableLambda

import unlost
from langchain_unlost import history_aware, with_memory
from langchain_unlost.convert import MESSAGES
from tests.benchmarks.bill import FREE_BREAKPOINTS, Account, as_turns, read_chats
from tests.benchmarks.following import load, searching
from tests.benchmarks.retrieval import BM25
from tests.langchain_unlost.fakes import RecordingModel, in_turn, thread
from unlost.evaluation.output import table
from unlost.providers.caching import stable_ends
from unlost.request.tags import find_tag

TURNS, PASSAGES = 100, 4
WAYS = {"`retriever=`": "tail", '`passage_layout="head-and-tail"`': "head-and-tail"}


def play(turns, retriever, layout, budget):
    account, model = Account(), RecordingModel(script=in_turn(*(answer for _, answer in turns)))
    with unlost.Memory(max_tokens=budget, summarizer=account.summarize, passage_layout=layout) as memory:
        chain = with_memory(model, memory, retriever=history_aware(retriever, parallel=False))
        for question, _ in turns:
            chain.invoke(question, thread())
            built = find_tag(model.sent[-1], MESSAGES)
            breakpoints = stable_ends(built.prompt, built.layout)[:FREE_BREAKPOINTS]
            account.send([message.text for message in model.sent.pop()], breakpoints)
    return account


def whole_chats(tasks):
    """Returns MTRAG's chats. It has a task for each turn, so a chat is the longest task with its first question."""
    by_first_question = {}
    for task in sorted(tasks, key=lambda task: len(task["turns"])):
        by_first_question[task["turns"][0]] = as_turns(task["turns"])
    return list(by_first_question.values())


def cached_share(bills):
    read = sum(bill.read for bill in bills)
    sent = sum(bill.tokens for bill in bills)
    return f"{read / sent:.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("rag_chats", type=Path)
    parser.add_argument("long_chats", type=Path)
    parser.add_argument("--budget", type=int, default=16000)
    arguments = parser.parse_args()
    corpus, tasks = load(arguments.rag_chats)
    retriever = searching(BM25(corpus)) | RunnableLambda(lambda found: found[:PASSAGES])

    short = [chat for chat in whole_chats(tasks) if len(chat) >= 6]
    joined = [turn for chat in short for turn in chat]
    beam = read_chats(arguments.long_chats)
    sets = {
        "BEAM, 100 turns": [chat[:TURNS] for chat in beam if len(chat) >= TURNS][:3],
        "MTRAG, joined to 100 turns": [joined[start : start + TURNS] for start in (0, TURNS, 2 * TURNS)],
        "MTRAG, 6 to 11 turns": short[:20],
    }
    rows = []
    for name, chats in sets.items():
        for way, layout in WAYS.items():
            accounts = [play(turns, retriever, layout, arguments.budget) for turns in chats]
            explicit = cached_share([account.explicit for account in accounts])
            automatic = cached_share([account.automatic for account in accounts])
            rows.append([name, way, explicit, automatic])
    print(table(["Chats", "", "Explicit", "Automatic"], rows))


if __name__ == "__main__":
    main()
