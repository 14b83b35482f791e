import gc
import json
import tracemalloc

import pytest

import unlost
from tests.processes import in_new_process
from tests.unlost.data.stock import assistant, user, write
from tests.unlost.evaluation.server import serving
from tests.unlost.reports.replay.chats import agent_run, log, quarters, run, talk
from unlost.cli.main import main
from unlost.evaluation import ModelError
from unlost.reports.replay import running
from unlost.reports.replay.playing import play


def test_the_figures_are_those_of_the_history(tmp_path):
    chat, counter = talk(20), unlost.TokenCounter(quarters)
    result = run(log(tmp_path, long=chat, short=chat[:3]), out=tmp_path / "out")
    sizes = [counter.prompt(chat[:end]) for end in range(1, len(chat), 2)]
    assert (result.conversations, result.turns, result.failed) == (2, 22, 0)
    assert result.overflowed == sum(size > 700 for size in sizes) > 0
    assert result.tokens["whole"] == sum(sizes) + sum(sizes[:2]) > result.tokens["trimmed"]
    saved = json.loads((tmp_path / "out" / "replay.json").read_text())
    details = saved.pop("details")
    assert saved == json.loads(json.dumps(result.to_dict()))
    turns = [turn for one in details for turn in one["changed"]]
    for flag in ("overflowed", "restated", "left_out"):
        assert sum(bool(turn[flag]) for turn in turns) == getattr(result, flag) > 0
    assert all(max(turn["tokens"]["unlost"], turn["tokens"]["trimmed"]) <= 700 for turn in turns)
    assert "harbour" not in json.dumps(details)


def test_it_sends_what_a_real_agent_sends(tmp_path):
    agents = pytest.importorskip("langchain.agents")
    pytest.importorskip("langchain.agents.middleware")
    from langchain_unlost import ConsolidationMiddleware, MemoryMiddleware
    from tests.langchain_unlost.fakes import RecordingModel, in_turn, thread

    chat, asked = talk(16), []
    run(log(tmp_path, t=chat), system="Be brief.", samples=99, model=lambda messages: asked.append(messages) or "ok")
    model = RecordingModel(script=in_turn(*(message["content"] for message in chat[1::2])))
    with unlost.Memory(budget=unlost.Budget(800, reply=100, tokenizer=quarters)) as memory:
        plugins = [MemoryMiddleware(memory), ConsolidationMiddleware()]
        agent = agents.create_agent(model, system_prompt="Be brief.", middleware=plugins)
        for message in chat[::2]:
            agent.invoke({"messages": [message]}, thread())
    real = [[message.content for message in prompt] for prompt in model.sent]
    replayed = [[message["content"] for message in prompt] for prompt in asked[1::2]]
    assert len(replayed) > 5 and all(prompt in real for prompt in replayed)


def test_a_turn_that_cannot_fit_is_counted_and_the_rest_go_on(tmp_path):
    chats = {"a": [{"role": "system", "content": "rule " * 900}, *talk(2)], "b": agent_run(2000)}
    result = run(log(tmp_path, **chats), out=tmp_path / "out")
    assert (result.turns, result.overflowed, result.failed, result.cut) == (4, 3, 2, 1)
    assert (result.compared, result.failed_with_trimming) == (1, 3)
    assert "Memory keeps 1 turn within" in result.reasons[0]
    assert result.verdict.endswith("it can send 1 turn that trimming cannot, and neither can send 2 turns.")
    assert len(set(result.tokens.values())) == 1, "each way is charged for the same turns"


def test_an_unlost_database_and_its_export_give_the_same_and_stay_as_they_are(database, opened, tmp_path):
    source, memory = log(tmp_path, a=talk(12), b=agent_run(900)), opened(database)
    memory.import_(source)
    memory.export(before := tmp_path / "before.jsonl")
    results = [run(one) for one in (source, database, before)]
    assert len({(one.turns, one.overflowed, one.cut, one.tokens["whole"]) for one in results}) == 1
    assert run(database, conversation="b").turns == 2
    memory.export(after := tmp_path / "after.jsonl")
    assert after.read_bytes() == before.read_bytes()


