"""Tiered memory in an agent."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware import types as middleware_types
from langchain.agents.middleware.types import OmitFromInput, PrivateStateAttr
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.channels import UntrackedValue
from langgraph.managed.base import ManagedValue
from langgraph.types import Command

from langchain_unlost.agent_state import store_history, store_run
from langchain_unlost.agent_turn import AgentTurn, StoredRun
from langchain_unlost.conversation_resolver import (
    CHECKPOINTER,
    RUNTIME,
    Chooser,
    ConversationResolver,
    checkpointer_name,
)
from langchain_unlost.send_workers import note_caller
from langchain_unlost.source_search import SOURCES, SourceSearch
from langchain_unlost.tools import memory_tools
from unlost import ConfigurationError, Memory
from unlost.api.adapters import Extent, chats
from unlost.support.calls import offload, shielded

_LANGGRAPHS = ("__", "checkpoint_")
"""How the keys of a config's `configurable` begin if they are LangGraph's own."""


class _NoneWaiting(ManagedValue[tuple[()]]):
    @staticmethod
    def get(scratchpad: Any) -> tuple[()]:
        note_caller(ensure_config())  # This is the one hook that LangGraph calls between the agent's nodes.
        return ()


class _State(AgentState[Any], total=False):
    # Tells a ConsolidationMiddleware further out that memory follows. A managed value is in no checkpoint or output.
    unlost_waiting: Annotated[tuple[()], PrivateStateAttr, _NoneWaiting]
    # The app's part of the config, for Python 3.10, whose async hooks cannot see it. It is in no checkpoint either.
    unlost_configurable: Annotated[Any, PrivateStateAttr, UntrackedValue]


class _StateWithSources(_State, total=False):
    # It lasts for one run, so the steps of a tool loop share one search.
    sources: Annotated[list[Document], OmitFromInput, UntrackedValue]


class MemoryMiddleware(AgentMiddleware):
    """Stores an agent's messages, and sends the model a prompt that fits. The agent's state is left as it is.

    The conversation is the `thread_id`, and its optional owner the `user_id`, of the run's config or else its context.
    An agent that runs inside another's tool, or that `Send` gives a task, gets a conversation of its own for it.

    Args:
        memory: its budget covers the whole request, with the system prompt and the tools' schemas.
        retriever: memory searches it for each question, with the conversation in mind, and places the passages. The
            agent's result lists them as `"sources"`, whose first is the model's passage [1].
        tools: give the model the memory tools, a guide to them, and a warning before each eviction.
        conversation: a function from the run's config and context to its conversation, or to the id of it.
        whole_history: a list of messages that a call passes is all of the conversation, so stored messages that it
            lacks leave the history. By default it may be only the last few, and older ones stay.
    """

    state_schema = _State

    def __init__(
        self,
        memory: Memory,
        *,
        retriever: Runnable[Any, list[Document]] | None = None,
        tools: bool = False,
        conversation: Chooser | None = None,
        whole_history: bool = False,
    ) -> None:
        self._extent = Extent.WHOLE if whole_history else Extent.INPUT
        self._threads = ConversationResolver.checked(memory, conversation, "MemoryMiddleware")
        if not isinstance(tools, bool):
            raise ConfigurationError("MemoryMiddleware: tools is True or False. Give other tools to create_agent.")
        self.tools = memory_tools(memory, conversation=conversation) if tools else []
        self._search = None if retriever is None else SourceSearch(retriever, "MemoryMiddleware")
        if self._search:
            _check_sources_can_be_returned()
            self.state_schema = _StateWithSources

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> Any:
        turn, found = self._turn(request), _found_earlier(request)
        if self._search:
            if found is None:
                asked = turn.conversation_so_far()
                found = self._search.runnable.invoke(asked, turn.config) if asked else []
            turn.use_passages(self._search.texts(found))
        response = turn.call.call(handler)
        turn.settle()
        return self._with_sources(response, turn, found)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> Any:
        turn, found = self._turn(request), _found_earlier(request)
        if self._search:
            if found is None:
                asked = await offload(turn.conversation_so_far)
                found = await self._search.runnable.ainvoke(asked, turn.config) if asked else []
            await offload(turn.use_passages, self._search.texts(found))
        response = await turn.call.acall(handler)
        await offload(turn.settle)
        return self._with_sources(response, turn, found)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._threads.calling_tool(request.runtime.config):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._threads.calling_tool(request.runtime.config):
            return await handler(request)

    # Replies are taken from the state, so what other middleware retried, rejected or redacted is never stored.
    if sys.version_info >= (3, 11):

        def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
            self._store(state["messages"], _config(runtime, state))

        async def aafter_agent(self, state: AgentState[Any], runtime: Any) -> None:
            await shielded(self.after_agent, state, runtime)

    else:
        # Only a node is handed the config here, so these pass its settings on. See `_config`.
        def before_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            given = config.get("configurable", {})
            return {"unlost_configurable": {name: given[name] for name in given if not name.startswith(_LANGGRAPHS)}}

        async def abefore_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            return self.before_model(state, runtime, config)

        def after_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            self._store(state["messages"], _config(runtime, self.before_model(state, runtime, config)))

        async def aafter_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            await shielded(self.after_agent, state, runtime, config)

    def _turn(self, request: ModelRequest) -> AgentTurn:
        config = _config(request.runtime, request.state)
        return AgentTurn(request, config, lambda: self._store(request.state["messages"], config))

    def _with_sources(self, response: ModelResponse, turn: AgentTurn, found: list[Document] | None) -> Any:
        if self._search is None:
            return response
        return middleware_types.ExtendedModelResponse(response, Command(update={SOURCES: turn.sources(found or ())}))

    def _store(self, state: Sequence[BaseMessage], config: RunnableConfig) -> StoredRun:
        """Store what is new in the state."""
        chat = self._threads.of(config, state)
        if config.get("configurable", {}).get(CHECKPOINTER):
            return StoredRun(chat, store_history(chat, state, checkpointer_name(chat, state, config)), [])
        keys = store_run(chat, state, self._extent)
        return StoredRun(chat, chats.state_of(chat), keys)


def _check_sources_can_be_returned() -> None:
    if not hasattr(middleware_types, "ExtendedModelResponse"):
        raise ConfigurationError(
            "MemoryMiddleware(retriever=...) needs a langchain whose middleware can return sources. Run "
            "`pip install -U langchain`."
        )


def _found_earlier(request: ModelRequest) -> list[Document] | None:
    """What an earlier step of the run has found for the same question."""
    state: Mapping[str, Any] = request.state
    is_later_step = bool(state["messages"]) and state["messages"][-1].type != "human"
    return state.get(SOURCES) if is_later_step else None


def _config(runtime: Any, state: Mapping[str, Any]) -> RunnableConfig:
    """The run's config. On Python 3.10 async hooks cannot see it, so this makes one with the same settings."""
    config = ensure_config()
    if config.get("configurable") or sys.version_info >= (3, 11):
        return config
    if not hasattr(runtime, "execution_info"):
        raise ConfigurationError(
            "On Python 3.10 this LangGraph does not tell async middleware its thread_id. Upgrade langchain, use "
            "Python 3.11 or newer, or call the agent with invoke or stream."
        )
    info = runtime.execution_info
    return {
        "configurable": {
            **state.get("unlost_configurable", {}),
            "thread_id": info.thread_id,
            "checkpoint_ns": info.checkpoint_ns,
            CHECKPOINTER: True,
            RUNTIME: runtime,
        }
    }
