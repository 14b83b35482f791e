"""How much of the evidence for a question about the distant past reaches a 2,000-token prompt.

python -m tests.benchmarks.recall LOCOMO_FOLDER [--embed] [--database URL] [--cmrc FILE]

LoCoMo is from snap-research/locomo, and CMRC 2018 from ymcui/cmrc2018 (its trial or dev set).
"""

import argparse
import hashlib
import json
import sqlite3
import uuid
from array import array
from collections.abc import Callable
from contextlib import contextmanager
from datetime import datetime
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from statistics import fmean

from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import ChatMessage
from llama_index.core.memory import VectorMemory

import unlost
from tests.benchmarks.chats import BUDGET, Summarizer, tokens
from tests.benchmarks.retrieval import CACHE, MiniLM
from unlost.evaluation.output import table

CATEGORIES = {4: "Single-hop", 1: "Multi-hop", 2: "Temporal", 3: "Open-domain"}
"""As LoCoMo's evaluation code numbers them, which is not the paper's order. Category 5 has no answers."""
CANDIDATES = 120
"""More than the budget can hold."""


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
    """Yield ({turn id: (message, time)}, questions). A file holds one conversation, or a list as locomo10.json does."""
    for file in sorted(folder.glob("*.json")):
        loaded = json.loads(file.read_bytes())
        for sample in loaded if isinstance(loaded, list) else [loaded]:
            turns = dict(_turns(sample.get("conversation", sample)))
            asked = [question for question in sample["qa"] if question["category"] in CATEGORIES]
            yield turns, asked


def _turns(conversation):
    for session in (f"session_{number}" for number in count(1)):
        if session not in conversation:
            return
        when = datetime.strptime(conversation[f"{session}_date_time"], "%I:%M %p on %d %B, %Y")
        for turn in conversation[session]:
            words = [f"{turn['speaker']}:", turn["text"]]
            if caption := turn.get("blip_caption"):
                words.append(f"[photo: {caption}]")
            role = "user" if turn["speaker"] == conversation["speaker_a"] else "assistant"
            yield turn["dia_id"], ({"role": role, "content": " ".join(words)}, when)


@contextmanager
def conversation(database, **settings):
    """A new conversation, which is erased afterwards so that it weighs on no other's word statistics."""
    with unlost.Memory(database, max_tokens=BUDGET, summarizer=Summarizer(), timeout=None, **settings) as memory:
        chat = memory.conversation(f"benchmark {uuid.uuid4().hex}")
        try:
            yield chat
        finally:
            memory.forget(conversation=chat.id)


def ours(turns, questions, database, **settings):
    with conversation(database, **settings) as chat:
        for message, when in turns:
            chat.add(message, at=when)
        return [chat.context(question).messages for question in questions]


def _asked(question):
    return {"role": "user", "content": question}


def _filled(messages, question):
    """The first messages that fit beside the question."""
    room, kept = BUDGET - tokens(_asked(question)), []
    for message in messages:
        if (room := room - tokens(message)) < 0:
            break
        kept.append(message)
    return kept


def fifo(turns, questions):
    return [_filled((message for message, _ in reversed(turns)), question) for question in questions]


def vector_memory(turns, questions, embedder, by_exchange):
    memory = VectorMemory.from_defaults(
        embed_model=LlamaIndexEmbedding(vector=embedder.vector), retriever_kwargs={"similarity_top_k": CANDIDATES}
    )
    memory.batch_by_user_message = by_exchange
    for message, _ in turns:
        memory.put(ChatMessage(**message))
    return [_filled(({"content": found.content} for found in memory.get(question)), question) for question in questions]


