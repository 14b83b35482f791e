"""The examples' models in LlamaIndex's interfaces."""

from argparse import Namespace
from collections.abc import Sequence
from typing import Any

from llama_index.core.base.llms.generic_utils import chat_response_to_completion_response
from llama_index.core.embeddings import BaseEmbedding
from llama_index.core.llms import LLM, ChatMessage, ChatResponse, CompletionResponse, CustomLLM, LLMMetadata
from llama_index.core.llms.callbacks import llm_chat_callback
from llama_index.llms.openai_like import OpenAILike

from support import minilm, smollm
from support.command import api_key


def chat_model(options: Namespace) -> LLM:
    if not options.base_url:
        return LocalLLM(local=smollm.SmolLM(options.model, options.reply), window=options.window)
    return OpenAILike(
        model=options.model,
        api_base=options.base_url,
        api_key=api_key(options),
        max_tokens=options.reply,
        context_window=options.window,
        is_chat_model=True,
        is_function_calling_model=True,
        timeout=600,  # A model on a CPU can take longer than the default minute.
    )


class LocalLLM(CustomLLM):
    local: Any
    window: int

    @property
    def metadata(self) -> LLMMetadata:
        return LLMMetadata(context_window=self.window, is_chat_model=True, model_name="smollm")

    @llm_chat_callback()
    def chat(self, messages: Sequence[ChatMessage], **kwargs: Any) -> ChatResponse:
        pairs = [(message.role.value, message.content or "") for message in messages]
        text, prompt_tokens, reply_tokens = self.local.reply(pairs)
        usage = {"prompt_tokens": prompt_tokens, "completion_tokens": reply_tokens}
        return ChatResponse(message=ChatMessage(text, role="assistant"), raw={"usage": usage})

    def complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> CompletionResponse:
        return chat_response_to_completion_response(self.chat([ChatMessage(prompt)]))

    def stream_complete(self, prompt: str, formatted: bool = False, **kwargs: Any) -> Any:
        text = self.complete(prompt).text
        yield CompletionResponse(text=text, delta=text)


class MiniLMEmbedding(BaseEmbedding):
    def _get_text_embedding(self, text: str) -> list[float]:
        return minilm.embed([text])[0]

    def _get_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)

    async def _aget_query_embedding(self, query: str) -> list[float]:
        return self._get_text_embedding(query)
