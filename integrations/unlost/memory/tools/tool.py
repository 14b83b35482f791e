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

_LONGEST_ERROR = 400


class Tool:
    """One memory tool, bound to a conversation. Get the tools from `Conversation.tools`.

    Send the model each tool's `schema`. When the model calls one, call the tool with the model's arguments, as a dict
    or as JSON text, and send back the string that it returns.

    A mistake of the model's raises nothing: the result starts with `Error:`, and tells the model what to do. A failure
    of the database is raised.

    ```python
    import unlost

    chat = unlost.Memory().conversation("c1")
    tools = {tool.name: tool for tool in chat.tools()}
    print(tools["core_memory_append"]('{"label": "human", "content": "Prefers trains."}'))
    ```

    ```output
    Saved.
    ```
    """

    def __init__(self, spec: type[tool_specs.Arguments], run: Callable[[Any], str]) -> None:
        self._spec = spec
        self._run = run

    @property
    def name(self) -> str:
        """The name by which the model calls the tool."""
        return self._spec.tool

    @property
    def schema(self) -> dict[str, Any]:
        """The tool's definition, in the form that OpenAI-compatible APIs take in `tools`."""
        return schema_of(self._spec)

    def __repr__(self) -> str:
        return f"<Tool {self.name}>"

    def __call__(self, arguments: Mapping[str, Any] | str) -> str:
        """Runs the tool, and returns the result to send back to the model."""
        try:
            given = json.loads(arguments or "{}") if isinstance(arguments, str) else arguments
        except (ValueError, RecursionError):
            given = None
        if not isinstance(given, Mapping):
            return "Error: the arguments are not a JSON object. Call the tool again with one."
        try:
            with validating("Wrong arguments"):
                meant = {name: value for name, value in given.items() if not _is_left_out(name, value)}
                checked = self._spec.model_validate(meant)
            return self._run(checked)
        except (BlockError, ConfigurationError, MessageError) as error:
            return encodable(f"Error: {str(error)[:_LONGEST_ERROR]}")

    async def acall(self, arguments: Mapping[str, Any] | str) -> str:
        """The async form of calling the tool.

        Args:
            arguments: The model's arguments, as a dict or as JSON text.

        Returns:
            The result to send back to the model.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        tools = {tool.name: tool for tool in chat.tools()}
        print(await tools["core_memory_append"].acall({"label": "human", "content": "Prefers trains."}))
        print(chat.blocks["human"])
        ```

        ```output
        Saved.
        Prefers trains.
        ```
        """
        return await offload(self, arguments)


def _is_left_out(name: str, value: object) -> bool:
    """Models often send null, or "" for a date, for an argument that they mean to leave out."""
    return value is None or (value == "" and name.endswith("_date"))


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
