"""Reads a service's refusal out of the exception that its client raised. Each client has its own way to hold one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_STATUS_FIELDS = ("status_code", "http_status", "status", "code")
_FAILURE_STATUSES = range(300, 600)
_TOO_MANY_REQUESTS = 429
_OUTAGE_STATUSES = (408, 502, 503, 504, 529)  # Anthropic answers 529 when it is overloaded.
_RATE_LIMIT_WORDS = re.compile(r"rate.?limit|throttl|resource.?exhausted|too.?many.?requests|\b429\b", re.IGNORECASE)
_OUTAGE_CLASS_NAMES = re.compile("Timeout|Connect|Unavailable")


def status_of(error: BaseException) -> int | None:
    """Returns the HTTP status behind an exception, if it has one."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        candidates = [getattr(cause, field, None) for field in _STATUS_FIELDS]
        candidates += [getattr(response, field, None) for field in _STATUS_FIELDS]
        if isinstance(response, Mapping):  # botocore's response is a dict.
            candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        for status in candidates:
            if isinstance(status, int) and int(status) in _FAILURE_STATUSES:
                return int(status)
    return None


def is_rate_limit(error: BaseException, *sent: str) -> bool:
    """Whether the service refused because it got too many requests.

    The exception's class and status decide. Without a status its message does, but a message may quote the request.
    Words that stand in one of the texts that were `sent` are therefore ignored.
    """
    if any(_RATE_LIMIT_WORDS.search(type(cause).__name__) for cause in causes(error)):
        return True
    status = status_of(error)
    if status:
        return status == _TOO_MANY_REQUESTS
    for words in _RATE_LIMIT_WORDS.findall(str(error)):
        is_quoted = any(words in text for text in sent)
        if not is_quoted:
            return True
    return False


def is_outage(error: BaseException) -> bool:
    """Whether the service was out of reach or too busy, so that the request itself was not at fault."""
    if status_of(error) in _OUTAGE_STATUSES:
        return True
    for cause in causes(error):
        if any(_OUTAGE_CLASS_NAMES.search(kind.__name__) for kind in type(cause).__mro__):
            return True
    return False


def retry_after(error: BaseException) -> str | None:
    """Returns the Retry-After header behind an exception, if it has one."""
    for cause in causes(error):
        for holder in (getattr(cause, "response", None), cause):
            headers = getattr(holder, "headers", None)
            if isinstance(headers, Mapping) and "retry-after" in headers:
                return str(headers["retry-after"])
    return None


def seconds_until(header: str | None, now: float) -> float | None:
    """Returns the wait that a Retry-After header asks for. The header holds a number of seconds or a date."""
    if header:
        with suppress(ValueError):
            return max(0.0, float(header))
        with suppress(ValueError, TypeError):
            return max(0.0, parsedate_to_datetime(header).timestamp() - now)
    return None


def causes(error: BaseException) -> Iterator[BaseException]:
    """Yields an exception and the chain of its causes, since frameworks raise their own from the client's."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        cause = cause.__cause__
