"""The memory tools as LlamaIndex tools."""

from dataclasses import dataclass, field
from typing import Any

from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata

from unlost import ConfigurationError, Conversation, Tool
from unlost.memory.tool_specs import SPECS
from unlost.messages import copied


@dataclass
class _Metadata(ToolMetadata):
    """Gives the core's schema, which is shorter than the one that LlamaIndex would derive."""

    parameters: dict[str, Any] = field(default_factory=dict)

    def get_parameters_dict(self) -> dict[str, Any]:
        return dict(copied(self.parameters))


def memory_tools(chat: Conversation) -> list[BaseTool]:
    """The tools by which an agent edits its blocks, searches, reads and hands off, in this conversation only."""
    return [_converted(tool) for tool in checked(chat, "memory_tools").tools()]


def checked(chat: object, subject: str) -> Conversation:
    if not isinstance(chat, Conversation):
        raise ConfigurationError(
            f"{subject} takes a conversation, not a {type(chat).__name__}. Get one with memory.conversation(id)."
        )
    return chat


def schema_of(tool: BaseTool) -> dict[str, Any]:
    return tool.metadata.to_openai_tool(skip_length_check=True)


def _converted(tool: Tool) -> BaseTool:
    def run(**arguments: Any) -> str:
        return tool(arguments)

    async def arun(**arguments: Any) -> str:
        return await tool.acall(arguments)

    function = tool.schema["function"]
    metadata = _Metadata(
        name=tool.name,
        description=function["description"],
        fn_schema=next(spec for spec in SPECS if spec.tool == tool.name),
        parameters=function["parameters"],
    )
    return FunctionTool(fn=run, async_fn=arun, metadata=metadata)
