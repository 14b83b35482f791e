import os
import subprocess
import sys

import pytest

from unlost import StorageError
from unlost.cli import probe
from unlost.cli.main import main


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out.startswith("unlost 0.")


def test_no_command_shows_the_usage(capsys):
    with pytest.raises(SystemExit, match="2"):
        main([])
    assert "usage: unlost" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("error", "status", "line"),
    [
        (StorageError("It broke.\nMend it."), 1, "unlost: It broke. Mend it."),
        (FileNotFoundError(2, "No such file", "a.json"), 1, "unlost: a.json: No such file."),
        (KeyboardInterrupt(), 130, "run the same command again to resume."),
    ],
)
def test_an_expected_failure_is_one_line(monkeypatch, capsys, error, status, line):
    def fail(arguments):
        raise error

    monkeypatch.setattr(probe, "run", fail)
    assert main(["probe", "--model", "m"]) == status
    (shown,) = capsys.readouterr().err.strip().splitlines()
    assert shown.endswith(line)


def test_a_closed_pipe_is_quiet_and_nothing_heavy_is_loaded():
    script = """
import runpy, sys
from unlost.cli import probe
probe.run = lambda _: print(1, sys.stderr.write(str({"matplotlib", "langchain_core", "llama_index"} & {*sys.modules})))
runpy.run_module("unlost", run_name="__main__")
"""
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([sys.executable, "-c", script, "probe", "--model=m"], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (done.returncode, done.stderr) == (141, b"set()")
