"""The memory tools as LlamaIndex tools."""

from dataclasses import dataclass, field
from typing import Any

from llama_index.core.bridge.pydantic import BaseModel
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata

from unlost import Conversation, Tool
from unlost.api.adapters import TOOL_SPECS, chats
from unlost.messages.message import copied
from unlost.providers.openai import strict_ready

_schema_classes: dict[str, type[BaseModel]] = {}


@dataclass
class _Metadata(ToolMetadata):
    """Gives the core's schema, which is shorter than the one that LlamaIndex would derive."""

    parameters: dict[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return dict(copied(self.parameters))

    def to_openai_tool(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """OpenAI's LLMs turn strict mode on without adapting the schema."""
        tool = super().to_openai_tool(*args, **kwargs)
        return {**tool, "function": {**tool["function"], "parameters": strict_ready(self.get_parameters_dict())}}


def memory_tools(chat: Conversation) -> list[BaseTool]:
    """Returns the tools with which an agent edits its blocks, searches its memory, reads long results and hands off.

    Give them to the agent as `tools=`, beside its own.

    Args:
        chat: The one conversation that the tools work on. The model cannot choose another.

    ```python
    import unlost
    from llama_index_unlost import memory_tools

    chat = unlost.Memory("chat.db", max_tokens=8000).conversation("c1")
    tools = {tool.metadata.name: tool for tool in memory_tools(chat)}
    tools["core_memory_append"](label="human", content="Prefers trains.")
    print(chat.blocks["human"])
    ```

    ```output
    Prefers trains.
    ```
    """
    return [_as_function_tool(tool) for tool in chats.checked_chat(chat, "memory_tools").tools()]


def schema_of(tool: BaseTool) -> dict[str, Any]:
    return tool.metadata.to_openai_tool(skip_length_check=True)


def _schema_class(name: str, parameters: dict[str, Any]) -> type[BaseModel]:
    """Returns a pydantic class whose JSON schema is the core's, for the LLMs that ask the class, as Gemini's does."""
    if name not in _schema_classes:
        spec = next(spec for spec in TOOL_SPECS if spec.tool == name)
        schema = classmethod(lambda cls, *args, **kwargs: copied(parameters))
        _schema_classes[name] = type(spec.__name__, (spec,), {"model_json_schema": schema, "__module__": __name__})
    return _schema_classes[name]


def _as_function_tool(tool: Tool) -> BaseTool:
    def run(**arguments: Any) -> str:
        return tool(arguments)

    async def arun(**arguments: Any) -> str:
        return await tool.acall(arguments)

    function = tool.schema["function"]
    metadata = _Metadata(
        name=tool.name,
        description=function["description"],
        fn_schema=_schema_class(tool.name, function["parameters"]),
        parameters=function["parameters"],
    )
    return FunctionTool(fn=run, async_fn=arun, metadata=metadata)
