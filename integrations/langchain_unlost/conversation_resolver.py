"""Finds the conversation of a run. It comes from the run's config or context, never from its messages or a model."""

import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import all_to_core
from langchain_unlost.send_workers import graph_messages, workers
from unlost import ConfigurationError, Conversation, Memory
from unlost.api.adapters import OwnershipError, chats

CHECKPOINTER = "__pregel_checkpointer"
RUNTIME = "__pregel_runtime"
_TOOL_NODE = re.compile(r"(?:(?:call|run|execute|use)_)?tools?(?:_?(?:node|executor|calls))?", re.IGNORECASE)

Chooser = Callable[[RunnableConfig, Any], Conversation | str]

_volatile: WeakKeyDictionary[object, str] = WeakKeyDictionary()
_callers: ContextVar[tuple[tuple["ConversationResolver", RunnableConfig], ...]] = ContextVar(
    "unlost_callers", default=()
)


@dataclass(frozen=True)
class ConversationResolver:
    """The conversations of a Memory, as runs name them."""

    memory: Memory
    choose: Chooser | None = None

    @staticmethod
    def checked(memory: object, choose: object, taker: str) -> "ConversationResolver":
        if not isinstance(memory, Memory):
            raise ConfigurationError(
                f"{taker} takes an unlost.Memory, not a {type(memory).__name__}. Pass the Memory itself, and name the "
                "conversation in each call's config: {'configurable': {'thread_id': ...}}."
            )
        if choose is not None and not callable(choose):
            raise ConfigurationError(
                f"{taker}: conversation is a {type(choose).__name__}. Pass a function of the run's config and context, "
                "such as lambda config, context: memory.conversation(context.chat_id, user=context.account)."
            )
        return ConversationResolver(memory, choose)

    def of(self, config: RunnableConfig, given: Sequence[Any] | None = None, *, as_tool: bool = False) -> Conversation:
        """It may block. `given` are the run's messages.

        A worker is a subagent. So is what runs inside a graph's tool, unless it is that tool itself (`as_tool`).
        """
        chat, path = self._admitted(config, given), _path(config)
        # A graph that is given a thread_id starts a path of its own, even if that is the thread of its caller.
        for threads, caller in reversed(_callers.get()):
            above = _path(caller)
            if path[: len(above)] != above and threads.memory is self.memory and threads._named(caller).id == chat.id:
                path = [*above, *path]
        path = path[: -1 if as_tool else None]
        working = workers(config, given)
        calls = [step for step in path if step in working or _TOOL_NODE.fullmatch(step.partition(":")[0])]
        if not calls:
            return chat
        # LangGraph numbers the graphs that one tool call runs.
        inner = path[path.index(calls[-1]) + 1 :]
        return chats.aside(chat, "|".join([calls[-1], *(step for step in inner[:1] if step.isdecimal())]))

    @contextmanager
    def calling_tool(self, config: RunnableConfig) -> Iterator[None]:
        """Around a tool call of the run with this config."""
        token = _callers.set((*_callers.get(), (self, config)))
        try:
            yield
        finally:
            _callers.reset(token)

    def _admitted(self, config: RunnableConfig, given: Sequence[Any] | None) -> Conversation:
        try:
            return self._named(config)
        except OwnershipError as error:
            # LangGraph has saved the refused run's input in the thread's state all the same.
            if config.get("configurable", {}).get(CHECKPOINTER):
                state = graph_messages(config) or [one for one in given or () if isinstance(one, BaseMessage)]
                chat = self.memory.conversation(error.conversation)
                chats.turn_away(chat, all_to_core(state), [message.id for message in state])
            raise

    def _named(self, config: RunnableConfig) -> Conversation:
        configurable = config.get("configurable") or {}
        context = getattr(configurable.get(RUNTIME), "context", None)
        user = _named_in(configurable, context, "user_id")
        chosen = self.choose(config, context) if self.choose else _named_in(configurable, context, "thread_id")
        if chosen is None:
            raise ConfigurationError(
                "Memory needs to know the conversation, and the run has no thread_id. Pass "
                "{'configurable': {'thread_id': '...'}} as the call's config, or put a thread_id in its context."
            )
        chat = chosen if isinstance(chosen, Conversation) else self.memory.conversation(chosen, user)
        return chats.admitted(chat, user)


def checkpointer_name(chat: Conversation, state: Sequence[BaseMessage], config: RunnableConfig) -> str | None:
    """Names the store whose whole history `state` is. It may block.

    An InMemorySaver is empty after a restart, which is no deletion. So each of those has a name of its own.
    """
    saver = config.get("configurable", {}).get(CHECKPOINTER)
    if not hasattr(saver, "get_tuple"):
        return None
    if len(_path(config)) > 1:  # A subgraph may have been given only a part.
        whole = _outermost_ids(chat, config.get("configurable", {}))
        if not whole or whole != [message.id for message in _spoken(state)[: len(whole)]]:
            return None
    if any(kind.__name__ == "InMemorySaver" for kind in type(saver).__mro__):
        return _volatile.setdefault(saver, f"checkpointer {uuid.uuid4().hex[:12]}")
    return "checkpointer"


def _outermost_ids(chat: Conversation, configurable: Mapping[str, Any]) -> list[str | None]:
    """Of the outermost graph's messages when it started this subgraph. Empty if that is not known."""
    notes, checkpoint = chats.notes_of(chat), configurable.get("checkpoint_map", {}).get("")
    known: tuple[object, list[str | None]] = notes.get("outermost", (None, []))
    if checkpoint != known[0]:
        place = {"thread_id": configurable.get("thread_id"), "checkpoint_ns": ""}
        try:  # It is saved in the background, so the one before it may be the newest.
            saved = configurable[CHECKPOINTER].get_tuple({"configurable": place})
        except NotImplementedError:
            saved = None
        held = saved.checkpoint["channel_values"].get("messages") if saved else None
        listed = isinstance(held, list) and all(isinstance(one, BaseMessage) for one in held)
        known = notes["outermost"] = checkpoint, [one.id for one in _spoken(held or ())] if listed else []
    return known[1]


def is_graph_state(messages: Sequence[object], config: RunnableConfig) -> bool:
    """Whether these are all the messages of the graph whose node is running, and not a choice of them."""
    state = graph_messages(config)
    if state is None or not all(isinstance(one, BaseMessage) for one in messages):
        return False
    return _spoken(state) == _spoken(messages)  # A node may add its own instructions.


def _spoken(messages: Sequence[Any]) -> list[BaseMessage]:
    return [message for message in messages if message.type != "system"]


def _path(config: RunnableConfig) -> list[str]:
    """The nodes that the run is inside, outermost first."""
    return [step for step in str(config.get("configurable", {}).get("checkpoint_ns") or "").split("|") if step]


def _named_in(configurable: Mapping[str, Any], context: Any, name: str) -> Any:
    """A value of the run's config, or else of its context."""
    if configurable.get(name) is not None:
        return configurable[name]
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
