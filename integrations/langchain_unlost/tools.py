"""The memory tools as LangChain tools."""

from collections.abc import Callable
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from pydantic import Field

from langchain_unlost.conversation_resolver import ConversationChooser, ConversationResolver
from unlost import ConfigurationError, Conversation, Memory
from unlost.api.adapters import TOOL_SPECS, Arguments, chats, schema_of
from unlost.support.calls import offload


def memory_tools(chat: Conversation | Memory, *, conversation: ConversationChooser | None = None) -> list[BaseTool]:
    """Returns the tools with which a model edits its blocks, searches its memory, reads long results and hands off.

    `MemoryMiddleware(memory, tools=True)` adds them for you. Call this function for a graph or a chain of your own.

    Args:
        chat: The one conversation that the tools work on, or an `unlost.Memory`. With a `Memory`, they work on the
            conversation that each run's `thread_id` names. The model cannot choose another.
        conversation: With a `Memory`, the same `conversation=` function that the middleware or the chain was given.

    ```python
    import unlost
    from langchain_unlost import memory_tools

    memory = unlost.Memory("chat.db", max_tokens=8000)
    tools = {tool.name: tool for tool in memory_tools(memory)}

    config = {"configurable": {"thread_id": "c1"}}
    tools["core_memory_append"].invoke({"label": "human", "content": "Prefers trains."}, config)
    print(memory.conversation("c1").blocks["human"])
    ```

    ```output
    Prefers trains.
    ```
    """
    if not isinstance(chat, Conversation | Memory):
        raise ConfigurationError(
            f"memory_tools takes an unlost.Memory or one of its conversations, not a {type(chat).__name__}. Pass one."
        )
    if isinstance(chat, Conversation):
        checked = chats.checked_chat(chat, "memory_tools")
        return [_tool(spec, lambda config: checked) for spec in TOOL_SPECS]
    find_conversation = partial(ConversationResolver.checked(chat, conversation, "memory_tools").resolve, as_tool=True)
    return [_tool(spec, find_conversation) for spec in TOOL_SPECS]


def _tool(spec: type[Arguments], find_conversation: Callable[[RunnableConfig], Conversation]) -> BaseTool:
    schema = schema_of(spec)["function"]
    build = partial(
        _MemoryTool, name=schema["name"], description=schema["description"], find_conversation=find_conversation
    )
    try:
        return build(args_schema=schema["parameters"])
    except TypeError:  # Early releases of langchain-core 0.3 take only a pydantic class.
        return build(args_schema=spec)


class _MemoryTool(BaseTool):
    find_conversation: Callable[[RunnableConfig], Conversation] = Field(exclude=True, repr=False)

    def _parse_input(self, tool_input: Any, *args: Any, **kwargs: Any) -> Any:
        """Leaves validation to the core, which explains a mistake in words that the model can act on."""
        return dict(tool_input) if isinstance(tool_input, dict) else super()._parse_input(tool_input, *args, **kwargs)

    def _run(self, /, config: RunnableConfig, **arguments: Any) -> str:
        chat = self.find_conversation(config)
        tool = next(tool for tool in chat.tools() if tool.name == self.name)
        return tool(arguments)

    async def _arun(self, /, config: RunnableConfig, **arguments: Any) -> str:
        return await offload(lambda: self._run(config, **arguments))
