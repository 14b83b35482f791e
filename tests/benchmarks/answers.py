"""Answer accuracy and prompt tokens under several ways of arranging the same retrieved passages.

python -m tests.benchmarks.answers nq-open-oracle.jsonl.gz --model NAME --base-url URL
"""

import argparse
import random
from statistics import fmean

from langchain_community.document_transformers import LongContextReorder

from langchain_unlost import HeadTailReranker
from tests.benchmarks.retrieval import (
    BM25,
    CACHE,
    DOCUMENT_PROMPT,
    MAX_GAP,
    CachedScorer,
    among,
    holds_answer,
    natural_questions,
    rendered,
)
from unlost.evaluation import Endpoint, Runner
from unlost.evaluation.output import table
from unlost.evaluation.runner import Session
from unlost.evaluation.statistics import paired_share_interval, share_interval

REPLY_TOKENS = 32


def arrangements(scorer):
    """Those that tend to begin with the same passage are neighbours, so that a server can reuse the prefix."""
    by_order = HeadTailReranker(deduplicate=False)
    selecting = HeadTailReranker(scorer=scorer, scorer_timeout=None, max_gap=MAX_GAP, document_prompt=DOCUMENT_PROMPT)
    return {
        "retriever order": lambda documents, query: documents,
        "unlost, order alone": by_order.compress_documents,
        "unlost, with selection": selecting.compress_documents,
        "shuffled": lambda documents, query: random.Random(query).sample(documents, len(documents)),
        "LongContextReorder": lambda documents, query: LongContextReorder().transform_documents(documents),
    }


def prompt(documents, question):
    passages = "\n\n".join(map(rendered, documents))
    return [
        {"role": "system", "content": "Answer the question in a few words, using the search results."},
        {"role": "user", "content": f"{passages}\n\nQuestion: {question}?\nShort answer:"},
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="nq-open-oracle.jsonl.gz, from nelson-liu/lost-in-the-middle")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--questions", type=int, default=110)
    parser.add_argument("--candidates", type=int, default=4)
    parser.add_argument("--cache", default=CACHE / "answers.jsonl", help="the replies so far; a run resumes from them")
    parser.add_argument("--cached-only", action="store_true", help="ask nothing, and report the finished questions")
    arguments = parser.parse_args()

    _, questions, corpus = natural_questions(arguments.data)
    retriever = BM25(corpus)
    ways = arrangements(CachedScorer())
    endpoint = Endpoint(arguments.model, base_url=arguments.base_url, timeout=1800)
    session = Session(Runner(endpoint, cache=arguments.cache, cached_only=arguments.cached_only))

    def ask(question):
        candidates, outcome = retriever.search(question.text, arguments.candidates), {}
        for name, arrange in ways.items():
            documents = arrange(candidates, question.text)
            reply = session.ask(prompt(documents, question.text), max_tokens=REPLY_TOKENS)
            present = among(question.gold.page_content, (document.page_content for document in documents))
            outcome[name] = holds_answer(reply.text, question.answers), reply.prompt_tokens, present
        return outcome

    outcomes = list(filter(None, session.each(ask, questions[: arguments.questions], label="answers")))
    print(f"{len(outcomes)} of {arguments.questions} questions, {arguments.candidates} candidates, {arguments.model}\n")
    if outcomes:
        print(report(outcomes))


def report(outcomes):
    *_, last = outcomes[0]
    baseline, rows = [outcome[last][0] for outcome in outcomes], []
    for name in outcomes[0]:
        right, tokens, present = zip(*(outcome[name] for outcome in outcomes), strict=True)
        gain = "" if name == last else paired_share_interval(right, baseline).show(signed=True)
        rows.append([name, share_interval(right).show(), gain, f"{fmean(tokens):.0f}", f"{100 * fmean(present):.1f}"])
    return table(["Passages", "Correct, %", f"Against {last}", "Prompt tokens", "Right passage sent, %"], rows)


if __name__ == "__main__":
    main()
