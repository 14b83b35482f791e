"""The API reference is up to date, and every public callable has an example that runs and prints what it shows."""

import importlib
import inspect
from pathlib import Path

import pytest

from tests.manual.blocks import blocks_in, comparable, run
from tests.manual.versions import is_newest, skipping_what_is_not_installed

PINNED = (Path(__file__).parents[1] / "public_api.txt").read_text(encoding="utf-8").splitlines()
CALLABLES = [line.partition("(")[0] for line in PINNED if "(" in line]


def resolve(name):
    package = next(each for each in ("unlost.evaluation", "unlost.replay", name.split(".")[0]) if name.startswith(each))
    thing = importlib.import_module(package)
    for attribute in name[len(package) + 1 :].split("."):
        thing = getattr(thing, attribute)
    return thing


@pytest.mark.parametrize("name", CALLABLES)
def test_a_public_callable_has_an_example_that_runs(name, namespace, script):
    with skipping_what_is_not_installed(namespace):
        docstring = inspect.cleandoc(resolve(name).__doc__ or "")
        blocks = [block for block in blocks_in(docstring + "\n", name) if block.runs]
        assert blocks, "The docstring has no Python block that runs."
        for block in blocks:
            printed = run(block, namespace, script)
            if block.output is not None and is_newest():
                assert comparable(printed) == comparable(block.output), f"It prints:\n{printed}"


def test_the_reference_is_what_the_docstrings_give():
    if not is_newest():
        pytest.skip("the reference is written with the newest packages")
    from tests.manual import reference

    on_disk = {page.name: page.read_text(encoding="utf-8") for page in reference.FOLDER.iterdir()}
    assert on_disk == reference.pages(), "Run python -m tests.manual.reference."
