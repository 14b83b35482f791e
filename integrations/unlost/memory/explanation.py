"""What a trace gets of a prompt. Traces are kept where `forget` cannot reach, so it has none of the text."""

from copy import deepcopy
from dataclasses import replace
from typing import Any

from unlost.memory.window import display
from unlost.memory.window.context import Context, prompt_of
from unlost.memory.window.context_parts import region_tokens


class Explanation(Context):
    """A Context with no messages, whose parts have no text, and that names its `conversation` and `user`."""

    query = None
    tokens = max_tokens = 0

    def __init__(self, context: Context) -> None:
        self._data, self._title = context.to_dict(), context._heading()
        self._regions = region_tokens(prompt_of(context))
        self.conversation: str | None = self._data["conversation"]
        self.user: str | None = self._data["user"]
        self.tokens, self.max_tokens = context.tokens, context.max_tokens
        self.messages, self.parts = [], [replace(part, text="") for part in context.parts]

    def to_dict(self) -> dict[str, Any]:
        return deepcopy(self._data)

    def __str__(self) -> str:
        return display.as_text(self._title, self._regions, self.parts)

    def _repr_html_(self) -> str:
        return display.as_html(self._title, self._regions, self.parts, self.max_tokens)

    def _heading(self) -> str:
        return self._title
