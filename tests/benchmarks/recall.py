"""How much of the evidence for a question about the distant past reaches the prompt.

python -m tests.benchmarks.recall [--locomo FOLDER] [--chats FILE] [--cmrc FILE] [--embed] [--database URL]

docs/measurements/recall.md says where the data comes from, and the form of the file of chats.
"""

import argparse
import hashlib
import json
import re
import sqlite3
import sys
import uuid
from array import array
from collections.abc import Callable
from contextlib import contextmanager
from datetime import datetime
from functools import cache, cached_property, lru_cache, partial
from itertools import count
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from langchain_core.documents import Document
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import VectorMemory

import unlost
from tests.benchmarks.chats import Summarizer, tokens
from tests.benchmarks.retrieval import BM25, CACHE, MiniLM
from unlost.evaluation.output import table

CATEGORIES = {4: "Single-hop", 1: "Multi-hop", 2: "Temporal", 3: "Open-domain"}
"""As LoCoMo's evaluation code numbers them, which is not the paper's order. Category 5 has no answers."""
BUDGETS = {"LoCoMo": 2000, "REALTALK": 4000, "BEAM": 16000}
CANDIDATES = 400
"""More than a budget can hold."""
LONG = 60
"""A message of this many words counts as shown when half of it is, since it is recalled in passages."""


class Question(NamedTuple):
    text: str
    kind: str
    evidence: list
    """Indexes of messages."""


class Chat(NamedTuple):
    turns: list
    """(message, time)"""
    questions: list


class Embedder:
    """all-MiniLM-L6-v2 on one thread. Each text is embedded once, and kept on disk."""

    def __init__(self):
        CACHE.mkdir(parents=True, exist_ok=True)
        self.cache = sqlite3.connect(CACHE / "minilm.db", timeout=60, isolation_level=None, check_same_thread=False)
        self.cache.executescript(
            "PRAGMA synchronous=OFF; CREATE TABLE IF NOT EXISTS vectors (text BLOB PRIMARY KEY, vector BLOB)"
        )

    @cached_property
    def model(self):
        return MiniLM([])

    def __call__(self, texts):
        return [self.vector(text) for text in texts]

    def vector(self, text):
        key = hashlib.sha256(text.encode()).digest()
        row = self.cache.execute("SELECT vector FROM vectors WHERE text = ?", [key]).fetchone()
        if row is None:
            row = [array("f", self.model.embed(text)).tobytes()]
            self.cache.execute("INSERT OR IGNORE INTO vectors VALUES (?, ?)", [key, *row])
        return array("f", row[0]).tolist()


class LlamaIndexEmbedding(BaseEmbedding):
    vector: Callable

    def _get_text_embedding(self, text):
        return self.vector(text)

    def _get_query_embedding(self, query):
        return self.vector(query)

    async def _aget_query_embedding(self, query):
        return self.vector(query)


def locomo(folder):
    """A file holds one conversation, or a list as locomo10.json does."""
    for file in sorted(folder.glob("*.json")):
        loaded = json.loads(file.read_bytes())
        for sample in loaded if isinstance(loaded, list) else [loaded]:
            turns = dict(_turns(sample.get("conversation", sample)))
            places = {id: place for place, id in enumerate(turns)}
            asked = []
            for one in sample["qa"]:
                evidence = one["evidence"] if one["category"] in CATEGORIES else []
                if evidence and all(id in places for id in evidence):
                    asked.append(
                        Question(one["question"], CATEGORIES[one["category"]], [places[id] for id in evidence])
                    )
            yield Chat(list(turns.values()), asked)


def long_chat(chat):
    turns = [({"role": m["role"], "content": m["content"]}, datetime.fromisoformat(m["at"])) for m in chat["messages"]]
    return Chat(turns, [Question(q["question"], q["kind"].replace("_", " "), q["evidence"]) for q in chat["questions"]])


