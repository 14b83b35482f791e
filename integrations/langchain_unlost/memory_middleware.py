"""Tiered memory in an agent."""

import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from operator import is_
from typing import Annotated, Any

from langchain.agents.middleware import AgentMiddleware, AgentState, ModelRequest, ModelResponse
from langchain.agents.middleware.types import PrivateStateAttr
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig, ensure_config
from langgraph.channels import UntrackedValue
from langgraph.managed.base import ManagedValue

from langchain_unlost.agent_requests import (
    last_stage,
    schemas_of,
    sendable,
    system_of,
    unfitted,
    waiting,
    with_prompt,
    with_waiting,
)
from langchain_unlost.agent_state import store_history, store_run
from langchain_unlost.convert import MESSAGES, to_core
from langchain_unlost.providers import UNKNOWN, read
from langchain_unlost.threads import CHECKPOINTER, RUNTIME, Chooser, Threads, checkpointer_name
from langchain_unlost.tools import memory_tools
from langchain_unlost.tracing import report_context
from langchain_unlost.workers import note_caller
from unlost import BudgetError, ConfigurationError, Context, Conversation, Memory
from unlost.calls import shielded
from unlost.memory import hosting
from unlost.memory.tape.syncing import Extent
from unlost.memory.tape.writing import stored_key
from unlost.memory.window.assembly import Inputs
from unlost.memory.window.context import prompt_of
from unlost.prompt.prompt import Prompt
from unlost.prompt.transit import hand_over
from unlost.prompt.turns import amended
from unlost.providers.in_place import InPlace
from unlost.providers.learning import Receipt
from unlost.retry import Attempts


class _NoneWaiting(ManagedValue[tuple[()]]):
    @staticmethod
    def get(scratchpad: Any) -> tuple[()]:
        note_caller(ensure_config())  # This is the one hook that LangGraph calls between the agent's nodes.
        return ()


class _State(AgentState[Any], total=False):
    # Tells a ConsolidationMiddleware further out that memory follows. A managed value is in no checkpoint or output.
    unlost_waiting: Annotated[tuple[()], PrivateStateAttr, _NoneWaiting]
    # The config's user_id, on Python 3.10, whose async hooks cannot see the config. It is in no checkpoint either.
    unlost_user: Annotated[Any, PrivateStateAttr, UntrackedValue]


