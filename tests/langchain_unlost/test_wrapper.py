import asyncio
import uuid

import pytest
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from pydantic import BaseModel

from langchain_unlost import ConsolidationCallback, with_callbacks
from tests.langchain_unlost.fakes import (
    PROMPT,
    REPLY,
    SHARDS,
    WAYS,
    RecordingModel,
    calling,
    chatter,
    earlier_turns,
    every_way,
    fare,
    in_turn,
    restated_once,
    sync_and_async,
    text,
    too_long,
    waiting_for_the_loop,
)
from unlost import Budget, BudgetError, ConfigurationError

TRIP = [*earlier_turns(), HumanMessage(SHARDS[2])]
LONG = [*(m for n in range(30) for m in (HumanMessage(chatter(n)), AIMessage(REPLY))), HumanMessage("How many?")]


class Trip(BaseModel):
    """A planned trip."""

    country: str


def recapping(model, **settings):
    return with_callbacks(model, ConsolidationCallback("recap"), **settings)


@every_way
def test_a_model_with_no_template_restates_once(run):
    model = RecordingModel()
    run(recapping(recapping(model)), TRIP, {})
    assert len(model.sent) == 1 and restated_once(model.sent[0]) and TRIP[-1].content == SHARDS[2]


def test_generate_covers_each_prompt():
    model = RecordingModel()
    wrapped = recapping(model)
    for result in (wrapped.generate([TRIP, TRIP]), asyncio.run(wrapped.agenerate([TRIP, TRIP]))):
        assert [generations[0].text for generations in result.generations] == [REPLY] * 2 and len(result.run) == 2
    assert [restated_once(sent) for sent in model.sent] == [True] * 4


@pytest.mark.parametrize("way", ["invoke", "stream", "ainvoke", "astream"])
def test_the_trace_has_one_model_run_with_the_prompt_that_was_sent(way):
    collector, run_id = RunCollectorCallbackHandler(), uuid.uuid4()
    WAYS[way](recapping(RecordingModel()), TRIP, {"callbacks": [collector], "run_id": run_id})
    explanation, run = collector.traced_runs
    assert (run.name, run.id, str(run.inputs).count(SHARDS[0])) == ("RecordingModel", run_id, 2)
    assert explanation.outputs["changes"][0]["action"] == "restated"


@pytest.mark.parametrize("bind_first", [True, False])
def test_tool_schemas_are_counted(bind_first):
    model, budget = RecordingModel(), Budget(800, reply=100)
    if bind_first:
        recapping(model.bind_tools([fare]), budget=budget).invoke(LONG)
    else:
        recapping(model, budget=budget).bind_tools([fare]).invoke(LONG)
    assert 400 < model.sizes[0] <= 700 and "How many?" in text(model.sent[0][-1])


@sync_and_async
@pytest.mark.parametrize("include_raw", [False, True])
def test_structured_output(run, include_raw):
    model = RecordingModel(script=lambda _: calling("Trip", country="Norway"))
    result = run(recapping(model).with_structured_output(Trip, include_raw=include_raw), TRIP, {})
    assert (result["parsed"] if include_raw else result) == Trip(country="Norway") and restated_once(model.sent[0])


@sync_and_async
def test_structured_output_that_hides_its_model(run):
    class Hiding(RecordingModel):
        def with_structured_output(self, schema, **kwargs):
            return RunnableLambda(lambda prompt: schema(country=self.invoke(prompt).content))

    model = Hiding()
    assert run(recapping(model).with_structured_output(Trip), TRIP, {}) == Trip(country=REPLY)
    assert restated_once(model.sent[0])


@every_way
def test_an_overflow_is_shrunk_and_retried(run):
    model = RecordingModel(window=500)
    run(with_callbacks(model), LONG, {})
    assert (len(model.rejected), len(model.sent), text(model.sent[0][-1])) == (1, 1, "How many?")


@every_way
@pytest.mark.parametrize(("message", "tries"), [(too_long(500, 900), 2), ("Invalid key.", 1)])
def test_only_an_overflow_is_retried_and_only_once(run, message, tries):
    model = RecordingModel(script=in_turn(*(RuntimeError(message) for _ in range(3))))
    with pytest.raises(RuntimeError, match=message[:10]):
        run(with_callbacks(model), LONG, {})
    assert len(model.sent) == tries


@pytest.mark.parametrize("way", ["stream", "astream", "tokens"])
def test_nothing_is_retried_once_tokens_were_shown(way):
    class Breaking(RecordingModel):
        def _stream(self, messages, **kwargs):
            yield next(super()._stream(messages))
            raise RuntimeError(too_long(500, 900))

        async def _astream(self, messages, **kwargs):
            for chunk in self._stream(messages):
                yield chunk

    model = Breaking()
    with pytest.raises(RuntimeError):
        WAYS.get(way, lambda wrapped, given, _: wrapped.invoke(given, stream=True))(with_callbacks(model), LONG, {})
    assert len(model.sent) == 1


def test_fixed_parts_that_cannot_shrink_give_their_sizes():
    with pytest.raises(BudgetError, match="tool") as raised:
        with_callbacks(RecordingModel(window=100)).bind_tools([fare]).invoke(LONG)
    assert "maximum context length" in str(raised.value.__cause__)


def test_the_models_cache_and_other_handlers_still_work():
    class Counting(BaseCallbackHandler):
        ends = 0

        def on_llm_end(self, *args, **kwargs):
            self.ends += 1

    model, handler = RecordingModel(cache=InMemoryCache()), Counting()
    wrapped = with_callbacks(model, ConsolidationCallback("recap"), handler)
    assert [wrapped.invoke(TRIP).content for _ in range(2)] == [REPLY] * 2
    assert (len(model.sent), handler.ends, model.callbacks) == (1, 2, None)


@pytest.mark.skipif(not hasattr(RecordingModel, "_chat_model_stream_v3"), reason="needs a newer langchain-core")
@pytest.mark.filterwarnings("ignore:.*_v3` is in beta")  # LangChain says so of every model.
@pytest.mark.parametrize("disable_streaming", [False, True])
async def test_stream_events_v3(disable_streaming):
    model = RecordingModel(window=500, disable_streaming=disable_streaming)
    wrapped = recapping(model)
    assert wrapped.stream_events(TRIP, version="v3").output.text == REPLY and restated_once(model.sent[0])
    assert (await (await wrapped.astream_events(LONG, version="v3")).output).text == REPLY
    assert len(model.rejected) == 1


async def test_a_rewriter_does_not_block_the_loop():
    rewriter, passed = waiting_for_the_loop("Plan a trip to Norway for 900 euros.")
    await with_callbacks(RecordingModel(), ConsolidationCallback("rewrite", rewriter=rewriter)).ainvoke(TRIP)
    assert passed == [True]


@pytest.mark.parametrize(
    ("arguments", "settings", "fix"),
    [
        ((PROMPT | RecordingModel(),), {}, "the chat model itself"),
        (("gpt-4o",), {}, "the chat model itself"),
        ((RecordingModel(), [ConsolidationCallback()]), {}, "argument of its own"),
        ((RecordingModel(),), {"budget": 4000}, "unlost.Budget"),
    ],
)
def test_bad_arguments_name_the_fix(arguments, settings, fix):
    with pytest.raises(ConfigurationError, match=fix):
        with_callbacks(*arguments, **settings)


def test_a_model_that_names_no_type_is_called():
    class Nameless(RecordingModel):
        _llm_type = "mine"  # pydantic takes this for a private attribute, and it reads as None.

    assert with_callbacks(Nameless(), ConsolidationCallback()).invoke("Hello").content == REPLY
