import sys

import pytest

from tests.unlost.evaluation.readers import ends_only
from tests.unlost.evaluation.server import serving
from unlost import PositionProfile
from unlost.cli.main import main


@pytest.fixture(autouse=True)
def empty_folder_and_no_matplotlib(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setitem(sys.modules, "matplotlib", None)


def run(server, *options):
    return main(["probe", "--base-url", server.url, "--model", "m", "--items", "6", "--passages", "3", *options])


def test_a_run_survives_a_rate_limit_and_resumes_after_a_failure(capsys):
    script = [None, (429, {"Retry-After": "0"}, "Slow down"), *[None] * 9, (400, {}, "Broken")]
    with serving(ends_only, script) as server:
        assert run(server) == 1
        assert "24 requests to m" in capsys.readouterr().err
        assert run(server, "--workers", "3") == 0
    out, err = capsys.readouterr()
    assert len(server.requests) == 24 + 2
    assert "14 requests to m" in err
    assert "10 replies are in the cache" in err
    assert 'pip install "unlost[evaluation]"' in err
    assert "read best at 1, 3 and worst at 2" in out
    assert PositionProfile.load("probe-results/profile.json").correct == (6, 0, 6)


def test_an_estimate_asks_and_writes_nothing(capsys, tmp_path):
    with serving(ends_only) as server:
        assert run(server, "--estimate", "--max-tokens", "10") == 0
    assert capsys.readouterr().out.endswith("up to 240 in replies.\n")
    assert server.requests == list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("options", [("--out", "file"), ("--cache", "file/cache"), ("--data", "missing.jsonl")])
def test_a_bad_path_fails_before_anything_is_asked(capsys, tmp_path, options):
    (tmp_path / "file").touch()
    with serving(ends_only) as server:
        assert run(server, "--quiet", *options) == 1
    assert capsys.readouterr().err.startswith(("unlost: file", "unlost: missing.jsonl"))
    assert server.requests == []


def test_the_layouts_are_compared_with_a_history_between_the_ends(capsys, tmp_path):
    def reads_the_last_message(messages):
        key = messages[-1]["content"].split()[-1].rstrip("?")
        return (
            "".join(line.split()[-1] for line in messages[-1]["content"].splitlines() if f"] {key} =" in line) or "No."
        )

    with serving(reads_the_last_message) as server:
        assert run(server, "--history", "4", "--passages", "5") == 0
    assert {len(request["messages"]) for request in server.requests} == {10}
    assert "At rank 1, tail is better. At rank 3, tail is better." in capsys.readouterr().out
    assert (tmp_path / "probe-results" / "layouts.json").exists()
