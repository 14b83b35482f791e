"""Programs keep working: every public name, signature and flag is pinned in public_api.txt.

To change the API, run this file as a module and review the difference. A change that breaks a program which follows the
user docs needs a gain for users, and an upgrade step in CHANGELOG.md.
"""

import argparse
import dataclasses
import importlib
import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest
from pydantic import BaseModel

from unlost.cli.main import build_parser

PINNED = Path(__file__).with_name("public_api.txt")
PACKAGES = {
    "unlost": [],
    "unlost.evaluation": [],
    "unlost.replay": [],
    "langchain_unlost": ["langchain.agents.middleware", "langchain_classic"],
    "llama_index_unlost": ["llama_index.core"],
}


def ours(thing):
    return thing.__module__.partition(".")[0] in PACKAGES


def signature(function):
    parameters = [p.replace(annotation=p.empty) for p in inspect.signature(function).parameters.values()]
    spelled = str(inspect.Signature([p for p in parameters if p.name not in ("self", "cls")]))
    return re.sub(r"<[^>]*>", "...", spelled)


def members(cls):
    """What we define. A framework's own members, and our overrides of them, follow that framework's versions."""
    foreign = {name for base in cls.__mro__ if not ours(base) for name in vars(base)}
    for base in filter(ours, cls.__mro__):
        if dataclasses.is_dataclass(base) or issubclass(base, BaseModel | tuple):
            yield from ((name, None) for name in inspect.get_annotations(base) if name not in foreign)
        yield from ((name, value) for name, value in vars(base).items() if name not in foreign)


def surface(package):
    module = importlib.import_module(package)
    for name in module.__all__:
        thing = getattr(module, name)
        if not inspect.isclass(thing):
            yield f"{package}.{name}{signature(thing)}"
            continue
        built = inspect.isfunction(thing.__init__) and ours(thing.__init__) and name not in RETURNED
        yield f"{package}.{name}{signature(thing.__init__) if built else ''}"
        for member, value in members(thing):
            if not member.startswith("_"):
                called = inspect.isfunction(value) or isinstance(value, classmethod | staticmethod)
                yield f"{package}.{name}.{member}{signature(getattr(thing, member)) if called else ''}"


# unlost returns or raises these. Their constructors are not public.
RETURNED = {"Archive", "ArchiveHit", "Blocks", "BudgetError", "Context", "ContextPart", "Conversation", "DataReport"}
RETURNED |= {"Hit", "Page", "Placement", "ProbeResult", "SimulationResult", "Tool"}
RETURNED |= {"ConversationInfo", "Note", "Notes", "ReplayResult", "StoredMessage"}


def flags():
    [commands] = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    for command, parser in commands.choices.items():
        for action in parser._actions:
            if action.dest != "help":
                yield f"command {command} {' '.join(action.option_strings) or action.dest.upper()}"


def pinned(belongs):
    return {line for line in PINNED.read_text(encoding="utf-8").splitlines() if belongs(line)}


def package_of(line):
    return max((package for package in PACKAGES if line.startswith(f"{package}.")), key=len, default=None)


@pytest.mark.parametrize("package", PACKAGES)
def test_the_public_names_and_signatures_are_as_pinned(package):
    for needed in PACKAGES[package]:
        pytest.importorskip(needed)
    assert set(surface(package)) == pinned(lambda line: package_of(line) == package)


def test_the_commands_and_flags_are_as_pinned():
    assert set(flags()) == pinned(lambda line: line.startswith("command "))


def test_importing_the_core_loads_no_framework():
    script = "import sys, unlost, unlost.evaluation; print(*{name.partition('.')[0] for name in sys.modules})"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert "unlost" in loaded
    assert not [name for name in loaded if name.startswith(("langchain", "langgraph", "llama_index", "qdrant"))]


if __name__ == "__main__":
    lines = sorted({*flags(), *(line for package in PACKAGES for line in surface(package))})
    PINNED.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
