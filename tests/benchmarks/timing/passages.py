"""The post-processors' cost as the passages grow in number."""

import random

from langchain_community.document_transformers import LongContextReorder as LangChainReorder
from langchain_core.documents import Document
from llama_index.core.postprocessor import LongContextReorder as LlamaIndexReorder
from llama_index.core.schema import NodeWithScore, TextNode

from langchain_unlost import HeadTailReranker
from llama_index_unlost import HeadTailPostprocessor
from tests.benchmarks.chats import BUDGET, prose
from tests.benchmarks.timing.cells import Stopwatch, alone
from tests.benchmarks.timing.reporting import grid, worst

ALLOWANCE, REPEATS, WORDS = 15, 3, 100


def _documents(texts):
    return [Document(text) for text in texts]


def _nodes(texts):
    return [NodeWithScore(node=TextNode(text=text), score=1 / rank) for rank, text in enumerate(texts, 1)]


PROCESSORS = {
    "HeadTailReranker": (_documents, lambda: HeadTailReranker(max_tokens=BUDGET).invoke),
    "HeadTailPostprocessor": (_nodes, lambda: HeadTailPostprocessor(max_tokens=BUDGET).postprocess_nodes),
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

    def cost(names, count):
        """The slowest, of distinct passages and of those that share three quarters of their text."""
        shares = 0, WORDS * 3 // 4
        return worst(alone(ALLOWANCE, _cpu, *PROCESSORS[name], count, shared) for name in names for shared in shares)

    groups = {
        "unlost": ["HeadTailReranker", "HeadTailPostprocessor"],
        "LongContextReorder": ["LangChain LongContextReorder", "LlamaIndex LongContextReorder"],
    }
    rows = {label: [cost(names, count) for count in counts] for label, names in groups.items()}
    yield (
        f"What does it cost to fit and place retrieved passages of {WORDS} words each? `LongContextReorder` only "
        "reorders them."
    )
    yield grid("CPU ms", [f"{count:,} passages" for count in counts], rows)
    yield (
        "Each figure is the slowest of four cases: either framework, with passages that are distinct or mostly "
        f"boilerplate. Each case is the best of {REPEATS} runs."
    )
