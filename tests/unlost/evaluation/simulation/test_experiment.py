"""The harness finds the bias that a fake model is known to have, and none where there is none."""

import asyncio
import itertools
import json

import pytest

from tests.unlost.evaluation.server import serving
from tests.unlost.evaluation.simulation.talkers import forgetful, parrot, perfect, recorded, stubborn, tasks
from unlost import ConfigurationError, Wording, consolidate
from unlost.evaluation import Endpoint, ModelError, Runner, simulate, statistics

EVERY = ("full", "concat", "sharded", "auto", "recap", "snowball", "restart", "rewrite")


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(statistics, "_RESAMPLES", 100)


def last_prompt(result, condition):
    return next(row["prompt"] for row in result.to_dict()["conversations"] if row["condition"] == condition)


def test_a_model_that_reads_only_the_last_turn_gains_from_every_strategy():
    result = simulate(forgetful, tasks())
    assert result.performance == dict.fromkeys(EVERY, 1) | {"sharded": 0.25}
    figures = result.to_dict()["conditions"]
    assert figures["recap"]["gain_over_sharded"] == {"value": 0.75, "low": 0.75, "high": 0.75}
    assert figures["sharded"]["share_of_full"]["value"] == 0.25
    assert (figures["sharded"]["solved"], figures["recap"]["solved"]) == (0, 1)
    assert result.strategy == "restart"  # The cheapest of four that tie.


def test_a_model_that_clings_to_its_answer_gains_only_from_starting_afresh():
    result = simulate(stubborn, tasks())
    assert result.performance == dict.fromkeys(EVERY, 1) | dict.fromkeys(["sharded", "auto", "recap", "snowball"], 0.25)
    assert "Use restart: it scores +75.0" in str(result)


def test_an_unbiased_model_gets_no_recommendation():
    result = simulate(perfect, tasks())
    assert set(result.performance.values()) == {1}
    assert result.strategy is None
    assert "by more than noise" in str(result)


def test_a_gain_on_one_task_is_noise_and_a_few_tasks_are_too_few():
    def slips_once(messages):
        return (forgetful if "x0a" in messages[0]["content"] else perfect)(messages)

    assert simulate(slips_once, tasks(), conditions=["recap"]).strategy is None
    assert "Too few items" in str(simulate(forgetful, tasks(3)))


def test_a_strategy_that_harms_one_kind_of_task_is_passed_over():
    def model(messages):
        if "x0a" in json.dumps(messages):
            return "Pardon?" if len(messages) == 1 else perfect(messages)
        return perfect(messages) if len(messages) == 1 else forgetful(messages).replace("b ", " ")

    data = tasks(12)
    data[0]["kind"] = "odd"
    result = simulate(model, data, conditions=["recap", "restart"])
    assert result.performance["restart"] > result.performance["recap"]
    assert result.strategy == "recap"
    assert "restart scores higher overall, but below SHARDED on odd tasks" in str(result)
    assert result.to_dict()["by_kind"]["odd"]["conditions"]["restart"]["gain_over_sharded"]["value"] == -1


def test_echoing_the_prompt_is_no_success():
    result = simulate(parrot, items=20)
    assert set(result.performance.values()) == {0}
    assert result.to_dict()["conditions"]["recap"]["share_of_full"] is None


def test_aptitude_and_unreliability_come_from_repeated_runs():
    moods = itertools.cycle([perfect, forgetful])

    def moody(messages):
        return (next(moods) if len(messages) == 7 else perfect)(messages)

    result = simulate(moody, tasks(2), runs=10, conditions=["full"])
    sharded, full = (result.to_dict()["conditions"][name] for name in ("sharded", "full"))
    assert [sharded[name]["value"] for name in ("performance", "aptitude", "unreliability")] == [0.625, 1, 0.75]
    assert full["unreliability"]["value"] == 0
    assert "Unreliability" in result.table()


def test_one_run_claims_no_reliability():
    result = simulate(perfect, tasks(1))
    assert result.to_dict()["conditions"]["sharded"]["unreliability"] is None
    assert "Unreliability" not in result.table()
    assert "one run gives neither" in str(result)


@pytest.mark.parametrize("strategy", ["auto", "recap", "snowball", "restart"])
@pytest.mark.parametrize("wording", [None, Wording(item="* {text}")])
def test_every_turn_sends_what_an_app_with_the_plugin_sends(strategy, wording):
    (task,) = tasks(1, system="Be brief.")
    model, history, expected = recorded(forgetful), [{"role": "system", "content": "Be brief."}], []
    for shard in task["shards"]:
        history.append({"role": "user", "content": shard})
        expected.append(consolidate(history, strategy, wording=wording))
        history.append({"role": "assistant", "content": forgetful(expected[-1])})
    simulate(model, [task], conditions=[strategy], every_turn=True, wording=wording)
    assert model.prompts[4:] == expected[1:]


def test_strategies_share_the_earlier_turns_of_sharded_but_each_pays_for_them(capsys):
    with serving(forgetful) as server:
        result = simulate(Endpoint("m", base_url=server.url), tasks(1), max_tokens=30)
    assert len(server.requests) == 4 + 1 + 1 + 3 + 1 + 1 + 1 + 2
    assert "14 requests to m" in capsys.readouterr().err
    assert [request["max_tokens"] for request in server.requests[-3:]] == [30, 60, 30]
    assert last_prompt(result, "recap")[:-1] == last_prompt(result, "sharded")[:-1]
    figures = result.to_dict()["conditions"]
    # The server counts words: four in a shard, and two in a reply.
    assert (figures["sharded"]["last_turn_tokens"], figures["sharded"]["total_tokens"]) == (24, 6 + 12 + 18 + 24)
    assert figures["restart"]["total_tokens"] == figures["restart"]["last_turn_tokens"] + 6 + 12 + 18
    assert figures["rewrite"]["last_turn_tokens"] > len(server.requests[-2]["messages"][0]["content"].split())


