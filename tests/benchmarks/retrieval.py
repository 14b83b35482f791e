"""Questions, a corpus, two real retrievers and a scorer, which several benchmarks share."""

import hashlib
import json
import random
import re
import sqlite3
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from langchain_core.documents import Document

from unlost import CrossEncoderScorer
from unlost.support.json_files import read_records

CACHE = Path("~/.cache/unlost-runs").expanduser()
DOCUMENT_PROMPT = "Title: {title}\n{page_content}"
TUNING_QUESTIONS = 150
"""So many questions are set aside for choosing settings, and are never reported."""
MAX_GAP = 7
"""The smallest whole gap that lost no right passage on the tuning questions, among ten BM25 candidates."""
PRUNE = 2
"""The whole gap that left about half of the right passages' tokens, on questions that are in no table."""


@dataclass(frozen=True)
class Question:
    text: str
    answers: list[str]
    gold: Document
    long_answer: str


def natural_questions(path):
    """The tuning questions, the rest in a fixed shuffled order, and a corpus of every question's gold passage."""
    questions = []
    for _, item in read_records(path):
        gold = Document(item["ctxs"][0]["text"], metadata={"title": item["ctxs"][0]["title"]})
        questions.append(Question(item["question"], item["answers"], gold, item["nq_annotated_gold"]["long_answer"]))
    corpus = list({question.gold.page_content: question.gold for question in questions}.values())
    random.Random(0).shuffle(questions)
    return questions[:TUNING_QUESTIONS], questions[TUNING_QUESTIONS:], corpus


def rendered(document):
    if "title" not in document.metadata:
        return document.page_content
    return DOCUMENT_PROMPT.format(title=document.metadata["title"], page_content=document.page_content)


def among(wanted, texts):
    """The corpus holds a few passages twice, with different white space."""
    return any(text.split() == wanted.split() for text in texts)


def holds_answer(text, answers):
    """Whether an answer occurs in the text, ignoring case, punctuation and articles, as Liu et al. score it."""

    def plain(words):
        return " ".join(re.sub(r"\b(a|an|the)\b", " ", re.sub(r"[^\w\s]", "", words.lower())).split())

    text = plain(text)
    return any(answer and answer in text for answer in map(plain, answers))


class BM25:
    """SQLite's full-text ranking, with Porter stemming."""

    def __init__(self, documents):
        self.documents = documents
        self.index = sqlite3.connect(":memory:")
        self.index.execute("CREATE VIRTUAL TABLE passages USING fts5(text, tokenize=porter)")
        self.index.executemany("INSERT INTO passages (rowid, text) VALUES (?, ?)", enumerate(map(rendered, documents)))

    def search(self, query, count):
        match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        rows = self.index.execute("SELECT rowid FROM passages(?) ORDER BY rank LIMIT ?", (match, count))
        found = [row for (row,) in rows]
        unmatched = [row for row in range(min(len(self.documents), 2 * count)) if row not in found]
        return [self.documents[row] for row in (found + unmatched)[:count]]


class MiniLM:
    """Cosine similarity of all-MiniLM-L6-v2 embeddings."""

    def __init__(self, documents):
        import numpy
        import onnxruntime
        from huggingface_hub import hf_hub_download
        from tokenizers import Tokenizer

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.model = onnxruntime.InferenceSession(
            hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), options
        )
        self.tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
        self.documents = documents
        texts = list(map(rendered, documents))
        file = CACHE / f"vectors-{_key(texts)}.npy"
        if not file.exists():
            CACHE.mkdir(parents=True, exist_ok=True)
            numpy.save(file, [self.embed(text) for text in texts])
        self.vectors = numpy.load(file)

    def embed(self, text):
        if hasattr(self.tokenizer, "no_padding"):
            self.tokenizer.no_padding()
            self.tokenizer.enable_truncation(256)
            ids = self.tokenizer.encode(text).ids
        else:
            ids = self.compiled.encode(text, padding=None, truncation=None).ids
            ids = ids[:-1][:255] + ids[-1:]
        inputs = {"input_ids": [ids], "attention_mask": [[1] * len(ids)], "token_type_ids": [[0] * len(ids)]}
        vector = self.model.run(None, inputs)[0][0].mean(axis=0)
        return vector / (vector @ vector) ** 0.5

    @cached_property
    def compiled(self):
        return self.tokenizer.compile()

    def search(self, query, count):
        return [self.documents[row] for row in (-self.vectors @ self.embed(query)).argsort()[:count]]


class CachedScorer:
    """The shipped cross-encoder on one thread, with its scores kept on disk."""

    def __init__(self):
        CACHE.mkdir(parents=True, exist_ok=True)
        self.file = CACHE / "cross-encoder.jsonl"
        self.file.touch()
        self.known = dict(map(json.loads, self.file.read_text().splitlines()))
        self.scorer = CrossEncoderScorer(threads=1)

    def __call__(self, query, texts):
        for text in texts:
            key = _key([query, text])
            if key not in self.known:
                self.known[key] = self.scorer(query, [text])[0]
                with self.file.open("a") as file:
                    file.write(json.dumps([key, self.known[key]]) + "\n")
        return [self.known[_key([query, text])] for text in texts]


def _key(texts):
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()[:20]
