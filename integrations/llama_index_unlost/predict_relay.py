"""Reaches inside `predict` and similar methods, which take no options for the model and return only the text."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from inspect import getattr_static
from typing import Any

from llama_index.core.bridge.pydantic import Field, SerializeAsAny
from llama_index.core.llms import LLM, ChatMessage, CustomLLM, LLMMetadata

from unlost.api.adapters import closed


class _PredictRelay(CustomLLM):
    """A stand-in on which LlamaIndex's own `predict` runs.

    It passes each chat call to the real LLM with `options` added, and shows the reply to `on_reply`.
    """

    llm: SerializeAsAny[LLM]
    options: Any = Field(exclude=True)
    on_reply: Any = Field(exclude=True)

    @property
    def metadata(self) -> LLMMetadata:
        return self.llm.metadata

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self.on_reply(self.llm.chat(messages, **self.options))

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self.on_reply(await self.llm.achat(messages, **self.options))

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return (self.on_reply(chunk) for chunk in self.llm.stream_chat(messages, **self.options))

    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        async def chunks(source: AsyncIterator[Any]) -> AsyncIterator[Any]:
            async with closed(source):
                async for chunk in source:
                    yield self.on_reply(chunk)

        return chunks(await self.llm.astream_chat(messages, **self.options))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self.llm.complete(prompt, formatted, **kwargs)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self.llm.stream_complete(prompt, formatted, **kwargs)


def relayed_method(
    llm: LLM, method: str, options: Mapping[str, Any], on_reply: Callable[[Any], Any]
) -> Callable[..., Any]:
    """Returns the LLM's method, bound to a relay. One that the provider has overridden is returned as it is."""
    is_inherited = getattr_static(llm, method) is getattr_static(LLM, method)
    if is_inherited and llm.metadata.is_chat_model:
        shared_fields = {name: getattr(llm, name) for name in LLM.model_fields}
        llm = _PredictRelay.model_construct(llm=llm, options=options, on_reply=on_reply, **shared_fields)
    bound: Callable[..., Any] = getattr(llm, method)
    return bound
