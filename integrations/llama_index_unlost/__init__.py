"""unlost for LlamaIndex."""

from unlost.errors import needs as _needs

with _needs("llama_index_unlost", extra="llama-index"):
    import llama_index.core  # noqa: F401

from llama_index_unlost.chat_engine_factory import as_chat_engine
from llama_index_unlost.consolidation_callback import ConsolidationCallback
from llama_index_unlost.llm_callbacks import with_callbacks
from llama_index_unlost.memory import TieredMemory
from llama_index_unlost.models import budget_from, embedder_from, summarizer_from
from llama_index_unlost.postprocessor import HeadTailPostprocessor
from llama_index_unlost.retriever import history_aware
from llama_index_unlost.tools import memory_tools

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
