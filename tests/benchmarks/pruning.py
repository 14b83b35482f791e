"""How many answers survive when sentences are dropped from passages, and what it costs.

python -m tests.benchmarks.pruning nq-open-oracle.jsonl.gz --chats rag_chats.json
"""

import argparse
import time
from collections.abc import Callable
from typing import NamedTuple

from langchain_core.documents import Document

from langchain_unlost import HeadTailReranker
from tests.benchmarks import following
from tests.benchmarks.retrieval import BM25, MAX_GAP, PRUNE, CachedScorer, holds_answer, natural_questions, rendered
from unlost.evaluation.output import table
from unlost.evaluation.statistics import share_interval
from unlost.search.query_plan import Exchange, plan
from unlost.text.sentences import sentences
from unlost.text.terms import telling_terms, terms

TIMED = 12


class Case(NamedTuple):
    query: str
    documents: list[Document]
    answered_by: Callable[[str], bool]


def question_case(question, documents):
    return Case(question.text, documents, lambda text: holds_answer(text, question.answers))


def chat_cases(path):
    """A turn whose answer is known, with its labelled passages. The evidence is the sentence most like the answer."""
    corpus, tasks = following.load(path)
    for task in tasks:
        turns = task["turns"]
        if later := next((other["turns"] for other in tasks if other["turns"][:-2] == turns), None):
            documents = [document for document in corpus if document.id in task["relevant"]]
            answer = set(telling_terms(later[-2])) - set(terms(turns[-1]))
            found = (sentence.strip() for document in documents for sentence in sentences(document.page_content))
            evidence = max(found, key=lambda sentence: len(answer.intersection(terms(sentence))))
            query = plan(Exchange(turns[-1]), [*map(Exchange, turns[:-1:2], turns[1::2])]).question
            yield Case(query, documents, lambda text, evidence=evidence: evidence in text)


def row(name, cases, *, share=None, knows_query=True, **options):
    kept, sent, whole = [], 0, 0
    for case in cases:
        everything = HeadTailReranker(deduplicate=False, document_prompt=options.get("document_prompt"))
        total = everything.explain(case.documents).tokens
        limit = {"max_tokens": max(1, int(total * share)), "trim": True} if share else {}
        placement = HeadTailReranker(scorer_timeout=None, **limit, **options).explain(
            case.documents, case.query * knows_query
        )
        kept.append(any(case.answered_by(passage.text) for passage in placement.kept))
        sent, whole = sent + placement.tokens, whole + total
    return [name, share_interval(kept).show(), f"{100 * sent / whole:.0f}"]


def rows(cases, scorer, gaps):
    yield row("limit of a half, no query", cases, share=0.5, knows_query=False)
    yield row("limit of a half, by the query's words", cases, share=0.5)
    yield row("limit of a half, scorer", cases, share=0.5, scorer=scorer)
    yield row("limit of a fifth, scorer", cases, share=0.2, scorer=scorer)
    yield from (row(f"prune={gap}", cases, scorer=scorer, prune=gap) for gap in gaps)


def cost(cases, scorer, **options):
    def milliseconds(reranker):
        began = time.process_time()
        for case in cases[:TIMED]:
            reranker.explain(case.documents, case.query)
        return 1000 * (time.process_time() - began) / TIMED

    without, pruning = (milliseconds(HeadTailReranker(scorer=scorer, prune=gap, **options)) for gap in (None, PRUNE))
    return f"CPU a question: {without:.0f} ms with the scorer, {pruning:.0f} ms with pruning too"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="nq-open-oracle.jsonl.gz, from nelson-liu/lost-in-the-middle")
    parser.add_argument("--chats", help="the file that tests.benchmarks.following reads")
    parser.add_argument("--questions", type=int, default=300, help="half as many are given ten candidates")
    arguments = parser.parse_args()
    _, questions, corpus = natural_questions(arguments.data)
    questions, scorer, retriever = questions[: arguments.questions], CachedScorer(), BM25(corpus)

    def show(title, cases, found, **options):
        print(table([f"{title} ({len(cases)})", "Answer kept, %", "Tokens, %"], list(found)), flush=True)
        print(cost(cases, scorer.scorer, **options), end="\n\n", flush=True)

    right = [question_case(question, [question.gold]) for question in questions]
    show("The right passage", right, rows(right, scorer, (0, PRUNE, 4, 7)))
    if arguments.chats:
        chats = list(chat_cases(arguments.chats))
        show("A chat turn's passages", chats, rows(chats, scorer, (PRUNE, 4, 7)))
    ten = [question_case(question, retriever.search(question.text, 10)) for question in questions[::2]]
    selecting = {"max_gap": MAX_GAP, "document_prompt": rendered}
    found = (
        row(f"max_gap={MAX_GAP}, prune={gap}", ten, scorer=scorer, prune=gap, **selecting) for gap in (None, 4, PRUNE)
    )
    show("Ten candidates", ten, found, **selecting)


if __name__ == "__main__":
    main()
