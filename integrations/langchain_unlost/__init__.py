"""unlost for LangChain."""

from langchain_unlost.reranker import HeadTailReranker

__all__ = [
    "HeadTailReranker",
]