def _turns(conversation):
    for session in (f"session_{number}" for number in count(1)):
        if session not in conversation:
            return
        when = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
        for turn in conversation[session]:
            words = [f"{turn['speaker']}:", turn["text"]]
            caption = turn.get("blip_caption")
            if caption:
                words.append(f"[photo: {caption}]")
            role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
            yield turn["dia_id"], ({"role": role, "content": " ".join(words)}, when)


@contextmanager
def conversation(database, budget, **settings):
    """A new conversation, which is erased afterwards so that it weighs on no other's word statistics."""
    with unlost.Memory(database, max_tokens=budget, summarizer=Summarizer(), timeout=None, **settings) as memory:
        chat = memory.conversation(f"benchmark {uuid.uuid4().hex}")
        try:
            yield chat
        finally:
            memory.forget(conversation=chat.id)


def ours(turns, questions, budget, database, live=False, **settings):
    with conversation(database, budget, **settings) as chat:
        for message, when in turns:
            chat.add(message, at=when)
            if live and message["role"] == "user":
                chat.context()
        return [chat.context(question).messages for question in questions]


@cache
def _size(text):
    return tokens({"content": text})


def _filled(texts, question, budget):
    """The first texts that fit beside the question."""
    room, kept = budget - _size(question), []
    for text in texts:
        room -= _size(text)
        if room < 0:
            break
        kept.append({"content": text})
    return kept


def fifo(turns, questions, budget):
    return [_filled((message["content"] for message, _ in reversed(turns)), question, budget) for question in questions]


def bm25(turns, questions, budget):
    index = BM25([Document(message["content"], metadata={"title": ""}) for message, _ in turns])
    return [_filled((found.page_content for found in index.search(q, CANDIDATES)), q, budget) for q in questions]


