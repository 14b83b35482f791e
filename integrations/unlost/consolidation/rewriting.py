"""Asks the user's model to merge turns: once a turn, however many steps its tool loop takes."""

import logging
import threading
from collections import OrderedDict
from collections.abc import Awaitable, Callable

from unlost.calls import call
from unlost.quoting import encodable, split

logger = logging.getLogger("unlost")

Rewriter = Callable[[str], str | Awaitable[str]]

_KEPT = 1024
_results: OrderedDict[int, tuple[Rewriter, str | None]] = OrderedDict()
_lock = threading.Lock()


def merged_request(rewriter: Rewriter, prompt: str, timeout: float, *, running: bool) -> str | None:
    """The rewriter's answer, or None after a warning. A `running` turn gets what its first step got."""
    key = hash(prompt)
    known = _results.get(key)
    if running and known and known[0] == rewriter:
        return known[1]
    request = _ask(rewriter, prompt, timeout)
    with _lock:
        _results[key] = (rewriter, request)
        _results.move_to_end(key)
        if len(_results) > _KEPT:
            _results.popitem(last=False)
    return request


def _ask(rewriter: Rewriter, prompt: str, timeout: float) -> str | None:
    try:
        answer: object = call(rewriter, encodable(prompt), timeout=timeout)
    except Exception as error:
        fault = f"failed ({type(error).__name__})"
    else:
        if not isinstance(answer, str):
            fault = f"returned {type(answer).__name__}, not a string (summarizer_from makes a rewriter of a model)"
        elif not answer.strip() or split(answer.strip())[0]:
            fault = "returned no request"
        else:
            return encodable(answer.strip())
    logger.warning("The rewriter %s, so this turn uses restart.", fault)
    return None
