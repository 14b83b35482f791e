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

from langchain_unlost.agent_turn import AgentTurn, StoredRun
from langchain_unlost.conversation_resolver import ConversationChooser, ConversationResolver
from langchain_unlost.graph_config import CHECKPOINTER, RUNTIME, UNKNOWN_CHECKPOINTER, checkpointer_name
from langchain_unlost.graph_state import store_history, store_run
from langchain_unlost.send_workers import note_caller
from langchain_unlost.source_search import SOURCES, SourceSearch
from langchain_unlost.tools import memory_tools
from unlost import ConfigurationError, Memory
from unlost.api.adapters import Extent, chats
from unlost.support.calls import offload, shielded

_LANGGRAPH_PREFIXES = ("__", "checkpoint_")
"""LangGraph's own keys in a config's `configurable` begin with one of these."""


class _NoPoliciesWaiting(ManagedValue[tuple[()]]):
    @staticmethod
    def get(scratchpad: Any) -> tuple[()]:
        note_caller(ensure_config())  # This is the one hook that LangGraph calls between the agent's nodes.
        return ()


class _State(AgentState[Any], total=False):
    # Tells an outer ConsolidationMiddleware that memory follows. A managed value is in no checkpoint or output.
    unlost_waiting: Annotated[tuple[()], PrivateStateAttr, _NoPoliciesWaiting]
    # The app's part of the config, for Python 3.10, whose async hooks cannot see it. It is in no checkpoint either.
    unlost_configurable: Annotated[Any, PrivateStateAttr, UntrackedValue]


class _StateWithSources(_State, total=False):
    # The sources last for one run, so the steps of a tool loop share one search.
    sources: Annotated[list[Document], OmitFromInput, UntrackedValue]


