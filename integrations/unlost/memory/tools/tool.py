"""A memory tool as an app or a framework calls it."""

import json
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from unlost.errors import BlockError, ConfigurationError, MessageError
from unlost.memory import tool_specs
from unlost.messages.message import copied
from unlost.providers.gemini import plain_schema
from unlost.support.calls import offload
from unlost.support.settings import validating
from unlost.text.quoting import encodable


class Tool:
    """One memory tool, bound to a conversation. Call it with the model's arguments, as a dict or as JSON."""

    def __init__(self, spec: type[tool_specs.Arguments], run: Callable[[Any], str]) -> None:
        self._spec = spec
        self._run = run

    @property
    def name(self) -> str:
        return self._spec.tool

    @property
    def schema(self) -> dict[str, Any]:
        """The tool in the form that OpenAI-compatible APIs take in `tools`."""
        return schema_of(self._spec)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __call__(self, arguments: Mapping[str, Any] | str) -> str:
        """The result to send back. A mistake of the model's is not raised: the result tells it what to do."""
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, Mapping):
            return "Error: the arguments are not a JSON object. Call the tool again with one."
        try:
            with validating("Wrong arguments"):
                # Models often send null, or "" for a date, for an argument that they mean to leave out.
                meant = {k: v for k, v in given.items() if v is not None and (v != "" or not k.endswith("_date"))}
                checked = self._spec.model_validate(meant)
            return self._run(checked)
        except (BlockError, ConfigurationError, MessageError) as error:
            return encodable(f"Error: {str(error)[:400]}")

    async def acall(self, arguments: Mapping[str, Any] | str) -> str:
        return await offload(self, arguments)


def schema_of(spec: type[tool_specs.Arguments]) -> dict[str, Any]:
    schema: dict[str, Any] = copied(_schema(spec))
    return schema


@cache
def _schema(spec: type[tool_specs.Arguments]) -> dict[str, Any]:
    full = spec.model_json_schema()
    return {
        "type": "function",
        "function": {"name": spec.tool, "description": full["description"], "parameters": plain_schema(full)},
    }
