"""Reads what LangGraph puts in a node's config: the run's place in the graph, the state and the checkpointer."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from unlost import Conversation
from unlost.api.adapters import chats

# LangGraph's own keys in a config's `configurable`.
CHECKPOINTER = "__pregel_checkpointer"
RUNTIME = "__pregel_runtime"
_READ_STATE = "__pregel_read"

UNKNOWN_CHECKPOINTER = True
"""Stands under `CHECKPOINTER` for an async agent on Python 3.10, which cannot see whether it has a checkpointer."""

_in_memory_saver_names: WeakKeyDictionary[object, str] = WeakKeyDictionary()


def node_path(config: RunnableConfig) -> list[str]:
    """Returns the nodes that the run is inside, outermost first. Each step has the form `name:task_id`."""
    namespace = config.get("configurable", {}).get("checkpoint_ns") or ""
    return [step for step in str(namespace).split("|") if step]


def graph_messages(config: RunnableConfig) -> list[BaseMessage] | None:
    """Returns the messages in the state of the graph whose node has this config, or None if it keeps none."""
    read_state = config.get("configurable", {}).get(_READ_STATE)
    if not read_state:
        return None
    try:
        return _as_messages(read_state("messages"))
    except (KeyError, ValueError):  # The graph has no such channel.
        return None


def is_graph_state(messages: Sequence[Any], config: RunnableConfig) -> bool:
    """Whether these are all the messages of the graph whose node is running, and not a selection of them."""
    state = graph_messages(config)
    if state is None or not all(isinstance(message, BaseMessage) for message in messages):
        return False
    return _without_system(state) == _without_system(messages)  # A node may add its own instructions.


def checkpointer_name(chat: Conversation, state: Sequence[BaseMessage], config: RunnableConfig) -> str | None:
    """Names the checkpointer whose whole history `state` is, or returns None if there is none. It may block.

    Memory takes a message for removed only if it is missing from the same checkpointer that it came from. An
    InMemorySaver is empty after a restart, which is no removal. So each of those has a name of its own.
    """
    configurable = config.get("configurable", {})
    saver = configurable.get(CHECKPOINTER)
    if not hasattr(saver, "get_tuple"):
        return None
    is_subgraph = len(node_path(config)) > 1
    if is_subgraph:  # It may have been given only a part of the history.
        outer_ids = _outermost_ids(chat, configurable)
        own_ids = [message.id for message in _without_system(state)[: len(outer_ids)]]
        if not outer_ids or outer_ids != own_ids:
            return None
    if any(base.__name__ == "InMemorySaver" for base in type(saver).__mro__):
        return _in_memory_saver_names.setdefault(saver, f"checkpointer {uuid.uuid4().hex[:12]}")
    return "checkpointer"


def _outermost_ids(chat: Conversation, configurable: Mapping[str, Any]) -> list[str | None]:
    """Returns the ids of the outermost graph's messages when it started this subgraph, if they are known."""
    cache = chats.notes_of(chat)
    checkpoint = configurable.get("checkpoint_map", {}).get("")
    ids: list[str | None]
    cached_checkpoint, ids = cache.get("outermost", (None, []))
    if checkpoint != cached_checkpoint:
        ids = [message.id for message in _without_system(_saved_messages(configurable))]
        cache["outermost"] = checkpoint, ids
    return ids


def _saved_messages(configurable: Mapping[str, Any]) -> list[BaseMessage]:
    """Reads the outermost graph's newest checkpoint. It may be one behind, as LangGraph saves in the background."""
    outermost = {"thread_id": configurable.get("thread_id"), "checkpoint_ns": ""}
    try:
        saved = configurable[CHECKPOINTER].get_tuple({"configurable": outermost})
    except NotImplementedError:
        return []
    if not saved:
        return []
    return _as_messages(saved.checkpoint["channel_values"].get("messages")) or []


def _as_messages(value: object) -> list[BaseMessage] | None:
    if isinstance(value, list) and all(isinstance(item, BaseMessage) for item in value):
        return value
    return None


def _without_system(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    return [message for message in messages if message.type != "system"]
