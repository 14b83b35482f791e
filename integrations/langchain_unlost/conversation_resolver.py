"""Finds the conversation of a run. Its name comes from the run's config or context, never from a message or a model."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import all_to_core
from langchain_unlost.graph_config import CHECKPOINTER, RUNTIME, graph_messages, node_path
from langchain_unlost.send_workers import worker_steps
from unlost import ConfigurationError, Conversation, Memory
from unlost.api.adapters import OwnershipError, chats

_TOOL_NODE = re.compile(r"(?:(?:call|run|execute|use)_)?tools?(?:_?(?:node|executor|calls))?", re.IGNORECASE)
"""Matches the names that people give to a graph's node for tools."""

ConversationChooser = Callable[[RunnableConfig, Any], Conversation | str]

_tool_callers: ContextVar[tuple[tuple["ConversationResolver", RunnableConfig], ...]] = ContextVar(
    "unlost_callers", default=()
)
"""The runs whose tool calls the running code is inside, outermost first."""


@dataclass(frozen=True)
class ConversationResolver:
    """Tells which of a Memory's conversations a run belongs to."""

    memory: Memory
    choose: ConversationChooser | None = None

    @staticmethod
    def checked(memory: object, choose: object, plugin_name: str) -> "ConversationResolver":
        """Makes a resolver of a plugin's `memory` and `conversation` arguments, after checking their types."""
        if not isinstance(memory, Memory):
            raise ConfigurationError(
                f"{plugin_name} takes an unlost.Memory, not a {type(memory).__name__}. Pass the Memory itself, and "
                "name the conversation in each call's config: {'configurable': {'thread_id': ...}}."
            )
        if choose is not None and not callable(choose):
            raise ConfigurationError(
                f"{plugin_name}: conversation is a {type(choose).__name__}. Pass a function of the run's config and "
                "context, such as lambda config, context: memory.conversation(context.chat_id, user=context.account)."
            )
        return ConversationResolver(memory, choose)

    def resolve(
        self, config: RunnableConfig, messages: Sequence[Any] | None = None, *, as_tool: bool = False
    ) -> Conversation:
        """Returns the conversation that the run names or, for a subagent, a new one beside it. It may block.

        A subagent is whatever runs inside a graph's tool, or inside a worker that `Send` has given a task.

        Args:
            messages: The run's messages, if the caller has them.
            as_tool: Whether the caller is the tool itself, which works on the conversation of the agent that called it.
        """
        chat = self._open_or_refuse(config, messages)
        path = self._full_path(config, chat)
        if as_tool:
            path = path[:-1]
        workers = worker_steps(config, messages)
        subagent_steps = [step for step in path if step in workers or _is_tool_node(step)]
        if not subagent_steps:
            return chat

        name = subagent_steps[-1]
        inner_steps = path[path.index(name) + 1 :]
        if inner_steps and inner_steps[0].isdecimal():  # LangGraph numbers the graphs that one tool call runs.
            name = f"{name}|{inner_steps[0]}"
        return chats.aside(chat, name)

    @contextmanager
    def calling_tool(self, config: RunnableConfig) -> Iterator[None]:
        """Marks the code in the `with` block as a tool call of the run that has this config."""
        token = _tool_callers.set((*_tool_callers.get(), (self, config)))
        try:
            yield
        finally:
            _tool_callers.reset(token)

    def _full_path(self, config: RunnableConfig, chat: Conversation) -> list[str]:
        """Returns the nodes that the run is inside, with those of the agents that called it in the same conversation.

        A graph that is given a thread_id starts a path of its own, even if that is the thread of its caller.
        """
        path = node_path(config)
        for resolver, caller_config in reversed(_tool_callers.get()):
            caller_path = node_path(caller_config)
            if path[: len(caller_path)] == caller_path:
                continue
            if resolver.memory is self.memory and resolver._open(caller_config).id == chat.id:
                path = [*caller_path, *path]
        return path

    def _open_or_refuse(self, config: RunnableConfig, messages: Sequence[Any] | None) -> Conversation:
        try:
            return self._open(config)
        except OwnershipError as error:
            # LangGraph has saved the refused run's input in the thread's state. The owner's next run must not store it.
            if config.get("configurable", {}).get(CHECKPOINTER):
                state = graph_messages(config) or [one for one in messages or () if isinstance(one, BaseMessage)]
                chat = self.memory.conversation(error.conversation)
                chats.turn_away(chat, all_to_core(state), [message.id for message in state])
            raise

    def _open(self, config: RunnableConfig) -> Conversation:
        """Opens the conversation that the run names, for the user that it names."""
        configurable = config.get("configurable") or {}
        context = getattr(configurable.get(RUNTIME), "context", None)
        user = _run_setting(configurable, context, "user_id")
        chosen = self.choose(config, context) if self.choose else _run_setting(configurable, context, "thread_id")
        if chosen is None:
            raise ConfigurationError(
                "Memory needs to know the conversation, and the run has no thread_id. Pass "
                "{'configurable': {'thread_id': '...'}} as the call's config, or put a thread_id in its context."
            )
        chat = chosen if isinstance(chosen, Conversation) else self.memory.conversation(chosen, user)
        return chats.admitted(chat, user)


def _is_tool_node(step: str) -> bool:
    node_name = step.partition(":")[0]
    return _TOOL_NODE.fullmatch(node_name) is not None


def _run_setting(configurable: Mapping[str, Any], context: Any, name: str) -> Any:
    """Returns a value from the run's config, or else from its context."""
    if configurable.get(name) is not None:
        return configurable[name]
    if isinstance(context, Mapping):
        return context.get(name)
    return getattr(context, name, None)
