"""Seeded conversations, and each framework's real client pointed at a double."""

import base64
import random

import pytest

from tests.providers.claude import Anthropic, Bedrock
from tests.providers.double import prose
from tests.providers.gemini import Gemini
from tests.providers.gpt import Chat, Mistral, Ollama, Responses

CONFIG = {"configurable": {"thread_id": "c"}, "recursion_limit": 200}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="


def look(key: str) -> str:
    """Look something up."""
    rng = random.Random(key)
    return prose(rng, rng.choice([10, 200, 900]))


def questions(count, seed=0):
    """Tasks that come in pieces, so that each strategy fires, among questions that recall older turns."""
    rng = random.Random(seed)
    for n in range(count):
        yield [
            f"New topic: plan trip number {n} for me.",
            f"It must include {prose(rng, 3)}",
            f"Also keep it under {n} days.",
            f"What did you say about {prose(rng, 4)[:-1]}?",
        ][n % 4]


def with_picture(text):
    return [
        {"type": "text", "text": text},
        {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PIXEL}"}},
    ]


def picture():
    return base64.b64decode(PIXEL)


def _client(module, name, **fixed):
    def build(url, **options):
        given = {key: value(url) if callable(value) else value for key, value in fixed.items()}
        return getattr(pytest.importorskip(module), name)(**{**given, **options})

    return build


_KEY = {"api_key": "dummy", "max_retries": 0}
_AWS = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy", "region_name": "us-east-1"}
_claude = {"base_url": str, "max_tokens": 500, **_KEY}
_gpt = {"model": "gpt-5", "base_url": str, **_KEY}
_llama_gpt = {"model": "gpt-5", "api_base": str, "strict": True, **_KEY}


def older_claude(**options):
    return Anthropic(binds=False, **options)


LANGCHAIN = {
    "anthropic": (Anthropic, _client("langchain_anthropic", "ChatAnthropic", model="claude-opus-5-5", **_claude)),
    "older claude": (
        older_claude,
        _client("langchain_anthropic", "ChatAnthropic", model="claude-opus-4-8", **_claude),
    ),
    "bedrock": (
        Bedrock,
        _client("langchain_aws", "ChatBedrockConverse", model="us.anthropic.claude-opus-5-5", endpoint_url=str, **_AWS),
    ),
    "chat": (Chat, _client("langchain_openai", "ChatOpenAI", use_responses_api=False, **_gpt)),
    "responses": (Responses, _client("langchain_openai", "ChatOpenAI", use_responses_api=True, **_gpt)),
    "stored responses": (Responses, _client("langchain_openai", "ChatOpenAI", use_previous_response_id=True, **_gpt)),
    "gemini": (
        Gemini,
        _client("langchain_google_genai", "ChatGoogleGenerativeAI", model="gemini-3-flash", base_url=str, **_KEY),
    ),
    "mistral": (Mistral, _client("langchain_mistralai", "ChatMistralAI", base_url=str, api_key="dummy")),
    "ollama": (Ollama, _client("langchain_ollama", "ChatOllama", model="qwen3", base_url=str)),
}
_llama_claude = ("llama_index.llms.anthropic", "Anthropic")
_llama_gemini = {"model": "gemini-3-flash", "max_tokens": 500, "context_window": 10**5, **_KEY}
LLAMA_INDEX = {
    "anthropic": (Anthropic, _client(*_llama_claude, model="claude-opus-5-5", **_claude)),
    "older claude": (older_claude, _client(*_llama_claude, model="claude-opus-4-8", **_claude)),
    "chat": (Chat, _client("llama_index.llms.openai", "OpenAI", **_llama_gpt)),
    "responses": (Responses, _client("llama_index.llms.openai", "OpenAIResponses", **_llama_gpt)),
    "stored responses": (
        Responses,
        _client("llama_index.llms.openai", "OpenAIResponses", track_previous_responses=True, **_llama_gpt),
    ),
    "gemini": (
        Gemini,
        _client(
            "llama_index.llms.google_genai", "GoogleGenAI", http_options=lambda url: {"base_url": url}, **_llama_gemini
        ),
    ),
    "bedrock": (
        Bedrock,
        _client(
            "llama_index.llms.bedrock_converse",
            "BedrockConverse",
            model="us.anthropic.claude-opus-5-5",
            endpoint_url=str,
            **_AWS,
        ),
    ),
    "mistral": (Mistral, _client("llama_index.llms.mistralai", "MistralAI", endpoint=str, **_KEY)),
    "ollama": (Ollama, _client("llama_index.llms.ollama", "Ollama", model="qwen3", base_url=str, context_window=10**5)),
}
