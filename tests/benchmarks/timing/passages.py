"""The post-processors' cost as the passages grow in number."""

import random

from langchain_community.document_transformers import LongContextReorder as LangChainReorder
from langchain_core.documents import Document
from llama_index.core.postprocessor import LongContextReorder as LlamaIndexReorder
from llama_index.core.schema import NodeWithScore, TextNode

from langchain_unlost import HeadTailReranker
from llama_index_unlost import HeadTailPostprocessor
from tests.benchmarks.chats import BUDGET, prose
from tests.benchmarks.timing.cells import Stopwatch, Unfinished, alone
from tests.benchmarks.timing.reporting import grid, verdict, wins

ALLOWANCE, REPEATS, WORDS = 15, 3, 100
OURS = "unlost HeadTailReranker"


def _documents(texts):
    return [Document(text) for text in texts]


def _nodes(texts):
    return [NodeWithScore(node=TextNode(text=text), score=1 / rank) for rank, text in enumerate(texts, 1)]


PROCESSORS = {
    OURS: (_documents, lambda: HeadTailReranker(max_tokens=BUDGET).invoke),
    "unlost HeadTailPostprocessor": (_nodes, lambda: HeadTailPostprocessor(max_tokens=BUDGET).postprocess_nodes),
    "LangChain LongContextReorder": (_documents, lambda: LangChainReorder().transform_documents),
    "LlamaIndex LongContextReorder": (_nodes, lambda: LlamaIndexReorder().postprocess_nodes),
}


def _cpu(wrap, build, count, shared):
    chance, process, times = random.Random(0), build(), []
    for _ in range(REPEATS):
        opening = prose(chance, shared)
        passages = wrap([f"{opening} {prose(chance, WORDS - shared)}".strip() for _ in range(count)])
        with Stopwatch() as watch:
            process(passages)
        times.append(watch.cpu)
    return min(times)


def section(run):
    counts = run.size([100, 1000], [10, 30])
    columns, won = [f"{count:,} passages" for count in counts], []
    yield (
        f"Passages of {WORDS} words, new ones for each of {REPEATS} runs, of which the fastest counts. Ours also drop "
        f"duplicates, count tokens and fit {BUDGET:,} of them; the peers only reorder. Passages that share three "
        "quarters of their text are the hard case for finding duplicates."
    )
    for what, shared in (("distinct passages", 0), ("shared boilerplate", WORDS * 3 // 4)):
        rows = {name: [alone(ALLOWANCE, _cpu, *how, n, shared) for n in counts] for name, how in PROCESSORS.items()}
        won += wins(what, columns, rows, OURS)
        yield grid(f"CPU ms, {what}", [*columns, "Ratio"], {name: with_ratio(*pair) for name, pair in rows.items()})
    yield verdict(OURS, won)


def with_ratio(small, large):
    unknown = isinstance(small, Unfinished) or isinstance(large, Unfinished) or not small
    return [small, large, "" if unknown else large / small]
