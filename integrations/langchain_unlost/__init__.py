"""unlost for LangChain."""

from typing import TYPE_CHECKING

from langchain_unlost import lazy_imports as _lazy_imports
from unlost.errors import needs as _needs

with _needs("langchain_unlost", extra="langchain"):
    from langchain_unlost.chain_memory import with_memory
    from langchain_unlost.consolidation_callback import ConsolidationCallback
    from langchain_unlost.models import budget_from, embedder_from, summarizer_from
    from langchain_unlost.reranker import HeadTailReranker
    from langchain_unlost.retriever import history_aware
    from langchain_unlost.tools import memory_tools
    from langchain_unlost.wrapped_model import with_callbacks

__all__ = [
    "ConsolidationCallback",
    "ConsolidationMiddleware",
    "HeadTailReranker",
    "MemoryMiddleware",
    "TieredChatMessageHistory",
    "TieredMemory",
    "budget_from",
    "embedder_from",
    "history_aware",
    "memory_tools",
    "summarizer_from",
    "with_callbacks",
    "with_memory",
]

if TYPE_CHECKING:
    from langchain_unlost.chat_history import TieredChatMessageHistory
    from langchain_unlost.classic_memory import TieredMemory
    from langchain_unlost.consolidation_middleware import ConsolidationMiddleware
    from langchain_unlost.memory_middleware import MemoryMiddleware
else:
    __getattr__ = _lazy_imports.load
    # A star import skips the names whose packages are missing. Importing one of those by name says what to install.
    __all__ = sorted({*__all__} - {*_lazy_imports.unavailable()})
