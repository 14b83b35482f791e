"""Reads a service's refusal out of the exception that its client raised. Each client has its own way to hold one."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

_STATUS_FIELDS = ("status_code", "http_status", "status", "code")
_LIMITED = re.compile(r"rate.?limit|throttl|resource.?exhausted|too.?many.?requests|\b429\b", re.IGNORECASE)
_UNREACHED = re.compile("Timeout|Connect|Unavailable")


def status_of(error: BaseException) -> int | None:
    """The HTTP status behind an exception."""
    for cause in causes(error):
        response = getattr(cause, "response", None)
        found = [getattr(holder, field, None) for holder in (cause, response) for field in _STATUS_FIELDS]
        if isinstance(response, Mapping):  # botocore's
            found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
        for status in found:
            if isinstance(status, int) and 300 <= status < 600:
                return int(status)
    return None


def is_rate_limit(error: BaseException, *sent: str) -> bool:
    """Without a status, the message decides. It may quote what was `sent`, which says nothing of the cause."""
    if any(_LIMITED.search(type(cause).__name__) for cause in causes(error)):
        return True
    if status := status_of(error):
        return status == 429
    return any(all(sign not in text for text in sent) for sign in _LIMITED.findall(str(error)))


def is_outage(error: BaseException) -> bool:
    """Whether the service was out of reach or too busy, so that the request itself was not at fault."""
    names = (kind.__name__ for cause in causes(error) for kind in type(cause).__mro__)
    return status_of(error) in (408, 502, 503, 504, 529) or any(map(_UNREACHED.search, names))


def retry_after(error: BaseException) -> str | None:
    """The Retry-After header behind an exception."""
    for cause in causes(error):
        for holder in (getattr(cause, "response", None), cause):
            if isinstance(headers := getattr(holder, "headers", None), Mapping) and "retry-after" in headers:
                return str(headers["retry-after"])
    return None


def seconds_until(header: str | None, now: float) -> float | None:
    """Retry-After holds seconds or a date."""
    if header:
        with suppress(ValueError):
            return max(0.0, float(header))
        with suppress(ValueError, TypeError):
            return max(0.0, parsedate_to_datetime(header).timestamp() - now)
    return None


def causes(error: BaseException) -> Iterator[BaseException]:
    """Frameworks raise their own exception from the client's."""
    seen: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in seen:
        yield cause
        seen.append(cause)
        cause = cause.__cause__
