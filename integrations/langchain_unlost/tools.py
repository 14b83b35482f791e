"""The memory tools as LangChain tools."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import Field

from langchain_unlost.conversation_resolver import Chooser, ConversationResolver
from unlost import ConfigurationError, Conversation, Memory
from unlost.api.adapters import TOOL_SPECS, Arguments, chats, schema_of
from unlost.support.calls import offload


def memory_tools(chat: Conversation | Memory, *, conversation: Chooser | None = None) -> list[BaseTool]:
    """The tools by which a model edits its blocks, searches, reads and hands off.

    Args:
        chat: the one conversation that they reach. Given a Memory, they reach the conversation that each call's
            `thread_id` names. No argument of the model's can change that.
        conversation: for a Memory, the function that the middleware or chain was given.
    """
    if not isinstance(chat, Conversation | Memory):
        raise ConfigurationError(
            f"memory_tools takes an unlost.Memory or one of its conversations, not a {type(chat).__name__}. Pass one."
        )
    if isinstance(chat, Conversation):
        checked = chats.checked_chat(chat, "memory_tools")
        return [_tool(spec, lambda config: checked) for spec in TOOL_SPECS]
    find = partial(ConversationResolver.checked(chat, conversation, "memory_tools").of, as_tool=True)
    return [_tool(spec, find) for spec in TOOL_SPECS]


def _tool(spec: type[Arguments], find: Callable[[RunnableConfig], Conversation]) -> BaseTool:
    schema = schema_of(spec)["function"]
    build = partial(_MemoryTool, name=schema["name"], description=schema["description"], find=find)
    try:
        return build(args_schema=schema["parameters"])
    except TypeError:  # Early releases of langchain-core 0.3 take only a pydantic class.
        return build(args_schema=spec)


class _MemoryTool(BaseTool):
    find: Callable[[RunnableConfig], Conversation] = Field(exclude=True, repr=False)

    def _parse_input(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        """Leave validation to the core, which words mistakes for the model."""
        return dict(tool_input) if isinstance(tool_input, dict) else super()._parse_input(tool_input, *args, **kwargs)

    def _run(self, /, config: RunnableConfig, **arguments: Any) -> str:
        return next(tool for tool in self.find(config).tools() if tool.name == self.name)(arguments)

    async def _arun(self, /, config: RunnableConfig, **arguments: Any) -> str:
        return await offload(lambda: self._run(config, **arguments))
