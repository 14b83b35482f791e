"""Tells which of the nodes that a run is inside are workers: nodes that `Send` has given a task of their own.

A node that `Send` gives the user's own question is no worker. It goes on with the user's conversation.
"""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig

from langchain_unlost.convert import to_core
from langchain_unlost.graph_config import graph_messages

_STARTED_BY_SEND = "__pregel_push"


@dataclass
class _SentNode:
    """A node that `Send` has started."""

    config: RunnableConfig
    is_worker: bool | None = None
    """None until the node first shows its messages, which settles it for good."""


_outer_sent_nodes: ContextVar[Mapping[str, _SentNode] | None] = ContextVar("unlost_sent", default=None)


def note_caller(config: RunnableConfig) -> None:
    """Remembers whether `Send` started the node in which a graph runs.

    Call it from that graph, outside its own nodes. Their configs no longer say how the outer node was started.
    """
    _outer_sent_nodes.set(_sent_nodes(config))


def worker_steps(config: RunnableConfig, messages: Sequence[Any] | None) -> set[str]:
    """Returns the workers among the steps of the run's `node_path`. `messages` are the run's, if they are known."""
    nodes = _sent_nodes(config)
    for node in nodes.values():
        if node.is_worker is None and messages is not None:
            users_question = _last_question(graph_messages(node.config) or ())
            node.is_worker = users_question is None or users_question != _last_question(messages)
    return {step for step, node in nodes.items() if node.is_worker}


def _sent_nodes(config: RunnableConfig) -> Mapping[str, _SentNode]:
    """Returns the nodes around the run that `Send` has started, by their steps in its path."""
    outer = _outer_sent_nodes.get() or {}
    match config.get("metadata", {}).get("langgraph_path"):
        # A `@task` is started in the same way, but has its caller's path where `Send` has a number.
        case [started_by, int(), *_] if started_by == _STARTED_BY_SEND:
            namespace = str(config.get("configurable", {}).get("checkpoint_ns"))
            own_step = namespace.rpartition("|")[2]
            return {own_step: _SentNode(config), **outer}
    return outer


def _last_question(messages: Sequence[Any]) -> str | None:
    for given in reversed(messages):
        message = to_core(HumanMessage(given) if isinstance(given, str) else given)
        if message.role == "user":
            return message.text
    return None
