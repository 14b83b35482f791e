"""Describes a failure of the embedder or of Qdrant for a warning or an error message."""

from contextlib import suppress
from http import HTTPStatus

from unlost.errors import MissingExtraError
from unlost.search.embedding import BadVectorsError, RateLimitedError
from unlost.search.qdrant.interface import QdrantError
from unlost.support import client_errors


def describe_vector_error(error: Exception) -> str:
    """Describes a failure without the exception's own message, which may quote a user's text or an API key."""
    if isinstance(error, QdrantError | MissingExtraError):
        return str(error)
    if isinstance(error, BadVectorsError):
        return "The embedder must return one finite vector for each text, all of one length."
    if isinstance(error, RateLimitedError):
        return "The embedder is at its rate limit."
    status = client_errors.status_of(error)
    if not type(error).__module__.startswith("qdrant_client"):
        return f"The embedder or Qdrant failed ({_cause(error, status)})."
    if not status and client_errors.is_rate_limit(error):
        status = HTTPStatus.TOO_MANY_REQUESTS.value
    description = f"Qdrant failed ({_cause(error, status)})."
    if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
        description += " Check QDRANT_API_KEY, or the client's api_key."
    return description


def _cause(error: Exception, status: int | None) -> str:
    if status:
        with suppress(ValueError):  # The status may not be a standard one.
            return f"HTTP {status} {HTTPStatus(status).phrase}"
        return f"HTTP {status}"
    if isinstance(error, OSError) and error.strerror:
        return f"{type(error).__name__}: {error.strerror}"
    return type(error).__name__
