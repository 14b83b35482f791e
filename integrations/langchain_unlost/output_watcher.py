"""Watches a call for anything that a retry would do a second time."""

from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig


class OutputWatcher(BaseCallbackHandler):
    """Sets `has_acted` once a token has been shown or a tool has run. After that, the call must not be retried."""

    run_inline = True
    has_acted = False

    def on_llm_new_token(self, token: Any, **kwargs: Any) -> None:
        if token:
            self.has_acted = True

    def on_stream_event(self, event: Any, **kwargs: Any) -> None:
        self.has_acted = True

    def on_tool_start(self, *args: Any, **kwargs: Any) -> None:
        self.has_acted = True

    def on_chat_model_start(self, serialized: Any, messages: Any, **kwargs: Any) -> None:
        """Does nothing. Without it, LangChain would render each prompt as text for `on_llm_start`."""


def with_handlers(config: RunnableConfig, *handlers: BaseCallbackHandler) -> RunnableConfig:
    """Returns a copy of the config in which these handlers come after its own."""
    callbacks = config.get("callbacks") or []
    if isinstance(callbacks, list):
        return {**config, "callbacks": [*callbacks, *handlers]}
    callbacks = callbacks.copy()
    for handler in handlers:
        callbacks.add_handler(handler)
    return {**config, "callbacks": callbacks}
