"""Hands explanations to LangChain's tracing."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config

from unlost import Context
from unlost.api.adapters import MEMORY_EVENT, REQUEST_EVENT, BuiltRequest, Explanation


def _report(
    name: str, explain: Callable[[], dict[str, Any]], config: RunnableConfig, context: Context | None = None
) -> None:
    """Sends a custom event to handlers and event streams, and a child run to tracers, which record only runs.

    Both hold what `explain` returns. If there is a `context`, the event holds that instead, without its text.
    """
    if not _has_listener(config):
        return
    manager = get_callback_manager_for_config(config)
    data = explain()
    if manager.parent_run_id is not None:
        event = data if context is None else Explanation(context)
        manager.on_custom_event(name, event, run_id=manager.parent_run_id)
    manager.on_chain_start(None, {}, name=name).on_chain_end(data)


def _has_listener(config: RunnableConfig) -> bool:
    """Whether the config has a handler that is not one of unlost's own."""
    manager = config.get("callbacks")
    # A run's own manager holds the tracers too, which saves making another.
    if not (isinstance(manager, BaseCallbackManager) and manager.parent_run_id):
        manager = get_callback_manager_for_config(config)
    return any(not type(handler).__module__.startswith("langchain_unlost.") for handler in manager.handlers)


def traced_messages(built: BuiltRequest[BaseMessage], config: RunnableConfig) -> list[BaseMessage]:
    """Reports what was changed in a newly built request, and returns its messages."""
    if built.is_new and built.pending.is_worth_tracing:
        _report(REQUEST_EVENT, built.pending.explain, config)
    return built.messages


def report_context(context: Context, config: RunnableConfig) -> None:
    """Reports what memory has put in a prompt."""
    _report(MEMORY_EVENT, context.to_dict, config, context)
