"""Watches a call for what a retry would do twice."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig


class OutputWatcher(BaseCallbackHandler):
    """Notices tokens being shown, and tools being run."""

    run_inline = True
    acted = False

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        self.acted = self.acted or bool(token)

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        self.acted = True

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.acted = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        """Defined so that LangChain does not render each prompt as text for `on_llm_start`."""


def with_handlers(config: RunnableConfig, *handlers: BaseCallbackHandler) -> RunnableConfig:
    """A copy of the config in which these handlers come after its own."""
    callbacks = config.get("callbacks") or []
    if isinstance(callbacks, list):
        return {**config, "callbacks": [*callbacks, *handlers]}
    callbacks = callbacks.copy()
    for handler in handlers:
        callbacks.add_handler(handler)
    return {**config, "callbacks": callbacks}
