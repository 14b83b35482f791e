"""Words a failure of the embedder or of Qdrant."""

from contextlib import suppress
from http import HTTPStatus

from unlost.errors import MissingExtraError
from unlost.search.embedding import BadVectorsError, RateLimitedError
from unlost.search.qdrant.interface import QdrantError
from unlost.support import client_errors


def describe_vector_error(error: Exception) -> str:
    """A failure in words that quote no text and no key, as the exception's own may."""
    if isinstance(error, QdrantError | MissingExtraError):
        return str(error)
    if isinstance(error, BadVectorsError):
        return "The embedder must return one finite vector for each text, all of one length."
    if isinstance(error, RateLimitedError):
        return "The embedder is at its rate limit."
    cause, advice = type(error).__name__, ""
    is_qdrants = type(error).__module__.startswith("qdrant_client")
    if status := client_errors.status_of(error) or (429 if is_qdrants and client_errors.is_rate_limit(error) else None):
        cause = f"HTTP {status}"
        with suppress(ValueError):
            cause += f" {HTTPStatus(status).phrase}"
        advice = " Check QDRANT_API_KEY, or the client's api_key." if is_qdrants and status in (401, 403) else ""
    elif isinstance(error, OSError) and error.strerror:
        cause += f": {error.strerror}"
    return f"{'Qdrant' if is_qdrants else 'The embedder or Qdrant'} failed ({cause}).{advice}"
