"""Refusals that unlost answers with another request: of a field that it added, and of a stream's length."""

import json

import pytest

import unlost
from tests.providers.chats import CONFIG, LANGCHAIN
from tests.providers.double import Refused, require
from tests.providers.gpt import Chat, Responses

pytest.importorskip("langchain_openai")

from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

from langchain_unlost import with_memory
from tests.langchain_unlost.fakes import WAYS, fill

TEMPLATE = ChatPromptTemplate([("placeholder", "{history}"), ("human", "{input}")])
MARK = "prompt_cache_breakpoint"


class Gateway(Chat):
    """Serves a model that takes cache marks, and does not take them itself."""

    def answer(self, body):
        require(MARK not in json.dumps(body), f"Unrecognized field {MARK}")
        return super().answer(body)


def test_an_endpoint_that_refuses_our_cache_marks_does_so_once(opened):
    memory = opened(max_tokens=8000)
    fill(memory.conversation("c"), 60)
    with Gateway() as service:
        model = with_memory(LANGCHAIN["chat"][1](service.url, model="gpt-5.6"), memory)
        for number in range(4):
            model.invoke(f"What is in harbour {number}?", CONFIG)
    assert len(service.accepted) == 4
    assert len(service.refusals) == 1


class LateRefusal(Responses):
    """Opens the stream, and only then finds the request too long. `shown` is text that comes before that."""

    shown = ""

    def answer(self, body):
        response = {"id": "resp_0", "object": "response", "created_at": 1, "model": body["model"], "output": []}
        opening = {"type": "response.created", "response": response}
        delta = {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "item_id": "msg_0"}
        try:
            reply = super().answer(body)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            error = {"code": "context_length_exceeded", "message": str(refusal)}
            text = [{**delta, "delta": self.shown}] if self.shown else []
            return [opening, *text, {"type": "error", "error": error, **error}]
        return [opening, {**delta, "delta": "Ferries."}, {"type": "response.completed", "response": reply}]


def streaming_app(form, service, memory):
    model = LANGCHAIN["responses"][1](service.url)
    if form == "model":
        return with_memory(model, memory), "And the gate?"
    chain = TEMPLATE | model
    if form == "dict":  # Its first chunks hold only the input.
        chain = RunnablePassthrough.assign(answer=chain)
    return with_memory(chain, memory), {"input": "And the gate?"}


@pytest.mark.parametrize("way", ["stream", "astream"])
@pytest.mark.parametrize("form", ["model", "chain", "dict"])
def test_a_stream_that_is_refused_before_any_text_is_sent_again(form, way, opened):
    memory = opened(budget=unlost.Budget(4000, reply=100))
    fill(memory.conversation("c"), 60)
    with LateRefusal(window=1200) as service:
        WAYS[way](*streaming_app(form, service, memory), CONFIG)
    assert len(service.refusals) == 1
    question, answer = memory.conversation("c").history()[120:]
    assert question["content"] == "And the gate?"
    assert json.dumps(answer["content"]).count("Ferries.") == 1


@pytest.mark.parametrize("form", ["model", "chain", "dict"])
def test_a_stream_that_has_shown_text_is_not_sent_again(form, opened):
    memory = opened(budget=unlost.Budget(4000, reply=100))
    fill(memory.conversation("c"), 60)
    with LateRefusal(window=1200) as service:
        service.shown = "Let me"
        with pytest.raises(Exception, match="maximum context length"):
            WAYS["stream"](*streaming_app(form, service, memory), CONFIG)
    assert len(service.accepted) == 1