def test_runs_are_sampled_with_seeds_of_their_own():
    with serving(perfect) as server:
        simulate(Endpoint("m", base_url=server.url), tasks(1), runs=2, conditions=[], seed=5)
    assert [(request["temperature"], request["seed"]) for request in server.requests] == [(1, 5)] * 4 + [(1, 6)] * 4


def test_a_scripted_reply_is_not_asked_for_and_reaches_restart_and_concat():
    task = {"shards": [{"shard": "Offer two.", "reply": "1. x1a\n2. x1b"}, "The second one."], "answer": "x1b"}
    model = recorded(perfect)
    result = simulate(model, [task], conditions=["concat", "restart"])
    assert len(model.prompts) == 3
    assert result.performance == {"concat": 1, "sharded": 1, "restart": 1}


@pytest.mark.parametrize("condition", ["sharded", "auto", "restart"])
def test_a_scripted_tool_call_reaches_the_model(condition):
    tool = {"name": "book", "arguments": {"city": "Oslo"}, "result": "x1a"}
    task = {"shards": [{"shard": "Book it.", "tool": tool, "reply": "Done."}, "Say the number."], "answer": "x1a"}
    result = simulate(perfect, [task], conditions=[condition])
    _, call, outcome, _, _ = last_prompt(result, condition)
    assert json.loads(call["tool_calls"][0]["function"]["arguments"]) == {"city": "Oslo"}
    assert outcome["tool_call_id"] == call["tool_calls"][0]["id"]
    assert result.performance[condition] == 1


def test_a_failed_rewriter_fails_the_run_rather_than_counting_as_restart():
    with serving(perfect, [*[None] * 4, (400, {}, "Broken")]) as server, pytest.raises(ModelError, match="400"):
        simulate(Endpoint("m", base_url=server.url), tasks(1), conditions=["rewrite"])


def test_a_partial_run_is_reported_on_whole_tasks_and_can_be_extended(tmp_path):
    model = recorded(forgetful)

    def run(items, cached_only=False):
        return simulate(Runner(model, name="m", cache=tmp_path / "c", cached_only=cached_only), tasks(), items=items)

    run(2)
    partial = run(5, cached_only=True).to_dict()
    assert (partial["items"], partial["notes"][0]) == (2, "3 unfinished tasks are left out.")
    run(3)
    assert len(model.prompts) == 3 * 14


def test_a_users_scorer_gets_the_reply_and_a_copy_of_the_task():
    async def scorer(reply, task):
        await asyncio.sleep(0)
        return task.pop("wanted") in reply

    data = [{"shards": ["x1a", "x1b"], "wanted": "x1a", "task": "code"}]
    assert simulate(forgetful, data, scorer=scorer, conditions=["recap"]).performance == {"sharded": 0, "recap": 1}
    assert data[0]["wanted"] == "x1a"


@pytest.mark.parametrize("score", [None, "1", 75, -0.1, float("nan")])
def test_a_score_out_of_range_is_refused(score):
    with pytest.raises(ConfigurationError, match=r"Task 1: the scorer returned .* from 0 to 1"):
        simulate(perfect, tasks(1), scorer=lambda reply, task: score)


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"conditions": ["recall"]}, "unknown condition 'recall'; use any of: full"),
        ({"runs": 0}, "runs is 0"),
        ({"scorer": "exact"}, "scorer is 'exact'"),
        ({"data": {"shards": ["a"]}}, "list of task dicts"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_asked(options, fault):
    model = recorded(perfect)
    with pytest.raises(ConfigurationError, match=fault):
        simulate(model, **options)
    assert model.prompts == []


def test_full_is_left_out_where_there_is_no_whole_question():
    result = simulate(perfect, tasks(2, question=None))
    assert "full" not in result.performance
    assert "FULL is left out, as 2 of the tasks" in str(result)


def test_save_writes_json_the_tables_and_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    result = simulate(forgetful, tasks(1, kind="$a^$") + tasks(1))
    result.save(tmp_path / "out")
    assert json.loads((tmp_path / "out/simulate.json").read_text()) == result.to_dict()
    assert (tmp_path / "out/simulate.md").read_text() == f"{result}\n"
    assert (tmp_path / "out/simulate.png").read_bytes().startswith(b"\x89PNG")


def test_a_langchain_model():
    chat_models = pytest.importorskip("langchain_core.language_models.chat_models")

    class Model(chat_models.SimpleChatModel):
        _llm_type = "fake"

        def _call(self, messages, *args, **kwargs):
            return forgetful([{"content": message.content} for message in messages])

    assert simulate(Model(), tasks(1), conditions=["rewrite"]).performance == {"sharded": 0.25, "rewrite": 1}


def test_a_llama_index_model():
    openai_like = pytest.importorskip("llama_index.llms.openai_like")
    with serving(stubborn) as server:
        llm = openai_like.OpenAILike(model="m", api_base=server.url, api_key="none", is_chat_model=True)
        assert simulate(llm, tasks(1), conditions=["rewrite"]).performance == {"sharded": 0.25, "rewrite": 1}
