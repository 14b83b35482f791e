import json
import sys
from pathlib import Path

import pytest

from tests.unlost.evaluation.server import serving
from tests.unlost.evaluation.simulation.talkers import stubborn, tasks
from unlost.cli.main import main


@pytest.fixture(autouse=True)
def a_folder_with_tasks_and_no_matplotlib(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    Path("tasks.json").write_text(json.dumps(tasks()))
    Path("mine.py").write_text("def score(reply, task):\n    return task['answer'][1] in reply\n")


def run(server, *options):
    common = ["--base-url", server.url, "--model", "m", "--data", "tasks.json", "--conditions", "FULL, restart"]
    return main(["simulate", *common, *options])


def test_a_run_survives_a_rate_limit_and_resumes_after_a_failure(capsys):
    script = [None, (429, {"Retry-After": "0"}, "Slow down"), *[None] * 9, (400, {}, "Broken")]
    with serving(stubborn, script) as server:
        assert run(server) == 1
        assert "48 requests to m" in capsys.readouterr().err
        assert run(server, "--workers", "3") == 0
    out, err = capsys.readouterr()
    assert len(server.requests) == 48 + 2
    assert "38 requests to m" in err
    assert 'pip install "unlost[evaluation]"' in err
    assert "Use restart" in out
    assert json.loads(Path("simulate-results/simulate.json").read_text())["recommendation"]["strategy"] == "restart"


def test_an_estimate_asks_and_writes_nothing(capsys):
    with serving(stubborn) as server:
        assert run(server, "--estimate", "--max-tokens", "10", "--runs", "2") == 0
    assert "up to 960 in replies" in capsys.readouterr().out
    assert server.requests == []
    assert sorted(path.name for path in Path().iterdir()) == ["mine.py", "tasks.json"]


def test_a_scorer_from_a_file():
    with serving(stubborn) as server:
        assert run(server, "--scorer", "mine.py:score", "--items", "1") == 0
    rows = json.loads(Path("simulate-results/simulate.json").read_text())["conversations"]
    assert {row["condition"]: row["score"] for row in rows} == {"full": 1, "sharded": 0, "restart": 1}


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        (("--scorer", "mine.py"), "Give a Python file and a function"),
        (("--scorer", "mine.py:grade"), "no function named 'grade'"),
        (("--scorer", "tasks.json:score"), "Give a Python file and a function"),
        (("--conditions", "restate"), "unknown condition"),
        (("--data", "missing.json"), "missing.json"),
        (("--out", "mine.py"), "mine.py"),
    ],
)
def test_bad_input_fails_before_anything_is_asked(capsys, options, fault):
    with serving(stubborn) as server:
        assert run(server, *options) == 1
    assert fault in capsys.readouterr().err
    assert server.requests == []
