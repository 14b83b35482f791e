"""Explanations, sent to LlamaIndex's instrumentation."""

from typing import Any

from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events import BaseEvent

dispatcher = get_dispatcher("llama_index_unlost")


class RequestEvent(BaseEvent):
    """What `with_callbacks` restated, cut and dropped in one request."""

    explanation: dict[str, Any]

    @classmethod
    def class_name(cls) -> str:
        return "unlost.request"
