"""Recall@5 of follow-up questions in people's RAG chats, with and without history_aware.

python -m tests.benchmarks.following rag_chats.json [--scorer] [--base-url URL --model NAME]
"""

import argparse
import json
import logging
import random
import re
from functools import cache
from logging.handlers import BufferingHandler
from pathlib import Path
from statistics import fmean

from langchain_core.documents import Document
from langchain_core.runnables import RunnableLambda

from langchain_unlost import HeadTailReranker, history_aware
from tests.benchmarks import rewriters
from tests.benchmarks.retrieval import BM25, CachedScorer, MiniLM
from unlost.evaluation.output import table

EDITS = {
    "Edits": ["Make that shorter.", "Can you put it in bullet points?", "Thanks! Tell me more.", "Wrong. Try again."],
    "Edits in unlisted words": ["Dumb it down a notch.", "Tee siitä lyhyempi.", "Bunu kısalt.", "Napisz to krócej."],
}


def load(path):
    data = json.loads(Path(path).read_bytes())
    return [Document(text, id=key) for key, text in data["passages"].items()], data["tasks"]


def groups(tasks):
    """People's own turns, and three sets that are made of them."""
    hard, whole = ([task for task in tasks if task["group"] == name] for name in ("hard turns", "whole chats"))
    chance = random.Random(0)
    found = {"Hard turns": hard, "Whole chats": whole}
    found["New subject"] = [{**task, "turns": [*chance.choice(hard)["turns"][:-1], task["rewrite"]]} for task in whole]
    answered = [(task, later) for task in whole for later in whole if later["turns"][:-2] == task["turns"]]
    for name, edits in EDITS.items():
        found[name] = [{**task, "turns": [*later["turns"][:-1], chance.choice(edits)]} for task, later in answered]
    return found


def searching(engine):
    @cache
    def search(query):
        distinct = " ".join(dict.fromkeys(re.findall(r"\w+", query.lower())))
        return engine.search(distinct if isinstance(engine, BM25) else query, 10)

    return RunnableLambda(lambda query: search(query))


def inputs(turns):
    return {"input": turns[-1], "history": [(("user", "assistant")[i % 2], text) for i, text in enumerate(turns[:-1])]}


def recall(tasks, find, count=5):
    def one(task):
        top = {document.id for document in find(task["turns"])[:count]}
        return len(top.intersection(task["relevant"])) / min(count, len(task["relevant"]))

    return f"{100 * fmean(map(one, tasks)):.0f}"


def following(retriever, **options):
    aware = history_aware(retriever, parallel=False, **options)
    return lambda turns: aware.invoke(inputs(turns))


def ways(retriever):
    return {
        "the last turn": lambda turns: retriever.invoke(turns[-1]),
        "with the last exchange": lambda turns: retriever.invoke(f"{turns[-1]} {turns[-3]} {turns[-2][:200]}"),
        "`history_aware`": following(retriever),
    }


def scorer_table(retriever, sets):
    """Every second turn that gets completed, with its ten fused passages ranked again by the cross-encoder."""
    find = following(retriever)
    reranker = HeadTailReranker(scorer=CachedScorer(), scorer_timeout=None, order="best-first")
    tasks = [*sets["Hard turns"], *sets["Whole chats"]]
    tasks = [task for task in tasks if find(task["turns"]).question != task["turns"][-1]][::2]
    found = {
        "the turn": lambda turns: reranker.invoke([*find(turns)], query=turns[-1]),
        "the completed question": lambda turns: reranker.invoke(find(turns)),
    }
    rows = [[name, recall(tasks, way, 3)] for name, way in found.items()]
    return table([f"The scorer is given ({len(tasks)})", "Recall@3, %"], rows)


def rewriter_table(engines, sets, arguments):
    """Every second turn of people's own, and every fourth of those after another chat."""
    log = BufferingHandler(capacity=10**6)
    logging.getLogger("unlost").addHandler(log)
    steps = {"Hard turns": 2, "Whole chats": 2, "New subject": 4}
    sets = {name: sets[name][::step] for name, step in steps.items()}
    model = {"rewriter": rewriters.rewriter_from(arguments, 60), "rewriter_timeout": rewriters.WAIT}
    rows = []
    for engine, retriever in engines.items():
        for name, options in {"rules": {}, "rewriter": model}.items():
            find = following(retriever, **options)
            scores = [recall(chosen, find) for chosen in sets.values()]
            rows.append([f"{engine}, {name}", *scores, str(rewriters.fallbacks_in(log))])
            log.flush()
    columns = [f"{name} ({len(chosen)})" for name, chosen in sets.items()]
    return table(["Recall@5, %", *columns, "Replies not used"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="tasks and passages from IBM/mt-rag-benchmark; see docs/measurements/retrieval.md")
    parser.add_argument("--scorer", action="store_true", help="also rerank BM25's results with the cross-encoder")
    rewriters.add_arguments(parser)
    arguments = parser.parse_args()
    corpus, tasks = load(arguments.data)
    sets, rows = groups(tasks), []
    engines = {engine.__name__: searching(engine(corpus)) for engine in (BM25, MiniLM)}
    for engine, retriever in engines.items():
        for name, find in ways(retriever).items():
            rows.append([f"{engine}, {name}", *(recall(chosen, find) for chosen in sets.values())])
    print(table(["Recall@5, %", *(f"{name} ({len(chosen)})" for name, chosen in sets.items())], rows), flush=True)
    if arguments.scorer:
        print(scorer_table(engines["BM25"], sets))
    if arguments.base_url:
        print(rewriter_table(engines, sets, arguments))


if __name__ == "__main__":
    main()
