import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unlost.evaluation.readers import ends_only, reader, recency, u_shaped
from unlost import ConfigurationError, MessageError, PositionProfile
from unlost.evaluation import Runner, probe
from unlost.evaluation.position.key_values import key_value_tasks
from unlost.evaluation.position.matching import mentions
from unlost.evaluation.position.trials import ProbeSettings
from unlost.placement.ordering import place

TOWNS = ["Oslo", "Lima", "Accra", "Hanoi", "Quito", "Riga"]
OWN = [
    {"question": f"Where is depot {i}?", "answer": t, "passage": f"Depot {i} is in {t}."} for i, t in enumerate(TOWNS)
]


def prompts_of(data, **options):
    prompts = []
    probe(lambda messages: prompts.append(messages[0]["content"].split("\n\n")[1:]) or "", data, **options)
    return prompts


def test_a_known_bias_is_measured_exactly():
    result = probe(ends_only, items=12, passages=9)
    assert (result.profile.positions, result.profile.correct) == ((1, 3, 5, 7, 9), (12, 0, 0, 0, 12))
    assert "read best at 1, 9 and worst at 3, 5, 7" in str(result)
    rows = result.to_dict()["table"]
    assert [row["against_first"]["value"] for row in rows[1:]] == [-1, -1, -1, 0, 0]
    assert (rows[-1]["position"], rows[-1]["correct"]) == (None, 12)


def test_a_u_shaped_model_gets_its_worst_passage_in_the_middle():
    profile = probe(u_shaped, items=60, passages=5).profile
    assert profile.exceeds_noise
    order = place([1, 2, 3, 4, 5], profile)
    assert ({order[0], order[-1]}, order[2]) == ({1, 2}, 5)


def test_a_model_that_reads_the_end_gets_its_best_passage_last():
    assert place([1, 2, 3, 4, 5], probe(recency, items=60, passages=5).profile) == [5, 4, 3, 2, 1]


def test_a_model_with_no_bias_raises_few_false_alarms():
    results = [probe(reader(lambda _: 0.6, seed), items=20, passages=3, seed=seed) for seed in range(40)]
    quiet = [result for result in results if not result.profile.exceeds_noise]
    assert len(quiet) >= 36
    assert "within noise" in str(quiet[0])
    assert place([1, 2, 3, 4], quiet[0].profile) == [1, 3, 4, 2]


def test_a_ceiling_and_a_floor_are_pointed_out():
    assert "Nearly every answer was right" in str(probe(reader(lambda _: 1), items=4, passages=3))
    parrot = probe(lambda messages: messages[0]["content"], items=4, passages=3)
    assert "Nearly every answer was wrong" in str(parrot)


@given(st.integers(2, 9), st.integers(2, 12), st.integers(2, 14), st.integers())
def test_each_question_meets_each_position_once_among_the_same_passages(items, passages, positions, seed):
    settings = ProbeSettings(items=items, passages=passages, positions=positions, max_tokens=1, temperature=0, seed=0)
    places = settings.positions_to_try
    assert (places[0], places[-1], len(set(places))) == (1, passages, min(positions, passages))
    met = {}
    for task in key_value_tasks(items=items, passages=passages, per_task=len(places), seed=seed):
        for question, position, order in task.arrangements(places):
            assert (order[position - 1], len(set(order))) == (question.passage, passages)
            assert sorted(order) == sorted([*task.distractors, *(other.passage for other in task.questions)])
            met.setdefault(question, []).append(position)
    assert [sorted(seen) for seen in met.values()] == [places] * items


@pytest.mark.parametrize(
    ("reply", "answer", "right"),
    [
        ("It was WILHELM RONTGEN's.", "Wilhelm Röntgen", True),
        ("Beatles", "The Beatles", True),
        ("About 1,500 km", "1500", True),
        ("In 1953.", "5", False),
        ("3.5", "3", False),
        ("首都是北京。", "北京", True),
        ("서울입니다", "서울", True),
        ("Grade A.", "A", True),
        ("No idea", "*", False),
        ("", "Oslo", False),
    ],
)
def test_what_counts_as_the_answer(reply, answer, right):
    assert mentions(reply, [answer]) is right


