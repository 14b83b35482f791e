"""Chains that rename, trim or build by hand what memory gives them."""

import gc
import weakref
from operator import itemgetter

import pytest
from langchain_core.messages import HumanMessage, SystemMessage, trim_messages
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables import RunnableLambda, RunnablePassthrough

import unlost
from langchain_unlost import ConsolidationCallback, with_callbacks, with_memory
from tests.langchain_unlost.fakes import PROMPT, RecordingModel, chatter, earlier_turns, fill, text, thread
from tests.replays import replayed

BUDGET = unlost.Budget(600, reply=100)


@pytest.mark.parametrize("words", [250, 700])
def test_a_history_that_is_passed_on_under_another_name_is_fitted(opened, words):
    model, memory = RecordingModel(), opened(budget=BUDGET)
    prompt = ChatPromptTemplate([("system", "passage " * words), ("placeholder", "{past}"), ("human", "{input}")])
    chain = with_memory(RunnablePassthrough.assign(past=itemgetter("history")) | prompt | model, memory)
    for number in range(12):
        chain.invoke({"input": chatter(number)}, thread())
    assert max(model.sizes) <= BUDGET.max_tokens


@pytest.mark.parametrize(
    "steps",
    [
        PROMPT | trim_messages(max_tokens=3, token_counter=len, start_on="human"),
        RunnableLambda(lambda given: [SystemMessage("Be brief."), *given["history"], HumanMessage(given["input"])]),
    ],
    ids=["trimmed after the template", "built by hand"],
)
def test_the_record_is_of_what_the_model_got(steps, memory, chat):
    fill(chat, 3)
    model = RecordingModel()
    with_memory(steps | model, memory).invoke({"input": "How many stones?"}, thread())
    assert replayed(memory, "t") == [list(map(text, model.sent[0]))]


def test_a_copy_of_a_wrapped_model_takes_the_models_own_settings():
    wrapped = with_callbacks(RecordingModel(), budget=BUDGET)
    assert wrapped.model_copy(update={"script": lambda sent: "Changed."}).invoke("Hi").content == "Changed."
    assert wrapped.invoke("Hi").content != "Changed."


def test_an_apps_messages_are_read_again_once_changed_and_are_not_kept_alive():
    model, messages = RecordingModel(), [*earlier_turns(), HumanMessage([{"type": "text", "text": "By train."}])]
    wrapped = with_callbacks(model, ConsolidationCallback("recap"), budget=BUDGET)
    wrapped.invoke(messages)
    messages[-1].content[0]["text"] = "By boat."
    wrapped.invoke(messages)
    assert text(model.sent[-1][-1]).endswith("By boat.")
    alive = list(map(weakref.ref, messages))
    messages.clear()
    model.sent.clear()
    gc.collect()
    assert not any(reference() for reference in alive)
