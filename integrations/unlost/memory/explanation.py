"""What a trace is given of a prompt. Traces are kept where `forget` cannot reach, so they get none of its text."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from unlost.memory.window.context import Context


class Explanation(Context):
    """A copy of a Context without its text. It has no messages, and keeps no reference to the prompt.

    Attributes:
        conversation: The id of the conversation that the prompt was built for.
        user: The id of that conversation's user, if it has one.
    """

    # These plain attributes hide Context's properties, which would read the prompt.
    query = None
    tokens = 0
    max_tokens = 0

    def __init__(self, context: Context) -> None:
        self._data = context.to_dict()
        self._title = context._heading()
        self._regions = context._tokens_by_region()
        self.conversation: str | None = self._data["conversation"]
        self.user: str | None = self._data["user"]
        self.tokens = context.tokens
        self.max_tokens = context.max_tokens
        self.messages = []
        self.parts = [replace(part, text="") for part in context.parts]

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(self._data)

    def _heading(self) -> str:
        return self._title

    def _tokens_by_region(self) -> dict[str, int]:
        return self._regions
