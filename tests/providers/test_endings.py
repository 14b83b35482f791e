"""A summary that the provider cut off or refused is not taken for a whole one, in either framework."""

import pytest

from tests.openai_server import OpenAIServer
from tests.unlost.memory.chats import section, talk


def langchain_summarizer(url):
    openai = pytest.importorskip("langchain_openai")
    from langchain_unlost import summarizer_from

    return summarizer_from(openai.ChatOpenAI(model="gpt-4o", api_key="dummy", base_url=url))


def llama_index_summarizer(url):
    openai = pytest.importorskip("llama_index.llms.openai")
    from llama_index_unlost import summarizer_from

    return summarizer_from(openai.OpenAI("gpt-4o", api_key="dummy", api_base=url))


@pytest.mark.parametrize("summarizer_at", [langchain_summarizer, llama_index_summarizer])
@pytest.mark.parametrize(
    ("text", "reason", "is_kept"),
    [
        ("The user is", "length", False),
        ("The user is here.", "content_filter", False),
        ("The user is. " * 90, "length", True),
    ],
)
def test_a_reply_that_ended_early_is_kept_only_if_it_fills_a_summary(opened, summarizer_at, text, reason, is_kept):
    reply = {"role": "assistant", "content": text, "finish_reason": reason}
    with OpenAIServer([reply], default="They talked.") as server:
        chat = opened(max_tokens=1000, summarizer=summarizer_at(server.url)).conversation("c")
        summaries = [section(prompt, "earlier_summary") for prompt in talk(chat, 45)]
    assert any("The user is" in summary for summary in summaries) == is_kept
    assert chat.summaries()[0].first == 1
