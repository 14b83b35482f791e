"""Tiered memory in an agent."""

import logging
import sys
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.managed.base import ManagedValue

from langchain_unlost.agent_requests import past_memory, schemas_of, stage_for, system_of, waiting, with_prompt
from langchain_unlost.agent_state import Recorder
from langchain_unlost.convert import all_from_core, to_core
from langchain_unlost.retrying import Attempts, shielded
from langchain_unlost.threads import checked, conversation_of
from langchain_unlost.tools import memory_tools
from langchain_unlost.tracing import report_context
from unlost import ConfigurationError, Context, Conversation, Memory
from unlost.calls import offload
from unlost.memory import hosting

logger = logging.getLogger("unlost")

_CHECKPOINTER = "__pregel_checkpointer"


class _NoneWaiting(ManagedValue[tuple[()]]):
    @staticmethod
    def get(scratchpad: Any) -> tuple[()]:
        return ()


class _State(AgentState[Any], total=False):
    # Tells a ConsolidationMiddleware further out that memory follows. A managed value is in no checkpoint or output.
    unlost_waiting: Annotated[tuple[()], PrivateStateAttr, _NoneWaiting]


class MemoryMiddleware(AgentMiddleware):
    """Stores an agent's messages, and sends the model a prompt that fits. The agent's state is left as it is.

    The conversation is the config's `thread_id`, and its optional owner the config's `user_id`.

    Args:
        memory: its budget covers the whole request, with the system prompt and the tools' schemas.
        tools: give the model the memory tools, a guide to them, and a warning before each eviction.
    """

    state_schema = _State

    def __init__(self, memory: Memory, *, tools: bool = False) -> None:
        self._memory = checked(memory, "MemoryMiddleware")
        if not isinstance(tools, bool):
            raise ConfigurationError("MemoryMiddleware: tools is True or False. Give other tools to create_agent.")
        self.tools = memory_tools(memory) if tools else []
        self._recorder = Recorder()
        self._warned = False

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        return self._attempts(request).call(handler)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await self._attempts(request).acall(handler)

    # Replies are taken from the state, so what other middleware retried, rejected or redacted is never stored.
    def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
        self._store(state["messages"], _config(runtime))

    async def aafter_agent(self, state: AgentState[Any], runtime: Any) -> None:
        await shielded(self.after_agent, state, runtime)

    if sys.version_info < (3, 11):
        # A node is handed the config, so the conversation's owner is set or checked here. See `_config`.
        def before_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:  # type: ignore[override]
            conversation_of(self._memory, config)

        async def abefore_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:  # type: ignore[override]
            await offload(conversation_of, self._memory, config)

    def _attempts(self, request: ModelRequest) -> Attempts[ModelRequest]:
        config, policies = _config(request.runtime), waiting(request)
        tried: list[tuple[Conversation, hosting.Request, Context]] = []

        def build(overflow: Exception | None) -> ModelRequest:
            if overflow is None:
                self._notice_edits(request)
                chat, run = self._store(request.state["messages"], config)
                system = next(map(to_core, system_of(request)), None)
                asked = hosting.Request(system=system, tools=schemas_of(request), run=run)
            else:
                chat, asked, context = tried[0]
                asked = hosting.shrunk(asked, context, overflow) or asked
            context = hosting.assemble(chat, asked)
            tried.append((chat, asked, context))
            report_context(context, config)
            budget = None if overflow else hosting.options_of(chat).budget  # A retry keeps to its lower limit.
            result = with_prompt(past_memory(request, budget), all_from_core(hosting.typed_messages(context)))
            return with_prompt(result, stage_for(result, policies).build()) if policies else result

        return Attempts(build)

    def _store(self, state: Sequence[BaseMessage], config: RunnableConfig) -> tuple[Conversation, list[str]]:
        """Store what is new in the state. Returns the conversation, and the ids that tell this run from others."""
        chat = conversation_of(self._memory, config)
        if not config.get("configurable", {}).get(_CHECKPOINTER):
            return chat, self._recorder.store_run(chat, state)
        self._recorder.store_history(chat, state)
        return chat, []

    def _notice_edits(self, request: ModelRequest) -> None:
        """The agent itself adds results for invalid calls, so tool messages are not compared."""
        sent, kept = (
            [(message.type, message.content) for message in messages if not isinstance(message, ToolMessage)]
            for messages in (request.messages, request.state["messages"])
        )
        if sent != kept and not self._warned:
            self._warned = True
            logger.warning(
                "A middleware before MemoryMiddleware changed the request's messages, and memory builds them anew "
                "from the state. Put MemoryMiddleware first in the list."
            )


def _config(runtime: Any) -> RunnableConfig:
    """The run's config. On Python 3.10 async hooks cannot see it, so this makes one that names the same thread."""
    config = ensure_config()
    if config.get("configurable") or sys.version_info >= (3, 11):
        return config
    if not hasattr(runtime, "execution_info"):
        raise ConfigurationError(
            "On Python 3.10 this LangGraph does not tell async middleware its thread_id. Upgrade langchain, use "
            "Python 3.11 or newer, or call the agent with invoke or stream."
        )
    return {"configurable": {"thread_id": runtime.execution_info.thread_id, _CHECKPOINTER: True}}
