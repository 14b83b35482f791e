"""Measures unlost beside its peers on generated chat, and writes the page of results. Needs a system with fork.

python -m tests.benchmarks.speed [--only SECTION] [--out FILE] [--quick]

The page is saved after each section, so --only with the others resumes a run that was stopped.
"""

import argparse
import re
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from tests.benchmarks.chats import BUDGET, ENCODING, english
from tests.benchmarks.timing import apps, databases, machine, passages, turns, vectors, waiting, windows
from tests.benchmarks.timing.cells import Run
from unlost import TokenCounter

PAGE = Path(__file__).parents[2] / "docs" / "measurements" / "speed.md"
SECTIONS = {
    "turns": ("Cost of a turn", turns.section),
    "apps": ("Large windows and long tool loops", apps.section),
    "prompts": ("Prompts", windows.section),
    "vectors": ("Vector search", vectors.section),
    "passages": ("Post-processors", passages.section),
    "waiting": ("Waiting", waiting.section),
    "load": ("Under load", databases.section),
}


def introduction(run):
    command = "nox -s bench -- --quick" if run.quick else "nox -s bench"
    yield "# Speed"
    yield (
        "How much time and memory does unlost add to a turn, beside the memory classes of LangChain and LlamaIndex? "
        "Every model on this page is a stand-in that answers at once, so the figures are for the libraries alone. Each "
        "figure is one run in a process of its own, and another run on a shared machine may differ twofold."
    )
    yield (
        f"The chats are generated, with messages of 10 to 50 words. Unless a section says otherwise, the budget is "
        f"{BUDGET:,} tokens of `{ENCODING}`, and unlost has default settings and a SQLite file. The "
        "[other classes](../../tests/benchmarks/timing/contestants.py) get the same budget and tokenizer, and "
        "LangChain's are given cached token counts."
    )
    yield f"The command `{command}` writes this page. {machine.describe(run.folder)}"


def markdown(blocks):
    wrapped = (b if "\n" in b else textwrap.fill(b, 120, break_on_hyphens=False) for b in blocks)
    return "\n\n".join(wrapped) + "\n"


def with_sections(page, sections):
    """The page with these {title: text} in place of its own, in the usual order."""
    parts = {part.partition("\n")[0][3:]: part.rstrip() + "\n" for part in re.split(r"(?m)^(?=## )", page)} | sections
    titles = [title for title, _ in SECTIONS.values()]
    order = [*(title for title in parts if title not in titles), *(title for title in titles if title in parts)]
    return "\n".join(parts[title] for title in order)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", action="extend", choices=SECTIONS, help="replace just these sections")
    parser.add_argument("--out", type=Path, help="by default docs/measurements/speed.md")
    parser.add_argument(
        "--quick", action="store_true", help="tiny sizes, to try the code; prints, unless --out is given"
    )
    arguments = parser.parse_args()
    out = arguments.out or (None if arguments.quick else PAGE)
    if out and not out.parent.is_dir():
        parser.error(f"There is no folder {out.parent}. Create it, or give another --out.")

    TokenCounter(ENCODING).text(next(english(1))["content"])  # Loads the vocabulary once, for all cells.
    with tempfile.TemporaryDirectory(prefix="unlost-speed-") as folder:
        run = Run(Path(folder), arguments.quick)
        partial = arguments.only and out and out.exists()
        page = out.read_text(encoding="utf-8") if partial else markdown(introduction(run))
        for name in arguments.only or SECTIONS:
            (title, section), began = SECTIONS[name], time.monotonic()
            page = with_sections(page, {title: markdown([f"## {title}", *section(run)])})
            print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr, flush=True)
            if out:
                out.write_text(page, encoding="utf-8")
    if not out:
        print(page, end="")


if __name__ == "__main__":
    main()
