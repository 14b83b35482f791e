"""Hands explanations to LangChain's tracing."""

from collections.abc import Callable
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import get_callback_manager_for_config


def report(name: str, explanation: object, as_data: Callable[[], dict[str, Any]], config: RunnableConfig) -> None:
    """Handlers and event streams get a custom event. Tracers record only runs, so it is a child run too."""
    manager = get_callback_manager_for_config(config)
    if all(type(handler).__module__.startswith("langchain_unlost.") for handler in manager.handlers):
        return
    if manager.parent_run_id is not None:
        manager.on_custom_event(name, explanation, run_id=manager.parent_run_id)
    manager.on_chain_start(None, {}, name=name).on_chain_end(as_data())
