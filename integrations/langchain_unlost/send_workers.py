"""Tells which of the nodes that a run is inside are workers: started by `Send`, with a task of their own."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import to_core

_READ = "__pregel_read"
_PUSH = "__pregel_push"


@dataclass
class _Sent:
    config: RunnableConfig
    is_worker: bool | None = None
    """Settled by the first question that it asks. One that is handed the user's own goes on with the conversation."""


_noted: ContextVar[Mapping[str, _Sent] | None] = ContextVar("unlost_sent", default=None)


def note_caller(config: RunnableConfig) -> None:
    """Call this where a graph runs, outside its nodes: their configs no longer say how its own node was started."""
    _noted.set(_sent(config))


def workers(config: RunnableConfig, given: Sequence[Any] | None) -> set[str]:
    """As steps of a `checkpoint_ns`. `given` are the run's messages, if the caller has them."""
    sent = _sent(config)
    for node in sent.values() if given is not None else ():
        if node.is_worker is None:
            asked = _question(graph_messages(node.config) or ())
            node.is_worker = asked is None or asked != _question(given or ())
    return {step for step, node in sent.items() if node.is_worker}


def graph_messages(config: RunnableConfig) -> list[BaseMessage] | None:
    """Those in the state of the graph whose node has this config, if it keeps messages."""
    read = config.get("configurable", {}).get(_READ)
    try:
        state = read("messages") if read else None
    except (KeyError, ValueError):  # The graph has no such channel.
        return None
    return state if isinstance(state, list) and all(isinstance(one, BaseMessage) for one in state) else None


def _sent(config: RunnableConfig) -> Mapping[str, _Sent]:
    noted = _noted.get() or {}
    match config.get("metadata", {}).get("langgraph_path"):
        case [how, int(), *_] if how == _PUSH:  # A `@task` is pushed too, with its caller's path in second place.
            step = str(config.get("configurable", {}).get("checkpoint_ns")).rpartition("|")[2]
            return {step: _Sent(config), **noted}
    return noted


def _question(messages: Sequence[Any]) -> str | None:
    said = (to_core(HumanMessage(one) if isinstance(one, str) else one) for one in reversed(messages))
    return next((message.text for message in said if message.role == "user"), None)
