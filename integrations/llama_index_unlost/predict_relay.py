"""Opens up `predict` and its kin, which take no options for the model and return the reply's text alone."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from inspect import getattr_static
from typing import Any

from llama_index.core.bridge.pydantic import Field, SerializeAsAny
from llama_index.core.llms import LLM, ChatMessage, CustomLLM, LLMMetadata

from unlost.api.adapters import closed


class Relay(CustomLLM):
    """LlamaIndex's own `predict` runs on this, and its chat calls go to the real LLM."""

    llm: SerializeAsAny[LLM]
    options: Any = Field(exclude=True)
    heard: Any = Field(exclude=True)

    @property
    def metadata(self) -> LLMMetadata:
        return self.llm.metadata

    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self.heard(self.llm.chat(messages, **self.options))

    async def achat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return self.heard(await self.llm.achat(messages, **self.options))

    def stream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        return (self.heard(chunk) for chunk in self.llm.stream_chat(messages, **self.options))

    async def astream_chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> Any:
        async def chunks(source: AsyncIterator[Any]) -> AsyncIterator[Any]:
            async with closed(source):
                async for chunk in source:
                    yield self.heard(chunk)

        return chunks(await self.llm.astream_chat(messages, **self.options))

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self.llm.complete(prompt, formatted, **kwargs)

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        return self.llm.stream_complete(prompt, formatted, **kwargs)


def relayed(llm: LLM, method: str, options: Mapping[str, Any], heard: Callable[[Any], Any]) -> Callable[..., Any]:
    """The LLM's method. Unless it has its own version, `options` go to the model and `heard` gets the reply."""
    if getattr_static(llm, method) is getattr_static(LLM, method) and llm.metadata.is_chat_model:
        shared = {name: getattr(llm, name) for name in LLM.model_fields}
        llm = Relay.model_construct(llm=llm, options=options, heard=heard, **shared)
    bound: Callable[..., Any] = getattr(llm, method)
    return bound
