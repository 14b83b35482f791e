"""The summarizer's tokens are counted by the app's usage callbacks, and stay out of its streams."""

import pytest
from llama_index.core import Settings
from llama_index.core.callbacks import CallbackManager, TokenCountingHandler
from llama_index.core.chat_engine import SimpleChatEngine
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.dispatcher import instrument_tags
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import MockLLM

from llama_index_unlost import TieredMemory, summarizer_from


class ChatMock(MockLLM):
    @property
    def metadata(self):
        return super().metadata.model_copy(update={"is_chat_model": True})


@pytest.fixture
def meter(monkeypatch):
    handler = TokenCountingHandler(tokenizer=str.split)
    monkeypatch.setattr(Settings, "_callback_manager", CallbackManager([handler]))
    return handler


def made_earlier(llm):
    """As if before Settings had a handler."""
    llm.callback_manager.handlers = []
    return llm


def overflowing(opened, llm):
    chat = opened(max_tokens=400, summarizer=summarizer_from(llm)).conversation("c")
    chat.add(*({"role": ("user", "assistant")[n % 2], "content": f"Note {n}: many stones. " * 4} for n in range(30)))
    return chat


@pytest.mark.parametrize("kind", [MockLLM, ChatMock])
def test_the_apps_counter_sees_a_summarizer_that_was_not_given_it(meter, kind):
    summarizer_from(made_earlier(kind(max_tokens=3)))("Sum this up.")
    (count,) = meter.llm_token_counts
    assert "Sum this up." in count.prompt and count.completion_token_count >= 3


def test_a_summarizer_that_has_the_counter_is_counted_once(meter):
    summarizer_from(MockLLM(max_tokens=3, callback_manager=Settings.callback_manager))("Sum this up.")
    assert (meter.prompt_llm_token_count, meter.completion_llm_token_count) == (3, 3)


def test_an_engines_summaries_are_counted_and_not_streamed(opened, meter):
    memory = TieredMemory(overflowing(opened, made_earlier(MockLLM(max_tokens=7))))
    engine = SimpleChatEngine.from_defaults(llm=MockLLM(max_tokens=2), memory=memory)
    assert "".join(engine.stream_chat("How many?").response_gen).split() == ["text"] * 2
    assert 7 in [count.completion_token_count for count in meter.llm_token_counts]


def test_instrumentation_gets_the_turns_tags(opened, monkeypatch):
    tags = []

    class Noting(BaseEventHandler):
        def handle(self, event, **kwargs):
            tags.append(event.tags)

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Noting()])
    with instrument_tags({"user": "ada"}):
        overflowing(opened, MockLLM(max_tokens=7)).context("How many?")
    assert tags and all(seen == {"user": "ada"} for seen in tags)
