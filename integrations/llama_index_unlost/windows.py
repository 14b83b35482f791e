"""The window that an LLM with a budget reports. Synthesizers split text over several requests by it."""

from llama_index.core.instrumentation.span import active_span_id
from llama_index.core.utils import get_tokenizer

from unlost import Budget

_UNSPLIT = 10_000_000
_CHAT_METHODS = ("chat", "achat", "stream_chat", "astream_chat")
_SAMPLE = "In 2019 the committee met 14 times, and its report (see Table 3) ran to some 260 pages. " * 8
_SAFETY = 0.9


def reported_window(budget: Budget, output: int) -> int:
    """For a chat engine, so large that it makes one request, which keeps the passages' order and is then fitted.

    For anything else, such as a summary of every chunk, so small that no request needs a cut.
    """
    owner, _, method = (active_span_id.get() or "").partition("-")[0].rpartition(".")
    if method in _CHAT_METHODS and "Engine" in owner:
        return _UNSPLIT
    ratio = min(1, len(get_tokenizer()(_SAMPLE)) / max(1, budget.counter.text(_SAMPLE)))
    return int(budget.max_tokens * ratio * _SAFETY) + max(0, output)