def test_own_questions_borrow_distractors_that_lack_the_answer():
    twin = {"question": "Where is the port?", "answers": ["Oslo"], "passage": "The port is in Oslo."}
    prompts = [p for p in prompts_of([*OWN, twin], passages=6, positions=3) if p[-1].endswith("depot 0?")]
    assert [prompt.index(OWN[0]["passage"]) + 1 for prompt in prompts] == [1, 3, 6, 1]
    assert not any(twin["passage"] in prompt for prompt in prompts)
    assert len({tuple(text for text in prompt if text != OWN[0]["passage"]) for prompt in prompts[:3]}) == 1


def test_the_format_of_liu_et_al_keeps_its_own_distractors_in_order(tmp_path):
    def record(town):
        contexts = [{"title": "T", "text": f"{town[0]}{i}", "isgold": False, "hasanswer": i == 1} for i in range(4)]
        contexts.insert(2, {"title": "Gold", "text": town, "isgold": True, "hasanswer": True})
        return json.dumps({"question": f"{town[0]}?", "answers": [town], "ctxs": contexts})

    (tmp_path / "nq.jsonl").write_text("\n".join(map(record, TOWNS[:2])))
    assert ["T: O0", "Gold: Oslo", "T: O2", "Question: O?"] in prompts_of(tmp_path / "nq.jsonl", passages=3)


def test_a_larger_sample_begins_with_the_smaller():
    small = prompts_of(OWN, items=2, passages=4)
    assert prompts_of(OWN, items=5, passages=4)[: len(small)] == small != prompts_of(OWN, items=2, passages=4, seed=1)


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        ("text", "must be an object"),
        ({**OWN[0], "question": " "}, '"question" is missing'),
        ({**OWN[0], "answer": []}, '"answers" is missing'),
        ({**OWN[0], "answer": [""]}, '"answers" is missing'),
        ({**OWN[0], "passage": None}, '"passage" is missing'),
        ({**OWN[0], "ctxs": [{"text": "x"}]}, "isgold"),
        ({**OWN[0], "ctxs": [{"text": "x", "isgold": "no"}]}, "true or false"),
    ],
)
def test_a_bad_question_is_named_by_its_line(tmp_path, record, fault):
    (tmp_path / "own.jsonl").write_text(f"{json.dumps(OWN[1])}\n\n{json.dumps(record)}")
    with pytest.raises(MessageError, match=f"own.jsonl, line 3: .*{fault}"):
        probe(ends_only, tmp_path / "own.jsonl")


@pytest.mark.parametrize(
    ("options", "fault"),
    [({"data": OWN}, "needs 19 passages"), ({"positions": 1}, "positions"), ({"data": OWN[0]}, "list of questions")],
)
def test_bad_settings_are_refused_before_anything_is_asked(options, fault):
    with pytest.raises(ConfigurationError, match=fault):
        probe(pytest.fail, **options)


def test_an_interrupted_run_can_be_reported_on_and_resumed(tmp_path):
    asked = []

    def model(messages):
        asked.append(messages)
        if len(asked) == 30:
            raise KeyboardInterrupt
        return u_shaped(messages)

    def run(**options):
        return probe(Runner(model, name="m", cache=tmp_path / "cache", **options), items=12, passages=3)

    with pytest.raises(ConfigurationError, match="fewer than 2"):
        run(cached_only=True)
    with pytest.raises(KeyboardInterrupt):
        run()
    assert "6 more questions lack replies" in str(run(cached_only=True))
    assert run().to_dict() == probe(Runner(u_shaped, name="m"), items=12, passages=3).to_dict()
    assert len(asked) == 12 * 4 + 1


def test_save_writes_a_profile_a_table_and_a_plot(tmp_path):
    pytest.importorskip("matplotlib")
    result = probe(Runner(ends_only, name="$odd^{$ name"), items=6, passages=3)
    result.save(tmp_path / "out")
    assert PositionProfile.load(tmp_path / "out/profile.json") == result.profile
    assert len(json.loads((tmp_path / "out/probe.json").read_text())["answers"]) == 6 * 4
    assert result.table() in (tmp_path / "out/probe.md").read_text()
    assert (tmp_path / "out/probe.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(ConfigurationError, match="format"):
        result.plot(tmp_path / "plot.txt")