class MemoryMiddleware(AgentMiddleware):
    """Middleware for `create_agent` that stores the agent's messages, and sends the model a prompt that fits.

    The run's `thread_id` names the conversation, and its optional `user_id` names the owner. Both are read from the
    config's `configurable`, or else from the run's context. An agent that runs inside another agent's tool, or that
    `Send` gives a task, gets a new conversation for that task.

    The middleware never changes the messages in the agent's state. If the agent has no checkpointer, pass only the new
    message in each call. It needs `langchain` 1.x.

    Args:
        memory: The `unlost.Memory` that holds the conversations. Its budget covers the whole request, including the
            system prompt and the tools' schemas.
        retriever: A retriever that memory searches for each question, with the conversation in mind. Memory places
            the passages in the prompt. The agent's result lists those that were sent under `"sources"`, and the model
            saw the first of them as `[1]`.
        tools: Whether to give the model the memory tools, with a guide to them and a warning before old messages
            leave the prompt.
        conversation: A function `(config, context)` that returns the run's conversation, or its id. Use it in place of
            `thread_id`.
        whole_history: Whether the messages that a call passes are always the whole conversation. If so, stored messages
            that are missing from them leave the history. By default memory assumes that a call may pass only the latest
            messages, and keeps the older ones.

    ```python
    from langchain.agents import create_agent

    import unlost
    from langchain_unlost import MemoryMiddleware

    memory = unlost.Memory("chat.db", max_tokens=8000)
    agent = create_agent(model, middleware=[MemoryMiddleware(memory)])

    config = {"configurable": {"thread_id": "c1", "user_id": "ada"}}
    agent.invoke({"messages": [("user", "I am Ada.")]}, config)
    agent.invoke({"messages": [("user", "Who am I?")]}, config)
    print([message["role"] for message in memory.conversation("c1").history()])
    ```

    ```output
    ['user', 'assistant', 'user', 'assistant']
    ```
    """

    state_schema = _State

    def __init__(
        self,
        memory: Memory,
        *,
        retriever: Runnable[Any, list[Document]] | None = None,
        tools: bool = False,
        conversation: ConversationChooser | None = None,
        whole_history: bool = False,
    ) -> None:
        self._extent = Extent.WHOLE if whole_history else Extent.INPUT
        self._conversations = ConversationResolver.checked(memory, conversation, "MemoryMiddleware")
        if not isinstance(tools, bool):
            raise ConfigurationError("MemoryMiddleware: tools is True or False. Give other tools to create_agent.")
        self.tools = memory_tools(memory, conversation=conversation) if tools else []
        self._search = None if retriever is None else SourceSearch(retriever, "MemoryMiddleware")
        if self._search:
            _check_sources_can_be_returned()
            self.state_schema = _StateWithSources

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> Any:
        turn = self._turn(request)
        found = _found_earlier(request)
        if self._search:
            if found is None:
                messages = turn.conversation_for_search()
                found = self._search.runnable.invoke(messages, turn.config) if messages else []
            turn.use_passages(self._search.texts(found))
        response = turn.call.call(handler)
        turn.settle()
        return self._with_sources(response, turn, found)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> Any:
        turn = self._turn(request)
        found = _found_earlier(request)
        if self._search:
            if found is None:
                messages = await offload(turn.conversation_for_search)
                found = await self._search.runnable.ainvoke(messages, turn.config) if messages else []
            await offload(turn.use_passages, self._search.texts(found))
        response = await turn.call.acall(handler)
        await offload(turn.settle)
        return self._with_sources(response, turn, found)

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._conversations.calling_tool(request.runtime.config):
            return handler(request)

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._conversations.calling_tool(request.runtime.config):
            return await handler(request)

    # Replies are taken from the state, so what other middleware retried, rejected or redacted is never stored.
    if sys.version_info >= (3, 11):

        def after_agent(self, state: AgentState[Any], runtime: Any) -> None:
            self._store(state["messages"], _run_config(runtime, state))

        async def aafter_agent(self, state: AgentState[Any], runtime: Any) -> None:
            await shielded(self.after_agent, state, runtime)

    else:
        # On Python 3.10 only a node is handed the config. So a node puts the app's part of it in the state, where
        # `_run_config` finds it.
        def before_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            configurable = config.get("configurable", {})
            from_app = {name: value for name, value in configurable.items() if not name.startswith(_LANGGRAPH_PREFIXES)}
            return {"unlost_configurable": from_app}

        async def abefore_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            return self.before_model(state, runtime, config)

        def after_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            settings = self.before_model(state, runtime, config)
            self._store(state["messages"], _run_config(runtime, settings))

        async def aafter_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            await shielded(self.after_agent, state, runtime, config)

    def _turn(self, request: ModelRequest) -> AgentTurn:
        config = _run_config(request.runtime, request.state)
        return AgentTurn(request, config, lambda: self._store(request.state["messages"], config))

    def _with_sources(self, response: ModelResponse, turn: AgentTurn, found: list[Document] | None) -> Any:
        if self._search is None:
            return response
        update: Command[Any] = Command(update={SOURCES: turn.sources(found or ())})
        return middleware_types.ExtendedModelResponse(response, update)

    def _store(self, messages: Sequence[BaseMessage], config: RunnableConfig) -> StoredRun:
        """Stores those of the state's messages that are new."""
        chat = self._conversations.resolve(config, messages)
        if config.get("configurable", {}).get(CHECKPOINTER):
            state = store_history(chat, messages, checkpointer_name(chat, messages, config))
            return StoredRun(chat, state, keys=[])
        keys = store_run(chat, messages, self._extent)
        return StoredRun(chat, chats.state_of(chat), keys)


def _check_sources_can_be_returned() -> None:
    if not hasattr(middleware_types, "ExtendedModelResponse"):
        raise ConfigurationError(
            "MemoryMiddleware(retriever=...) needs a langchain whose middleware can return sources. Run "
            "`pip install -U langchain`."
        )


def _found_earlier(request: ModelRequest) -> list[Document] | None:
    """Returns the documents that an earlier step of the run has found for the same question."""
    state: Mapping[str, Any] = request.state
    is_later_step = bool(state["messages"]) and state["messages"][-1].type != "human"
    return state.get(SOURCES) if is_later_step else None


def _run_config(runtime: Any, state: Mapping[str, Any]) -> RunnableConfig:
    """Returns the run's config. On Python 3.10 async hooks cannot see it, so they get one with the same settings."""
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
            CHECKPOINTER: UNKNOWN_CHECKPOINTER,
            RUNTIME: runtime,
        }
    }
