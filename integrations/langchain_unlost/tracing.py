"""Hands explanations to LangChain's tracing."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config

from unlost import Context
from unlost.budget.events import MEMORY_EVENT


def report(name: str, as_data: Callable[[], dict[str, Any]], config: RunnableConfig, shown: object = None) -> None:
    """Handlers and event streams get a custom event of `shown`, or else the data. Tracers get a child run of it."""
    manager = get_callback_manager_for_config(config)
    if all(type(handler).__module__.startswith("langchain_unlost.") for handler in manager.handlers):
        return
    data = as_data()
    if manager.parent_run_id is not None:
        manager.on_custom_event(name, data if shown is None else shown, run_id=manager.parent_run_id)
    manager.on_chain_start(None, {}, name=name).on_chain_end(data)


def report_context(context: Context, config: RunnableConfig) -> None:
    report(MEMORY_EVENT, context.to_dict, config, context)
