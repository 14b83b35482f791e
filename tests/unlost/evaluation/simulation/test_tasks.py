import json
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unlost.evaluation.simulation.talkers import perfect, recorded
from unlost import MessageError
from unlost.evaluation import simulate
from unlost.evaluation.simulation.generated_tasks import generate_tasks
from unlost.evaluation.simulation.scoring import scorer_for
from unlost.evaluation.simulation.tasks import load_tasks

PAPER = {
    "task_id": "sharded-example/0",
    "task": "math",
    "question": "Ana has 3 bags of 4 figs. How many figs is that?",
    "answer": "3 * 4 = <<3*4=12>>12\n#### 12",
    "shards": [
        {"shard_id": 10, "shard_text": "each holds 4"},
        {"shard_id": 1, "shard": "How many figs has Ana?"},
        {"shard_id": 2, "shard": "she has 3 bags"},
    ],
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_papers_format_is_played_in_the_order_of_its_shard_ids(tmp_path, encoding):
    path = tmp_path / "tasks.json"
    path.write_text(json.dumps([PAPER, PAPER | {"task": "code"}], indent=1), encoding=encoding)
    model = recorded(lambda messages: "It is 12." if "4" in messages[-1]["content"] else "It is 3.")
    result = simulate(model, path, conditions=["full"])
    assert [prompt[-1]["content"] for prompt in model.prompts] == [
        "How many figs has Ana?",
        "she has 3 bags",
        "each holds 4",
        PAPER["question"],
    ]
    assert result.performance == {"full": 1, "sharded": 1}
    assert "no built-in scorer (1 code)" in str(result)


@pytest.mark.parametrize(
    ("record", "fault"),
    [
        ("text", "a task is an object, not a str"),
        ({"turns": ["a"]}, '"shards" must list'),
        ({"shards": "a"}, '"shards" must list'),
        ({"shards": ["a", " "]}, "a shard has no text"),
        ({"shards": [{"shard": "a", "reply": "b"}]}, 'the last shard has a "reply"'),
        ({"shards": [{"shard": "a", "tool": "book", "reply": "b"}, "c"]}, 'a shard.s "tool" needs a name'),
        ({"shards": ["a"], "system": 3}, '"system" is 3'),
        ({"shards": ["a"]}, '"answer" is None'),
    ],
)
def test_a_bad_task_is_named_by_line_before_anything_is_asked(tmp_path, record, fault):
    path, model = tmp_path / "tasks.jsonl", recorded(perfect)
    path.write_text(f"{json.dumps(PAPER)}\n\n{json.dumps(record)}\n")
    with pytest.raises(MessageError, match=rf"tasks.jsonl, line 3 \(task 2\): {fault}"):
        simulate(model, path, items=1)
    assert model.prompts == []


@pytest.mark.parametrize(("data", "fault"), [([], "no tasks"), ([PAPER | {"task": "code"}], "scorer of your own")])
def test_nothing_to_play_is_an_error(data, fault):
    with pytest.raises(MessageError, match=fault):
        simulate(perfect, data)


def test_generated_tasks_are_balanced_repeatable_and_extendable():
    records = generate_tasks(32, 1)
    kinds = ["plain", "correction", "reference", "topic-change", "new-question", "edit", "dispute", "action"]
    assert Counter(record["kind"] for record in records) == dict.fromkeys(kinds, 4)
    assert records == generate_tasks(40, 1)[:32]
    assert [record["shards"] for record in records] != [record["shards"] for record in generate_tasks(32, 2)]


@given(st.integers())
def test_every_generated_task_can_be_solved_and_its_stale_values_cost(seed):
    for task in load_tasks(generate_tasks(16, seed)):
        answer, stale = task.record["answer"], task.record.get("stale", {})
        values = list(answer.values()) if isinstance(answer, dict) else answer
        said = " ".join([task.system, *(shard.text for shard in task.shards)])
        offered = " ".join(f"{shard.reply} {shard.tool}" for shard in task.shards)
        assert all(value in task.system + task.question for value in values)
        only_offered = sum(value not in said and value in offered for value in values)
        assert only_offered == {"reference": 1, "edit": 2, "action": 1}.get(task.kind, 0)
        assert all(value in said + offered for value in values)
        assert bool(stale) == (task.kind not in ("plain", "action"))

        right = outdated = json.dumps(answer)
        for value, (old, *_) in stale.items():
            outdated = outdated.replace(value, old)
        score = scorer_for(task)
        assert score(right) == 1
        assert score(outdated) == score(f"{right} {outdated}") == 1 - len(stale) / len(values)