def contestants(database, embedder):
    """{name for --only: (label, function)}."""
    words = partial(ours, database=database)
    listed = {
        "words-0.9": ("unlost, recall=0.9, words", partial(words, recall=0.9)),
        "words-0.25": ("unlost, recall=0.25, words", partial(words, recall=0.25)),
        "fifo": ("FIFO window", fifo),
    }
    if not embedder:
        return listed
    both, peer = partial(words, embedder=embedder), partial(vector_memory, embedder=embedder)
    return listed | {
        "embed-0.9": ("unlost, recall=0.9, words and vectors", partial(both, recall=0.9)),
        "embed-0.25": ("unlost, recall=0.25, words and vectors", partial(both, recall=0.25)),
        "vector": ("LlamaIndex VectorMemory, by exchange (its default)", partial(peer, by_exchange=True)),
        "vector-single": ("LlamaIndex VectorMemory, by message", partial(peer, by_exchange=False)),
    }


def scores(contestant, conversations):
    """Yield each question's category, the share of its evidence that is in the prompt whole, and the prompt's size."""
    for turns, questions in conversations:
        prompts = contestant(list(turns.values()), [question["question"] for question in questions])
        for question, prompt in zip(questions, prompts, strict=True):
            size = sum(map(tokens, [*prompt, _asked(question["question"])]))
            shown = " ".join(word for message in prompt for word in message["content"].split())
            present = [" ".join(turns[id][0]["content"].split()) in shown for id in question["evidence"]]
            yield question["category"], fmean(present) if size <= BUDGET else 0, size


def evidence_table(chosen, conversations):
    def percent(shares):
        return f"{100 * fmean(shares):.1f}" if shares else ""

    rows, asked = [], [question["category"] for _, questions in conversations for question in questions]
    for label, contestant in chosen:
        categories, shares, sizes = zip(*scores(contestant, conversations), strict=True)
        groups = [[s for c, s in zip(categories, shares, strict=True) if c == wanted] for wanted in CATEGORIES]
        complete = [share == 1 for share in shares]
        rows.append([label, *map(percent, [*groups, shares, complete]), f"{fmean(sizes):.0f}"])
    header = [f"{name} ({asked.count(category)})" for category, name in CATEGORIES.items()]
    return table(["Evidence recall, %", *header, f"All ({len(asked)})", "All evidence there", "Mean tokens"], rows)


def chinese_table(passages, database):
    with conversation(database) as chat:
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
    parser.add_argument("locomo", type=Path, help="a folder of LoCoMo's JSON files")
    parser.add_argument("--embed", action="store_true", help="add the contestants that need all-MiniLM-L6-v2")
    parser.add_argument("--database", help="a path or URL for unlost; by default SQLite in memory")
    parser.add_argument("--cmrc", type=Path, help="a CMRC 2018 JSON file")
    parser.add_argument("--only", nargs="+", action="extend", metavar="CONTESTANT", help="a wrong name lists them")
    parser.add_argument("--quick", action="store_true", help="the start of one conversation, to try the code")
    arguments = parser.parse_args()

    known = contestants(arguments.database, Embedder() if arguments.embed else None)
    if unknown := set(arguments.only or ()) - set(known):
        more = "" if arguments.embed else ", or add --embed for more"
        parser.error(f"No contestant is called {', '.join(sorted(unknown))}. Choose from {', '.join(known)}{more}.")
    try:
        conversations = list(locomo(arguments.locomo))
        passages = json.loads(arguments.cmrc.read_bytes()) if arguments.cmrc else []
    except (OSError, ValueError, KeyError) as error:
        parser.error(f"Cannot read the data ({error!r}). Give the files as they are published.")
    if arguments.quick:
        conversations = [(dict(list(turns.items())[:80]), questions) for turns, questions in conversations[:1]]
        passages = passages[:10]
    conversations = [
        (turns, [question for question in questions if turns.keys() >= set(question["evidence"]) > set()])
        for turns, questions in conversations
    ]
    if not any(questions for _, questions in conversations):
        parser.error(f"{arguments.locomo} holds no LoCoMo questions. Give the folder that has the JSON files.")

    print(evidence_table([known[name] for name in arguments.only or known], conversations), flush=True)
    if passages:
        print(f"\n{chinese_table(passages, arguments.database)}")


if __name__ == "__main__":
    main()
