"""The summarizer's tokens are counted by the app's usage callbacks, and stay out of its streams."""

import sys

import pytest
from langchain_core.callbacks import BaseCallbackHandler, UsageMetadataCallbackHandler, get_usage_metadata_callback
from langchain_core.messages import AIMessage

import unlost
from langchain_unlost import ConsolidationCallback, summarizer_from, with_callbacks, with_memory
from tests.langchain_unlost.fakes import PROMPT, SHARDS, WAYS, RecordingModel, earlier_turns, fill, thread

USAGE = {"input_tokens": 90, "output_tokens": 10, "total_tokens": 100}
ways = pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "events"])


class Stream(BaseCallbackHandler):
    """Ends the user's stream with the first reply, as AsyncIteratorCallbackHandler does."""

    def __init__(self):
        self.tokens, self.ended = [], 0

    def on_llm_new_token(self, token, **kwargs):
        self.tokens.append(token)

    def on_llm_end(self, response, **kwargs):
        self.ended += 1


def writer(**settings):
    reply = {"usage_metadata": USAGE, "response_metadata": {"model_name": "writer"}}
    return RecordingModel(script=lambda _: AIMessage("SECRET trip to Norway for 900 euros", **reply), **settings)


def overflowing(summarizer, **settings):
    memory = unlost.Memory(max_tokens=600, summarizer=summarizer_from(summarizer), **settings)
    fill(memory.conversation("t"), 16)
    return memory


def counted(meter, model):
    return model.sent and meter.usage_metadata["writer"]["total_tokens"] == 100 * len(model.sent)


@ways
def test_a_chains_usage_callbacks_count_the_summarizer(way):
    model, passed, stream = writer(), UsageMetadataCallbackHandler(), Stream()
    chain = with_memory(PROMPT | RecordingModel(), overflowing(model))
    with get_usage_metadata_callback() as around:
        output = WAYS[way](chain, {"input": "How many?"}, {**thread(), "callbacks": [passed, stream]})
    assert counted(around, model)
    if sys.version_info >= (3, 11) or way in ("invoke", "stream"):  # Before, async runs kept no config in the context.
        assert counted(passed, model)
    assert stream.ended == 1 and "SECRET" not in "".join(stream.tokens)
    assert way != "events" or sum(event["event"] == "on_chat_model_end" for event in output) == 1


@pytest.mark.skipif(sys.version_info < (3, 11), reason="async agents pass on no config on Python 3.10")
@ways
def test_an_agents_usage_callbacks_count_the_summarizer(way):
    pytest.importorskip("langchain.agents.middleware")
    from langchain.agents import create_agent

    from langchain_unlost import MemoryMiddleware

    model, passed = writer(), UsageMetadataCallbackHandler()
    agent = create_agent(RecordingModel(), middleware=[MemoryMiddleware(overflowing(model))])
    WAYS[way](agent, {"messages": [("user", "Hi")]}, {**thread(), "callbacks": [passed]})
    assert counted(passed, model)


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_rewriter_is_counted(wrapped):
    model, passed = writer(), UsageMetadataCallbackHandler()
    plugin = ConsolidationCallback("rewrite", rewriter=summarizer_from(model))
    chain = PROMPT | (with_callbacks(RecordingModel(), plugin) if wrapped else RecordingModel())
    chain.invoke({"history": earlier_turns(), "input": SHARDS[2]}, {"callbacks": [passed, *[plugin] * (not wrapped)]})
    assert counted(passed, model)


def test_background_work_is_counted_for_the_turn_that_began_it():
    model = writer()
    with (
        get_usage_metadata_callback() as meter,
        unlost.Memory(max_tokens=600, summarizer=summarizer_from(model), background=True) as memory,
    ):
        for _ in range(20):
            fill(memory.conversation("t"), 1)
            memory.conversation("t").context("How many?")
    assert counted(meter, model)


def test_the_cost_callback_counts_once_wherever_it_is_attached():
    community = pytest.importorskip("langchain_community.callbacks")
    with community.get_openai_callback() as meter:
        summarizer_from(writer())("Long.")
        summarizer_from(writer(callbacks=[meter]))("Long.")
    summarizer_from(writer(callbacks=[meter]))("Long.")
    assert meter.total_tokens == 300
