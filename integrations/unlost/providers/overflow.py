"""Recognises a provider's refusal of a request that is too long, and says how far to shrink for the one retry."""

import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from unlost.support.client_errors import causes

logger = logging.getLogger("unlost")

RETRY_SHARE = 0.7
"""How much of a rejected request is sent again when the error gives no numbers."""

_SAFETY = 0.9  # The retry aims this far below the size that the error's numbers allow.
_REPLY_SHARE = 0.1  # This share of the window is left for the reply, if the error does not give its size.
_MAX_CAUSES = 5
_MAX_ERROR_CHARACTERS = 4000

# Each provider words the refusal, and the numbers in it, differently. tests/providers/test_overflow.py has examples.
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|ContextOverflowError|ContextWindowExceeded|maximum context length"
    r"|exceeds? (?:the |this )?(?:model's )?(?:available |max(?:imum)? )?context (?:size|window|length|limit)"
    r"|(?:prompt|input) (?:is )?too long|input token count.{0,40}exceeds|input tokens exceed|too many input tokens"
    r"|longer than the (?:maximum model|model's context) length|reduce the length of the messages"
    r"|context length is only|too long to fit into the model|is too long and exceeds limit|maximum prompt length"
    r"|greater than the context length|context length exceeded|exceeds? model (?:maximum|token limit)"
    r"|exceeded model token limit|range of input length|context window exceeds|(?:prompt|input) exceeds (?:the )?max"
    r"|request_too_large|too large for model|inputs` tokens \+|exceeds? the (?:configured )?limit of \d+ tokens"
    r"|input token count is [\d,]+ but model only supports",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(r"rate.?limit|per (?:min|day)|\bTP[MD]\b|throttl|quota", re.IGNORECASE)
_WINDOW_SIZE = re.compile(
    r"(?:context length(?: is| of)?(?: only)?|prompt length is|n_ctx\W+|context (?:size|window of)"
    r"|model length of|limit of|tokens allowed|tokens >|\+ \d+ >|model with|model maximum|token limit"
    r"|length should be \[1,|must be <=|only supports up to)\W{0,3}(\d+)",
    re.IGNORECASE,
)
_PROMPT_SIZE = re.compile(
    r"(\d+) (?:in (?:the messages|your prompt)|input tokens|of text input|\+ \d+ >|tokens >)"
    r"|(?:resulted in|n_prompt_tokens\W+|token count(?: is)?|(?:prompt|request) contains"
    r"|prompt \((?:total )?(?:length)?|request \(|requested tokens|prompt tokens|\(requested:|Given:)"
    r"\W{0,3}(\d+)",
    re.IGNORECASE,
)
_NOT_A_COUNT = re.compile(r"(?:at least|more than|upper bound for) \d+|\d+ characters", re.IGNORECASE)
_REPLY_SIZE = re.compile(
    r"(\d+) (?:(?:in|for) the (?:completion|output)|output tokens)|(?:\d \+|is too large:) (\d+)", re.IGNORECASE
)


def is_overflow(error: BaseException) -> bool:
    """Says whether the error, or one that caused it, says that the request exceeds the model's window."""
    text = error_text(error)
    return bool(_OVERFLOW.search(text)) and not _RATE_LIMIT.search(text)


def smaller_limit(error: BaseException, sent: int) -> int:
    """Returns and logs the limit for the retry of a request of `sent` tokens. Both are by unlost's count."""
    text = re.sub(r"(?<=\d),(?=\d{3})", "", error_text(error))  # "4,096" becomes "4096".
    window = _number(_WINDOW_SIZE, text)
    reply = _number(_REPLY_SIZE, text)
    prompt = _prompt_tokens(text, window, reply)
    limit = sent * RETRY_SHARE
    if window and reply < window:
        room = window - (reply or window * _REPLY_SHARE)
        limit = min(limit, room * _SAFETY)
        if prompt:  # The provider's count of the prompt shows how far its tokenizer is from unlost's.
            limit = sent * min(1, room / prompt) * _SAFETY
    smaller = max(1, int(limit))
    logger.warning("The model refused the request as too long. Sending it once more within %d tokens.", smaller)
    return smaller


def _prompt_tokens(text: str, window: int, reply: int) -> int:
    """Returns the provider's count of the prompt, or 0 if the error gives only a bound or a number of characters."""
    prompt = _number(_PROMPT_SIZE, _NOT_A_COUNT.sub("", text))
    # vLLM stops counting one token past its limit, and some of its versions word that as the whole count.
    stopped_counting = prompt + reply == window + 1
    return 0 if stopped_counting else prompt


def _number(pattern: re.Pattern[str], text: str) -> int:
    """Returns the number in whichever group of the pattern matched, or 0."""
    found = pattern.search(text)
    return int(found[found.lastindex or 0]) if found else 0


def error_text(error: BaseException) -> str:
    """Returns all that an error and its causes say, including their class names and response bodies."""
    return " ".join(part[:_MAX_ERROR_CHARACTERS] for part in _error_parts(error))


def _error_parts(error: BaseException) -> Iterator[str]:
    for cause in islice(causes(error), _MAX_CAUSES):
        yield " ".join(kind.__name__ for kind in type(cause).__mro__)
        yield str(cause)
        yield from (str(getattr(cause, name, None) or "") for name in ("code", "body"))
        with suppress(Exception):  # A plain HTTP error says nothing itself, and a streamed response may be unread.
            yield str(cause.response.text)  # type: ignore[attr-defined]
