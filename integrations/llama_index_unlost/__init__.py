"""unlost for LlamaIndex."""

from unlost.errors import needs as _needs

with _needs("llama_index_unlost", extra="llama-index"):
    import llama_index.core  # noqa: F401

from llama_index_unlost.consolidation import ConsolidationCallback
from llama_index_unlost.engines import as_chat_engine
from llama_index_unlost.memory import TieredMemory
from llama_index_unlost.models import budget_from, embedder_from, summarizer_from
from llama_index_unlost.postprocessor import HeadTailPostprocessor
from llama_index_unlost.retriever import history_aware
from llama_index_unlost.tools import memory_tools
from llama_index_unlost.wrapping import with_callbacks

__all__ = [
    "ConsolidationCallback",
    "HeadTailPostprocessor",
    "TieredMemory",
    "as_chat_engine",
    "budget_from",
    "embedder_from",
    "history_aware",
    "memory_tools",
    "summarizer_from",
    "with_callbacks",
]
