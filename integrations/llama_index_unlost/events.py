"""Explanations, sent to LlamaIndex's instrumentation."""

from collections.abc import Callable
from typing import Any

from llama_index.core.instrumentation import get_dispatcher  # type: ignore[attr-defined]
from llama_index.core.instrumentation.event_handlers import NullEventHandler
from llama_index.core.instrumentation.events import BaseEvent

from unlost.api.adapters import MEMORY_EVENT, REQUEST_EVENT

_dispatcher = get_dispatcher("llama_index_unlost")


class MemoryEvent(BaseEvent):
    """What memory kept, cut, summarized and recalled in one prompt."""

    explanation: dict[str, Any]

    @classmethod
    def class_name(cls) -> str:
        return MEMORY_EVENT


class RequestEvent(BaseEvent):
    """What `with_callbacks` restated, cut and dropped in one request."""

    explanation: dict[str, Any]

    @classmethod
    def class_name(cls) -> str:
        return REQUEST_EVENT


def report(event: type[MemoryEvent | RequestEvent], explain: Callable[[], dict[str, Any]]) -> None:
    """Sends an event. Its explanation costs more than the prompt does, so it is made only if a handler listens."""
    dispatcher = _dispatcher
    while all(type(handler) is NullEventHandler for handler in dispatcher.event_handlers):
        if not dispatcher.propagate:
            return
        dispatcher = dispatcher.parent
    _dispatcher.event(event(explanation=explain()))