class MemoryMiddleware(AgentMiddleware):
    """Stores an agent's messages, and sends the model a prompt that fits. The agent's state is left as it is.

    The conversation is the `thread_id`, and its optional owner the `user_id`, of the run's config or else its context.
    An agent that runs inside another's tool, or that `Send` gives a task, gets a conversation of its own for it.

    Args:
        memory: its budget covers the whole request, with the system prompt and the tools' schemas.
        tools: give the model the memory tools, a guide to them, and a warning before each eviction.
        conversation: a function from the run's config and context to its conversation, or to the id of it.
        whole_history: a list of messages that a call passes is all of the conversation, so stored messages that it
            lacks leave the history. By default it may be only the last few, and older ones stay.
    """

    state_schema = _State

    def __init__(
        self, memory: Memory, *, tools: bool = False, conversation: Chooser | None = None, whole_history: bool = False
    ) -> None:
        self._extent = Extent.WHOLE if whole_history else Extent.INPUT
        self._threads = Threads.checked(memory, conversation, "MemoryMiddleware")
        if not isinstance(tools, bool):
            raise ConfigurationError("MemoryMiddleware: tools is True or False. Give other tools to create_agent.")
        self.tools = memory_tools(memory, conversation=conversation) if tools else []

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        return self._attempts(request).call(handler)

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await self._attempts(request).acall(handler)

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
        # Only a node is handed the config here, so these pass its user on. See `_config`.
        def before_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            return {"unlost_user": config.get("configurable", {}).get("user_id")}

        async def abefore_model(self, state: Any, runtime: Any, config: RunnableConfig) -> dict[str, Any]:
            return self.before_model(state, runtime, config)

        def after_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            self._store(state["messages"], _config(runtime, self.before_model(state, runtime, config)))

        async def aafter_agent(self, state: Any, runtime: Any, config: RunnableConfig) -> None:
            await shielded(self.after_agent, state, runtime, config)

    def _attempts(self, given: ModelRequest) -> Attempts[ModelRequest]:
        config = _config(given.runtime, given.state)
        tried: list[tuple[Conversation, Inputs, Context]] = []

        def assembled(request: ModelRequest, chat: Conversation, inputs: Inputs) -> ModelRequest:
            context, policies = hosting.assemble(chat, inputs), waiting(request) or ()
            tried.append((chat, inputs, context))
            report_context(context, config)
            prompt = _as_changed(prompt_of(context), request.state["messages"], request.messages)
            messages = InPlace(request.messages, MESSAGES, UNKNOWN).restored(hand_over(prompt, MESSAGES))
            request = with_prompt(with_waiting(request, None), messages)
            return sendable(request, last_stage(request, policies, inputs.tools).prepare(), policies)

        def build(limit: int | None) -> ModelRequest:
            if tried:
                return assembled(given, tried[0][0], replace(tried[0][1], max_tokens=limit))
            chat, run = self._store(given.state["messages"], config)

            def inputs_of(request: ModelRequest) -> Inputs:
                system = next(map(to_core, system_of(request)), None)
                return Inputs(system=system, tools=schemas_of(request), run=run, whole=True)

            try:
                return assembled(given, chat, inputs_of(given))
            except BudgetError as error:
                if not given.tools:
                    raise
                return unfitted(given, error, lambda request: assembled(request, chat, inputs_of(request)))

        def receipt() -> Receipt | None:
            return hosting.receipt_of(tried[-1][2]) if tried else None

        return Attempts(build, lambda: hosting.sent_tokens(tried[-1][2]), bool, receipt, read)

    def _store(self, state: Sequence[BaseMessage], config: RunnableConfig) -> tuple[Conversation, list[str]]:
        """Store what is new in the state. Returns the conversation, and the ids that tell this run from others."""
        chat = self._threads.of(config, state)
        if not config.get("configurable", {}).get(CHECKPOINTER):
            return chat, store_run(chat, state, self._extent)
        store_history(chat, state, checkpointer_name(chat, state, config))
        return chat, []


def _as_changed(prompt: Prompt, state: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> Prompt:
    """With what a middleware further out has edited, removed and added in the request. None of that is stored."""
    if len(state) == len(sent) and all(map(is_, state, sent)):
        return prompt
    sent = convert_to_messages(sent)
    kept, now = {message.id for message in state}, {message.id: message for message in sent}
    edited = {
        stored_key(one.id): to_core(now[one.id]) if one.id in now else None
        for one in state
        if one.id and now.get(one.id) != one
    }
    last = max((index for index, one in enumerate(sent) if one.id in kept), default=-1)
    # The agent's own results for invalid calls are among these, and memory has stand-ins for them.
    new = {index: to_core(one) for index, one in enumerate(sent) if one.id not in kept and one.type != "tool"}
    # User messages that were put just before the question, such as passages, stay there.
    asked = index = max((i for i, one in enumerate(sent) if one.id in kept and one.type == "human"), default=0)
    while (added := new.get(index := index - 1)) and added.role == "user":
        key = stored_key(str(sent[asked].id))
        edited[key] = new.pop(index).merged(edited.get(key) or to_core(sent[asked]))
    before, after = ([one for index, one in new.items() if (index > last) == late] for late in (False, True))
    return amended(prompt, edited, before, after)


def _config(runtime: Any, state: Mapping[str, Any]) -> RunnableConfig:
    """The run's config. On Python 3.10 async hooks cannot see it, so this makes one with its user and thread."""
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
            "thread_id": info.thread_id,
            "user_id": state.get("unlost_user"),
            "checkpoint_ns": info.checkpoint_ns,
            CHECKPOINTER: True,
            RUNTIME: runtime,
        }
    }
