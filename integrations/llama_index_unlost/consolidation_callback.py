"""The consolidation callback."""

import logging
import weakref
from typing import Any, NoReturn

from llama_index.core.callbacks.base_handler import BaseCallbackHandler

from unlost import ConfigurationError
from unlost.api.adapters import ConsolidationPlugin, Consolidator, policy_of

logger = logging.getLogger("unlost")

_THE_WAY = "Wrap the LLM instead: llm = llama_index_unlost.with_callbacks(llm, callback)."


class _Handler(BaseCallbackHandler):
    """Reports the mistake of putting the callback in a CallbackManager."""

    def __init__(self) -> None:
        super().__init__(event_starts_to_ignore=[], event_ends_to_ignore=[])
        # Chat engines discard an LLM's CallbackManager, so a callback that was put there is never heard from.
        self._unattached = weakref.finalize(
            self, logger.warning, "A ConsolidationCallback never acted: a CallbackManager cannot run it. %s", _THE_WAY
        )

    def on_event_start(self, *args: Any, **kwargs: Any) -> NoReturn:
        self._unattached.detach()
        raise ConfigurationError(f"A handler in a CallbackManager cannot safely change a prompt. {_THE_WAY}")

    def on_event_end(self, *args: Any, **kwargs: Any) -> None:
        """Nothing starts, so nothing ends."""

    def start_trace(self, trace_id: str | None = None) -> None:
        """The trace's first event reports the mistake."""

    def end_trace(self, trace_id: str | None = None, trace_map: dict[str, list[str]] | None = None) -> None:
        """Nothing was recorded."""


class ConsolidationCallback(ConsolidationPlugin, _Handler):
    """Restates what the user said over several turns. Attach it with `with_callbacks(llm, callback)`.

    The settings are those of `unlost.consolidate`.
    """


def attach(callback: object) -> Consolidator:
    """The policy of a callback that is about to be put to work."""
    if not isinstance(callback, ConsolidationCallback):
        raise ConfigurationError(
            f"with_callbacks takes ConsolidationCallback objects, not a {type(callback).__name__}. Pass each as an "
            "argument of its own, a Budget as budget=, and other handlers through Settings.callback_manager."
        )
    callback._unattached.detach()
    return policy_of(callback)
