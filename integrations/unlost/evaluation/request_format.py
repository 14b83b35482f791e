"""The differences between OpenAI-compatible servers in the requests that they accept."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from unlost.evaluation.request import Request

_MOST_THINKING_TOKENS = 16_384
_FEWEST_THINKING_TOKENS = 512


@dataclass(frozen=True)
class RequestFormat:
    """How to write a request for one server. An `Endpoint` learns it from the server's refusals."""

    limit_field: str = "max_tokens"
    """The name of the field that limits the reply."""
    refused_fields: tuple[str, ...] = ()
    """The sampling fields that the server has refused, which are left out."""
    thinking_tokens: int = 0
    """Tokens added to the reply's limit, because a reasoning model's thoughts count against it."""

    def body(self, request: Request) -> dict[str, Any]:
        """Returns the JSON body of a request, apart from the model's name."""
        return {
            "messages": request.messages,
            self.limit_field: request.max_tokens + self.thinking_tokens,
            **self._sampling_fields(request),
        }

    def with_room_to_think(self) -> RequestFormat:
        return replace(self, thinking_tokens=_MOST_THINKING_TOKENS)

    def after_refusal(self, request: Request, reason: str) -> RequestFormat | None:
        """Returns the format to try after the server refused this one for `reason`, or None if none would help."""
        if self.limit_field == "max_tokens" and "max_completion_tokens" in reason:
            # OpenAI's newer models accept only this name.
            return replace(self, limit_field="max_completion_tokens")

        refused = tuple(name for name in self._sampling_fields(request) if name in reason)
        if refused:
            if request.temperature > 1:
                return None  # The temperature may just be out of range, which the user should correct.
            return replace(self, refused_fields=self.refused_fields + refused)

        if not self.thinking_tokens and "output limit was reached" in reason:
            return self.with_room_to_think()
        if self.thinking_tokens > _FEWEST_THINKING_TOKENS and "token" in reason:
            # The raised limit may be too large for the model's window.
            return replace(self, thinking_tokens=self.thinking_tokens // 2)
        return None

    def _sampling_fields(self, request: Request) -> dict[str, float]:
        fields = {"temperature": request.temperature, "seed": request.seed}
        return {name: value for name, value in fields.items() if value is not None and name not in self.refused_fields}