def vector_memory(turns, questions, budget, embedder, by_exchange):
    memory = VectorMemory.from_defaults(
        embed_model=LlamaIndexEmbedding(vector=embedder.vector), retriever_kwargs={"similarity_top_k": budget // 16}
    )
    memory.batch_by_user_message = by_exchange
    for message, _ in turns:
        memory.put(ChatMessage(**message))
    return [_filled((found.content for found in memory.get(question)), question, budget) for question in questions]


def contestants(database, embedder):
    """{name for --only: (label, function)}."""
    words = partial(ours, database=database)
    listed = {
        "default": ("unlost", words),
        "live": ("unlost, with a prompt built at every turn", partial(words, live=True)),
        "0.9": ("unlost, recall=0.9", partial(words, recall=0.9)),
        "bm25": ("BM25", bm25),
        "fifo": ("The newest messages", fifo),
    }
    if not embedder:
        return listed
    peer = partial(vector_memory, embedder=embedder)
    return listed | {
        "embed": ("unlost with vectors", partial(words, embedder=embedder)),
        "vector": ("LlamaIndex VectorMemory", partial(peer, by_exchange=True)),
        "vector-single": ("LlamaIndex VectorMemory, by message", partial(peer, by_exchange=False)),
    }


@lru_cache(maxsize=16)
def _runs(text):
    """Returns every run of six words in a text."""
    words = re.findall(r"\w+", text.lower())
    return set(zip(*(words[start:] for start in range(6)), strict=False))


def _present(message, prompt):
    if len(message.split()) < LONG:
        return " ".join(message.split()) in prompt
    wanted = _runs(message)
    present = wanted & _runs(prompt)
    return 2 * len(present) >= len(wanted)


def scores(contestant, chats, budget):
    """Yield the share of each question's evidence that is in its prompt, and the prompt's size."""
    for turns, questions in chats:
        prompts = contestant(turns, [question.text for question in questions], budget)
        for question, prompt in zip(questions, prompts, strict=True):
            size = _size(question.text) + sum(_size(message["content"]) for message in prompt)
            shown = " ".join(word for message in prompt for word in message["content"].split())
            share = fmean(_present(turns[place][0]["content"], shown) for place in question.evidence)
            yield share if size <= budget else 0, size


def evidence_table(name, chosen, chats):
    asked = [question.kind for chat in chats for question in chat.questions]
    kinds, rows = sorted(set(asked)), []
    for label, contestant in chosen:
        shares, sizes = zip(*scores(contestant, chats, BUDGETS[name]), strict=True)
        groups = [[share for kind, share in zip(asked, shares, strict=True) if kind == wanted] for wanted in kinds]
        percents = [f"{100 * fmean(shares):.1f}", *(f"{100 * fmean(group):.0f}" for group in groups)]
        rows.append([label, *percents, f"{fmean(sizes):.0f}"])
        print(name, rows[-1], file=sys.stderr, flush=True)
    header = [f"{kind.capitalize()} ({asked.count(kind)})" for kind in kinds]
    return table([f"{name}, {BUDGETS[name]:,} tokens", f"All ({len(asked)})", *header, "Mean tokens"], rows)


def chinese_table(passages, database):
    with conversation(database, 2000) as chat:
        for number, passage in enumerate(passages):
            chat.add({"role": "assistant" if number % 2 else "user", "content": passage["context_text"]})
        found = [
            [hit.text.strip() in passage["context_text"] for hit in chat.search(question["query_text"], limit=5)]
            for passage in passages
            for question in passage["qas"]
        ]
    shares = [f"{100 * fmean(any(hits[:top]) for hits in found):.1f}" for top in (1, 5)]
    header = [f"CMRC 2018 ({len(passages)} passages, {len(found)} questions)", "First, %", "In the top 5, %"]
    return table(header, [["unlost, words", *shares]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--locomo", type=Path, help="a folder of LoCoMo's JSON files")
    parser.add_argument("--chats", type=Path, help="a JSON file of REALTALK's and BEAM's chats")
    parser.add_argument("--sets", nargs="+", choices=BUDGETS, default=list(BUDGETS), help="only these data sets")
    parser.add_argument("--pick", nargs="+", type=int, metavar="N", help="only these chats of each, counted from 0")
    parser.add_argument("--embed", action="store_true", help="add the contestants that need all-MiniLM-L6-v2")
    parser.add_argument("--database", help="a path or URL for unlost; by default SQLite in memory")
    parser.add_argument("--cmrc", type=Path, help="a CMRC 2018 JSON file")
    parser.add_argument("--only", nargs="+", action="extend", metavar="CONTESTANT", help="a wrong name lists them")
    arguments = parser.parse_args()

    known = contestants(arguments.database, Embedder() if arguments.embed else None)
    unknown = set(arguments.only or ()) - set(known)
    if unknown:
        more = "" if arguments.embed else ", or add --embed for more"
        parser.error(f"No contestant is called {', '.join(sorted(unknown))}. Choose from {', '.join(known)}{more}.")
    try:
        sets = {"LoCoMo": list(locomo(arguments.locomo))} if arguments.locomo else {}
        given = json.loads(arguments.chats.read_bytes()) if arguments.chats else {}
        sets |= {name: list(map(long_chat, chats)) for name, chats in given.items()}
        sets = {name: [chats[n] for n in arguments.pick or range(len(chats))] for name, chats in sets.items()}
        passages = json.loads(arguments.cmrc.read_bytes()) if arguments.cmrc else []
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        parser.error(f"Cannot read the data ({error!r}). Give the files as they are published.")
    if not (sets or passages) or not all(any(chat.questions for chat in chats) for chats in sets.values()):
        parser.error("There are no questions. Give --locomo the folder that has the JSON files, or --chats or --cmrc.")

    for name in filter(sets.__contains__, arguments.sets):
        print(evidence_table(name, [known[one] for one in arguments.only or known], sets[name]), end="\n\n", flush=True)
    if passages:
        print(chinese_table(passages, arguments.database))


if __name__ == "__main__":
    main()
