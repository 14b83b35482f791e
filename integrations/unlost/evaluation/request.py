"""A request to a model under test, and the model's reply.

The cache hashes the fields of a request and stores those of a reply. Renaming or adding a field of a request would
therefore make every saved reply useless.
"""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True, slots=True)
class Request:
    messages: list[dict[str, Any]]
    max_tokens: int
    temperature: float
    seed: int | None


@dataclass(frozen=True, slots=True)
class Reply:
    text: str
    prompt_tokens: int = 0
    completion_tokens: int = 0
    estimated: bool = True
    """Whether the token counts are our own, because the model reported no usage."""
    cut_off: bool = False
    """Whether the reply stopped because it reached `max_tokens`."""

    @property
    def total_tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens
