"""How often selection keeps the right passage, and in what share of the tokens.

python -m tests.benchmarks.selection nq-open-oracle.jsonl.gz [--locomo FOLDER]
"""

import argparse
import json
import random
from dataclasses import dataclass
from pathlib import Path

from langchain_core.documents import Document

from langchain_unlost import HeadTailReranker
from tests.benchmarks.retrieval import (
    BM25,
    DOCUMENT_PROMPT,
    MAX_GAP,
    CachedScorer,
    MiniLM,
    among,
    holds_answer,
    natural_questions,
)
from unlost.evaluation.output import table
from unlost.evaluation.statistics import share_interval
from unlost.text.sentences import sentences

CANDIDATES = 10
TURNS_A_CHUNK = 3
FEWEST_SENTENCES = 6


@dataclass
class Case:
    query: str
    candidates: list[Document]
    right: str

    @property
    def retrieved(self):
        return among(self.right, (document.page_content for document in self.candidates))


def retrieved(retriever, questions):
    return [Case(q.text, retriever.search(q.text, CANDIDATES), q.gold.page_content) for q in questions]


def neighbours(query, chunks, title, centre):
    """A run of consecutive chunks that holds the right one at a random place, ranked by BM25."""
    start = max(0, min(centre - random.Random(query).randrange(CANDIDATES), len(chunks) - CANDIDATES))
    documents = [Document(chunk, metadata={"title": title}) for chunk in chunks[start : start + CANDIDATES]]
    return Case(query, BM25(documents).search(query, CANDIDATES), chunks[centre])


def paragraph_cases(questions):
    for question in questions:
        chunks = sentences(question.long_answer)
        right = [index for index, chunk in enumerate(chunks) if holds_answer(chunk, question.answers)]
        if len(chunks) >= FEWEST_SENTENCES and len(right) == 1:
            yield neighbours(question.text, chunks, question.gold.metadata["title"], right[0])


def conversation_cases(folder):
    for file in sorted(Path(folder).glob("*.json")):
        data = json.loads(file.read_bytes())
        turns = [turn for n in range(1, len(data)) for turn in data.get(f"session_{n}", [])]
        lines = [f"{turn['speaker']}: {turn['text']}" for turn in turns]
        chunks = ["\n".join(lines[at : at + TURNS_A_CHUNK]) for at in range(0, len(lines), TURNS_A_CHUNK)]
        chunk_of = {turn["dia_id"]: at // TURNS_A_CHUNK for at, turn in enumerate(turns)}
        for item in data["qa"]:
            # Category 5 holds the questions that have no answer.
            if item["category"] != 5 and len(item["evidence"]) == 1 and item["evidence"][0] in chunk_of:
                centre = chunk_of[item["evidence"][0]]
                yield neighbours(item["question"], chunks, "Conversation", centre)


def selection_rows(name, cases, scorer):
    found = [case for case in cases if case.retrieved]
    print(f"{name}: the right passage is a candidate for {len(found)} of {len(cases)} questions")
    scoring = {"scorer": scorer, "scorer_timeout": None}
    policies = {
        "a quarter of the tokens, no scorer": lambda total: {"max_tokens": total // 4},
        "a quarter of the tokens, scorer": lambda total: {"max_tokens": total // 4, **scoring},
        f"scorer, max_gap={MAX_GAP}": lambda total: {"max_gap": MAX_GAP, **scoring},
    }
    everything = HeadTailReranker(deduplicate=False, document_prompt=DOCUMENT_PROMPT)
    totals = [everything.explain(case.candidates).tokens for case in found]
    for policy, options in policies.items():
        kept, tokens = [], 0
        for case, total in zip(found, totals, strict=True):
            reranker = HeadTailReranker(document_prompt=DOCUMENT_PROMPT, **options(total))
            placement = reranker.explain(case.candidates, case.query)
            kept.append(among(case.right, (passage.text for passage in placement.kept)))
            tokens += placement.tokens
        shares = sum(kept) / len(cases), tokens / sum(totals)
        yield [name, policy, share_interval(kept).show(), *(f"{100 * share:.1f}" for share in shares)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="nq-open-oracle.jsonl.gz, from nelson-liu/lost-in-the-middle")
    parser.add_argument("--locomo", help="a folder with one LoCoMo conversation in each JSON file")
    parser.add_argument("--questions", type=int, default=300, help="for each retriever; half as many for each hard set")
    arguments = parser.parse_args()

    _, questions, corpus = natural_questions(arguments.data)
    count, scorer = arguments.questions, CachedScorer()
    sets = {
        "BM25": retrieved(BM25(corpus), questions[:count]),
        "MiniLM": retrieved(MiniLM(corpus), questions[:count]),
        "Sentences of one paragraph": list(paragraph_cases(questions))[: count // 2],
    }
    if arguments.locomo:
        cases = list(conversation_cases(arguments.locomo))
        sets["Chunks of one conversation"] = random.Random(0).sample(cases, min(count // 2, len(cases)))
    rows = [row for name, cases in sets.items() for row in selection_rows(name, cases, scorer)]
    header = ["Candidates", "Selection", "Kept when a candidate, %", "Kept overall, %", "Tokens, %"]
    print("", table(header, rows), sep="\n\n")


if __name__ == "__main__":
    main()
