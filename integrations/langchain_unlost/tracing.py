"""Hands explanations to LangChain's tracing."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config

from unlost import Context
from unlost.api.adapters import MEMORY_EVENT, REQUEST_EVENT, BuiltRequest, Explanation


def report(
    name: str, as_data: Callable[[], dict[str, Any]], config: RunnableConfig, shown: Context | None = None
) -> None:
    """Handlers and streams get a custom event of the data, or of `shown` without its text. Tracers get a child run."""
    run = config.get("callbacks")  # A run's own manager holds the tracers too, and spares making another.
    known = run if isinstance(run, BaseCallbackManager) and run.parent_run_id else None
    handlers = (known or get_callback_manager_for_config(config)).handlers
    if all(type(handler).__module__.startswith("langchain_unlost.") for handler in handlers):
        return
    manager, data = get_callback_manager_for_config(config), as_data()
    if manager.parent_run_id is not None:
        manager.on_custom_event(name, data if shown is None else Explanation(shown), run_id=manager.parent_run_id)
    manager.on_chain_start(None, {}, name=name).on_chain_end(data)


def reported(built: BuiltRequest[BaseMessage], config: RunnableConfig) -> list[BaseMessage]:
    if built.is_new and built.pending.is_worth_tracing:
        report(REQUEST_EVENT, built.pending.explain, config)
    return built.messages


def report_context(context: Context, config: RunnableConfig) -> None:
    report(MEMORY_EVENT, context.to_dict, config, context)
