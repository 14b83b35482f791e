"""unlost for LlamaIndex."""

from unlost.errors import needs as _needs

with _needs("llama_index_unlost", extra="llama-index"):
    import llama_index.core  # noqa: F401

from llama_index_unlost.postprocessor import HeadTailPostprocessor

__all__ = [
    "HeadTailPostprocessor",
]
