"""unlost for LangChain."""

from typing import TYPE_CHECKING

from langchain_unlost import optional as _optional
from unlost.errors import needs as _needs

with _needs("langchain_unlost", extra="langchain"):
    from langchain_unlost.callback import ConsolidationCallback
    from langchain_unlost.models import budget_from, embedder_from, summarizer_from
    from langchain_unlost.reranker import HeadTailReranker
    from langchain_unlost.wrapper import with_callbacks

__all__ = [
    "ConsolidationCallback",
    "ConsolidationMiddleware",
    "HeadTailReranker",
    "budget_from",
    "embedder_from",
    "summarizer_from",
    "with_callbacks",
]

if TYPE_CHECKING:
    from langchain_unlost.consolidation_middleware import ConsolidationMiddleware
else:
    __getattr__ = _optional.load
    # A star import takes the names that can be had. Asking for another by name gives the command that installs it.
    __all__ = sorted({*__all__} - {*_optional.unavailable()})