@pytest.mark.parametrize("framework", ["LangChain", "LlamaIndex"])
def test_the_recommended_code_runs(tmp_path, monkeypatch, framework):
    monkeypatch.chdir(tmp_path)
    result = run(log(tmp_path, a=talk(20)), reply=20, recall=0.1)
    code = result.code[framework]
    assert "Budget(800, reply=100)" in code and "recall=0.1" in code
    if framework == "LangChain":
        pytest.importorskip("langchain_core")
        from tests.langchain_unlost.fakes import RecordingModel, thread

        assert "from langchain." not in code, "the langchain extra installs only langchain-core"
        exec(code, names := {"model": RecordingModel()})
        names["chain"].invoke("Hi", thread("s"))
    else:
        llms = pytest.importorskip("llama_index.core.llms")
        exec(code, names := {"llm": llms.MockLLM(max_tokens=3), "session_id": "s"})
        names["engine"].chat("Hi")
    with names["memory"] as memory:
        assert len(memory.conversation("s").history()) == 2


def test_the_code_for_an_agent_runs_and_says_what_to_install(tmp_path, monkeypatch):
    pytest.importorskip("langchain.agents.middleware")
    from tests.langchain_unlost.fakes import RecordingModel, thread

    monkeypatch.chdir(tmp_path)
    code = run(log(tmp_path, a=[*agent_run(10), *talk(20)])).code["LangChain"]
    assert "pip install langchain" in code
    exec(code, names := {"model": RecordingModel(), "tools": []})
    with names["memory"] as memory:
        names["agent"].invoke({"messages": [user("Hi")]}, thread("s"))
        assert len(memory.conversation("s").history()) == 2


@pytest.mark.parametrize(
    ("flags", "setting"),
    [
        (["--no-notes"], "notes=False"),
        (["--keep-results", "1"], "keep_results=1"),
        (["--no-keep-tool-traffic"], "keep_tool_traffic=False"),
        (["--result-tokens", "60"], "result_tokens="),
        (["--recall", "0"], "recall=0"),
    ],
)
def test_each_of_memorys_flags_changes_what_is_sent(tmp_path, capsys, flags, setting):
    def sent(*flags):
        assert main(["replay", str(source), "--window", "1200", "--quiet", "--out", str(tmp_path), *flags]) == 0
        return json.loads((tmp_path / "replay.json").read_text())["tokens"]["unlost"]

    look, *steps, seen = agent_run(100)
    ramble = [user("Go on."), assistant("A long answer. " * 40)] * 8
    source = log(
        tmp_path,
        a=[
            user(f"Always answer in Spanish, {'and I do mean always, ' * 12}please."),
            assistant("Sí."),
            *ramble,
            *talk(20),
        ],
        b=[look, *steps * 6, seen, *talk(2)],
    )
    assert sent() != sent(*flags)
    assert setting in capsys.readouterr().out


def test_the_command_passes_on_what_it_is_told_of_the_app(tmp_path):
    source, tools = log(tmp_path, a=talk(3), b=talk(2)), [{"name": "look", "description": "It looks."}]
    command = ["replay", str(source), "--window", "900", "--reply", "50", "--tokenizer", "qwen", "--quiet"]
    command += ["--system", "Be brief.", "--tools", str(write(tmp_path / "tools.json", [tools])), "--limit", "1"]
    command += ["--strategy", "snowball", "--cache-minutes", "60", "--seed", "3", "--out", str(tmp_path)]
    command += ["--cache-read", "0.5", "--cache-write", "2", "--cache-min-tokens", "64", "--passage-tokens", "40"]
    assert main(command) == 0
    settings = {"reply": 50, "tokenizer": "qwen", "system": "Be brief.", "tools": tools, "limit": 1}
    settings |= {"cache_read": 0.5, "cache_write": 2, "cache_min_tokens": 64, "passage_tokens": 40}
    result = run(source, 900, **settings, strategy="snowball", cache_minutes=60)
    saved = json.loads((tmp_path / "replay.json").read_text())
    assert saved.pop("details") and saved == json.loads(json.dumps(result.to_dict()))
    assert (result.conversations, result.turns, result.restated, result.shortened_with_room) == (1, 3, 2, 0)
    assert result.settings["cache_minutes"] == 60 and "restates 2 turns" in result.reasons[-1]


