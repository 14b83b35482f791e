import asyncio
import copy

import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.messages import HumanMessage
from langchain_core.prompts import ChatPromptTemplate, FewShotChatMessagePromptTemplate

import unlost
from langchain_unlost import ConsolidationCallback, summarizer_from, with_callbacks
from langchain_unlost.convert import all_to_core
from tests.langchain_unlost.fakes import (
    PROMPT,
    REPLY,
    SHARDS,
    WAYS,
    RecordingModel,
    earlier_turns,
    every_way,
    in_turn,
    restated_once,
    text,
    waiting_for_the_loop,
)


def inputs(**more):
    return {"history": earlier_turns(), "input": SHARDS[2], **more}


def under(strategy="recap", **settings):
    return {"callbacks": [ConsolidationCallback(strategy, **settings)]}


@every_way
@pytest.mark.parametrize("strategy", ["recap", "snowball", "restart"])
def test_an_unchanged_chain_sends_what_the_core_makes(run, strategy, caplog):
    model, given = RecordingModel(), inputs()
    before = copy.deepcopy(given)
    run(PROMPT | model, given, under(strategy))
    plain = [message.to_dict() for message in all_to_core(PROMPT.invoke(given).messages)]
    assert [message.to_dict() for message in all_to_core(model.sent[0])] == unlost.consolidate(plain, strategy)
    assert restated_once(model.sent[0]) and given == before and "cannot act" not in caplog.text


@every_way
def test_fallbacks_and_double_attachment_restate_once(run, caplog):
    first, second = RecordingModel(script=in_turn(RuntimeError("down"))), RecordingModel()
    callback = ConsolidationCallback("recap")
    chain = (PROMPT | with_callbacks(first, callback).with_fallbacks([second])).with_config(under())
    run(chain, inputs(), {"callbacks": [callback]})
    assert restated_once(first.sent[0]) and restated_once(second.sent[0]) and "cannot act" not in caplog.text


def test_a_batch_keeps_its_conversations_apart():
    model, callback = RecordingModel(), ConsolidationCallback("recap")
    batch = [{"history": [("human", f"I am user{n}."), ("ai", REPLY)], "input": f"Greet user{n}."} for n in range(8)]
    (PROMPT | model).batch(batch, {"callbacks": [callback]})
    assert sorted(n for sent in model.sent for n in range(8) if text(sent[-1]).count(f"user{n}") == 2) == [*range(8)]
    assert not callback._running_templates


def test_a_first_turn_is_untouched(caplog):
    model = RecordingModel()
    (PROMPT | model).invoke({"input": SHARDS[0]}, under())
    assert [text(message) for message in model.sent[0]] == ["Be brief.", SHARDS[0]] and "cannot act" not in caplog.text


@pytest.mark.parametrize("name", ["question", "ask"])
def test_passages_around_the_question_are_not_taken_for_the_users_words(name):
    prompt = ChatPromptTemplate([("placeholder", "{history}"), ("human", f"Passages: {{context}}\n\nQ: {{{name}}}")])
    model, rewriter = RecordingModel(), RecordingModel(script=lambda _: "Plan a trip to Norway for 900 euros.")
    given = {"history": earlier_turns(), name: SHARDS[2], "context": "Fjords are deep."}
    (prompt | model).invoke(given, under("rewrite", rewriter=summarizer_from(rewriter)))
    assert SHARDS[2] in rewriter.shown and "Fjords" not in rewriter.shown
    assert model.shown.startswith("Passages: Fjords are deep.") and "Norway for 900 euros" in model.shown


@pytest.mark.parametrize("history", [[], earlier_turns()])
def test_a_templates_examples_are_not_restated(history):
    pair = ChatPromptTemplate([("human", "{q}"), ("ai", "{a}")])
    shots = FewShotChatMessagePromptTemplate(examples=[{"q": "2+2?", "a": "4"}], example_prompt=pair)
    prompt = ChatPromptTemplate([shots, ("human", "3+3?"), ("ai", "6"), *PROMPT.messages[1:]])
    model = RecordingModel()
    (prompt | model).invoke({"history": history, "input": SHARDS[2]}, under("restart"))
    assert [text(message) for message in model.sent[0][:-1]] == ["2+2?", "4", "3+3?", "6"]
    assert "+" not in text(model.sent[0][-1]) and restated_once(model.sent[0]) == bool(history)


@pytest.mark.parametrize(
    "prompt", [ChatPromptTemplate([*earlier_turns(), ("human", "{input}")]), PROMPT.partial(history=earlier_turns())]
)
def test_history_that_is_written_into_the_template_is_restated(prompt):
    model = RecordingModel()
    (prompt | model).invoke({"input": SHARDS[2]}, under())
    assert restated_once(model.sent[0])


@every_way
def test_once_fires_for_one_call(run):
    model, callback = RecordingModel(), ConsolidationCallback("recap", when="on_request")
    with callback.once():
        run(PROMPT | model, inputs(), {"callbacks": [callback]})
    run(PROMPT | model, inputs(), {"callbacks": [callback]})
    assert [restated_once(sent) for sent in model.sent] == [True, False]


def test_on_a_bare_model_it_names_the_way_that_works_once(caplog):
    model = RecordingModel(**under())
    for _ in range(2):
        model.invoke([*earlier_turns(), HumanMessage(SHARDS[2])])
    assert caplog.text.count("with_callbacks(model, callback)") == 1 and text(model.sent[0][-1]) == SHARDS[2]


@pytest.mark.parametrize("model", [RecordingModel(), FakeListLLM(responses=["ok"])])
def test_flattened_history_is_reported(model, caplog):
    (ChatPromptTemplate([("human", "{history}\n{input}")]) | model).invoke(inputs(history="Human: hi"), under())
    assert caplog.text.count("MessagesPlaceholder") == 1


@pytest.mark.parametrize("way", ["invoke", "ainvoke"])
def test_a_budget_that_cannot_be_met_raises(way):
    with pytest.raises(unlost.BudgetError):
        WAYS[way](PROMPT | RecordingModel(), inputs(), under(budget=unlost.Budget(12, reply=1)))


def test_bad_settings_are_refused_when_it_is_built():
    with pytest.raises(unlost.ConfigurationError, match="snowball"):
        ConsolidationCallback("snowbal")


async def test_a_rewriter_does_not_block_the_loop():
    rewriter, passed = waiting_for_the_loop("Plan a trip to Norway for 900 euros.")
    await (PROMPT | RecordingModel()).ainvoke(inputs(), under("rewrite", rewriter=rewriter))
    assert passed == [True]


async def test_an_async_rewriter_runs_on_the_callers_loop():
    loops = []

    async def rewriter(prompt):
        loops.append(asyncio.get_running_loop())
        return "Plan a trip to Norway for 900 euros."

    await (PROMPT | RecordingModel()).ainvoke(inputs(), under("rewrite", rewriter=rewriter))
    assert loops == [asyncio.get_running_loop()]


def test_the_rewriters_tokens_stay_out_of_the_event_stream():
    rewriter = summarizer_from(RecordingModel(script=lambda _: "SECRET trip to Norway for 900 euros"))
    model = RecordingModel()
    events = WAYS["events"](PROMPT | model, inputs(), under("rewrite", rewriter=rewriter))
    assert "SECRET" in model.shown
    assert "".join(e["data"]["chunk"].content for e in events if e["event"] == "on_chat_model_stream") == REPLY
