"""Which limit a request is held to when the app has set none, and how much of it the passages get."""

from operator import itemgetter

import pytest
from langchain_core.documents import Document
from langchain_core.messages import convert_to_openai_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnablePassthrough

import unlost
from langchain_unlost import HeadTailReranker, with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel, fill, thread

needs_profiles = pytest.mark.skipif("profile" not in RecordingModel.model_fields, reason="langchain-core before 1.1")
forms = pytest.mark.parametrize("form", ["model", "chain"])


def ask(form, model, memory):
    app = with_memory(PROMPT | model if form == "chain" else model, memory)
    app.invoke({"input": "And the gate?"} if form == "chain" else "And the gate?", thread())


@forms
@needs_profiles
@pytest.mark.parametrize(("window", "is_whole"), [(128_000, True), (3000, False)])
def test_with_no_size_the_window_is_the_models_own(form, window, is_whole, opened, caplog):
    memory, model = opened(), RecordingModel(profile={"max_input_tokens": window})
    fill(memory.conversation("t"), 200)
    ask(form, model, memory)
    assert (len(model.sent[-1]) > 400) == is_whole
    assert ("<earlier_messages>" in model.shown) != is_whole
    assert model.sizes[-1] <= window
    assert not caplog.records


@forms
def test_where_the_model_declares_no_window_memory_says_once_what_it_assumes(form, opened, caplog):
    memory, model = opened(), RecordingModel()
    fill(memory.conversation("t"), 200)
    for _ in range(3):
        ask(form, model, memory)
    assert max(model.sizes) <= 4050  # The template's own text comes on top.
    assert caplog.text.count("keeps prompts to 4,000 tokens") == 1


@pytest.mark.parametrize(("turns", "all_are_sent"), [(1, True), (60, False)])
def test_passages_give_way_to_their_share_only_when_the_history_needs_the_room(turns, all_are_sent, opened):
    budget, model = unlost.Budget(2100, reply=100, tokenizer=str.split), RecordingModel()
    memory = opened(budget=budget)
    fill(memory.conversation("t"), turns)
    found = [Document(f"PASSAGE{number} " + "the fjord is deep and cold " * 40) for number in range(6)]

    def joined(documents):
        return "\n\n".join(document.page_content for document in documents)

    context = itemgetter("found") | HeadTailReranker(budget=budget) | joined
    template = ChatPromptTemplate([("system", "{context}"), ("placeholder", "{history}"), ("human", "{input}")])
    chain = with_memory(RunnablePassthrough.assign(context=context) | template | model, memory)
    chain.invoke({"input": "How deep is it?", "found": found}, thread())

    assert (model.shown.count("PASSAGE") == len(found)) == all_are_sent
    assert f"Note {turns - 1}:" in model.shown
    assert budget.counter.prompt(convert_to_openai_messages(model.sent[-1])) <= budget.max_tokens


@needs_profiles
@pytest.mark.parametrize("role", ["classifier", "fallback"])
def test_a_small_model_that_is_not_sent_the_history_does_not_size_it(role, opened):
    memory = opened()
    fill(memory.conversation("t"), 200)
    small, large = (RecordingModel(profile={"max_input_tokens": window}) for window in (2000, 128_000))
    chain = PROMPT | large.with_fallbacks([small])
    if role == "classifier":
        language = ChatPromptTemplate([("human", "Name the language of: {input}")]) | small
        chain = RunnablePassthrough.assign(language=language) | PROMPT | large
    with_memory(chain, memory).invoke({"input": "And the gate?"}, thread())
    assert len(large.sent[-1]) == 402
