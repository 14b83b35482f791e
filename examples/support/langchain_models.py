"""The examples' models in LangChain's interfaces."""

from argparse import Namespace
from typing import Any

from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, convert_to_openai_messages
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_openai import ChatOpenAI

from support import minilm, smollm
from support.command import api_key


def chat_model(options: Namespace) -> BaseChatModel:
    if not options.base_url:
        return LocalChatModel(local=smollm.SmolLM(options.model, options.reply))
    return ChatOpenAI(
        model=options.model, base_url=options.base_url, api_key=api_key(options), max_tokens=options.reply
    )


class LocalChatModel(BaseChatModel):
    local: Any

    @property
    def _llm_type(self) -> str:
        return "smollm"

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **kwargs: Any
    ) -> ChatResult:
        pairs = [(message["role"], message["content"]) for message in convert_to_openai_messages(messages)]
        text, prompt_tokens, reply_tokens = self.local.reply(pairs)
        total_tokens = prompt_tokens + reply_tokens
        usage = {"input_tokens": prompt_tokens, "output_tokens": reply_tokens, "total_tokens": total_tokens}
        return ChatResult(generations=[ChatGeneration(message=AIMessage(text, usage_metadata=usage))])


class MiniLMEmbeddings(Embeddings):
    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return minilm.embed(texts)

    def embed_query(self, text: str) -> list[float]:
        return minilm.embed([text])[0]