def test_short_chats_are_told_that_they_need_nothing(tmp_path):
    result = run(log(tmp_path, a=[user("Hi"), assistant("Hello")]))
    assert str(result).startswith("unlost would make no difference")
    assert "do not need memory" in result.reasons[0] and "Consolidation" not in result.code["LangChain"]


def held_before_each_conversation(source, out):
    """In bytes, less the garbage: when that is collected depends on Python's version and on what else has run."""
    held = []

    def measured(recording, app):
        gc.collect()
        held.append(tracemalloc.get_traced_memory()[0])
        return play(recording, app)

    running.play = measured
    gc.freeze()
    tracemalloc.start()
    assert run(source, out=out).cut == len(held)
    return held


def test_a_conversation_that_has_been_played_is_not_kept(tmp_path):
    question = "word " * 10_000
    source = log(tmp_path, **{f"c{n}": [user(f"{n} {question}"), assistant("ok")] for n in range(25)})
    held = in_new_process(held_before_each_conversation, source, tmp_path / "out")
    assert len(held) == 25 and (held[24] - held[4]) / 20 < len(question) / 5


@pytest.mark.parametrize(
    ("settings", "fault"),
    [
        ({"window": 0}, "window"),
        ({"reply": 800}, "no room"),
        ({"recall": 2}, "recall"),
        ({"cache_read": 10}, "cache_read"),
        ({"cache_write": 0.25}, "cache_write"),
        ({"passage_tokens": -1}, "passage_tokens"),
        ({"strategy": "best"}, "unknown strategy"),
        ({"windw": 1}, "no setting 'windw'"),
        ({"out": "log.jsonl"}, "is a file"),
    ],
)
def test_bad_settings_are_named(tmp_path, monkeypatch, settings, fault):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(unlost.ConfigurationError, match=fault):
        run(log(tmp_path, a=talk(2)), **settings)


def test_bad_sources_are_named(tmp_path):
    with pytest.raises(unlost.MessageError, match="No such file"):
        run(tmp_path / "absent")
    with pytest.raises(unlost.MessageError, match="nothing to replay"):
        run(log(tmp_path, a=[assistant("Hello")]))
    with pytest.raises(unlost.ConfigurationError, match="would overwrite"):
        run(write(tmp_path / "replay.json", talk(2)), out=tmp_path)


def test_the_command_answers_a_sample_both_ways(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    with serving(lambda messages: f"{len(messages)} messages") as server:
        command = ["replay", str(log(tmp_path, a=talk(20))), "--window", "600", "--samples", "3"]
        command += ["--model", "m", "--base-url", server.url]
        assert main([*command, "--estimate"]) == 0 and "6 requests to m" in capsys.readouterr().out
        assert not server.requests
        assert main(command) == 0 and len(server.requests) == 6
    said = capsys.readouterr()
    assert "20 turns of 1 conversation" in said.out and "conversations: 100%" in said.err
    samples = json.loads((tmp_path / "replay-results" / "replay.json").read_text())["samples"]
    assert len(samples) == 3 and all("messages" in one["with"] and one["recorded"] for one in samples)


def test_a_failing_model_does_not_cost_the_report(tmp_path):
    with pytest.raises(ModelError, match="report is saved"):
        run(log(tmp_path, a=talk(20)), model=lambda messages: 1.5, out=tmp_path / "out")
    assert json.loads((tmp_path / "out" / "replay.json").read_text())["turns"] == 20


def test_one_runaway_reply_does_not_set_the_room_for_replies(tmp_path):
    chat = [*[user("Hi"), assistant("Hello")] * 120, user("Go on."), assistant("word " * 900)]
    assert "reply=100)" in run(log(tmp_path, a=chat), 8000, strategy=None).code["LangChain"]
