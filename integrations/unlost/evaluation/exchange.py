"""What is asked of a model under test, what it answers, and how it fails."""

from dataclasses import dataclass
from typing import Any

from unlost.errors import UnlostError


@dataclass(frozen=True, slots=True)
class Request:
    messages: list[dict[str, Any]]
    max_tokens: int
    temperature: float
    seed: int | None


@dataclass(frozen=True, slots=True)
class Reply:
    """`estimated` is true where the model reported no usage, and `cut_off` where the reply reached its limit."""

    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated: bool = True
    cut_off: bool = False


class ModelError(UnlostError):
    """The model under test cannot be reached, or refused a request."""


class TransientError(ModelError):
    """A failure worth another try. `retry_after` is the server's Retry-After header."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


def is_transient(status: object) -> bool:
    return isinstance(status, int) and (status in (408, 429) or (500 <= status < 600 and status != 501))
