"""Measures unlost beside its peers on generated chat, and writes the page of results. Needs a system with fork.

python -m tests.benchmarks.speed [--only SECTION] [--out FILE] [--quick]
"""

import argparse
import re
import sys
import tempfile
import textwrap
import time
from pathlib import Path

from tests.benchmarks.chats import BUDGET, ENCODING, FRAMING, english
from tests.benchmarks.timing import databases, machine, passages, turns, waiting, windows
from tests.benchmarks.timing.cells import Run
from tests.benchmarks.timing.contestants import CONTESTANTS, SUMMARY_ROOM
from tests.benchmarks.timing.reporting import NOISE
from unlost import TokenCounter

PAGE = Path(__file__).parents[2] / "docs" / "measurements" / "speed.md"
SECTIONS = {
    "turns": ("Cost of a turn", turns.section),
    "reuse": ("Prefix reuse and summarizer calls", windows.reuse_section),
    "scenarios": ("Hard conversations", windows.scenario_section),
    "conversations": ("Many conversations", databases.conversations_section),
    "passages": ("Post-processors", passages.section),
    "odd-text": ("Odd text", databases.odd_text_section),
    "background": ("Background summaries", waiting.background_section),
    "stalls": ("Event-loop stalls", waiting.stall_section),
    "workers": ("Many workers", databases.workers_section),
}
SETUPS = {
    "unlost, file, recall off": "`TieredMemory`'s async calls, with `recall=0`",
    "unlost, file, recall on": "the same with the default `recall=0.25`, searching by words",
    "unlost, in memory, recall off": "no database path",
    "unlost, in memory, recall on": "no database path",
    "LlamaIndex Memory": "async calls, SQLite, no memory blocks; the queue has the whole budget and flushes half",
    "ChatSummaryMemoryBuffer": f"its limit is {SUMMARY_ROOM} under the budget, since the summary comes on top",
    "SummarizationMiddleware": "its `before_model` hook, with no graph around it; triggers at the budget, keeps half",
    "trim_messages": "keeps the last messages, starting on the user's and ending on the user's or a tool's",
    "langmem": f"`summarize_messages` with a running summary, triggered {SUMMARY_ROOM} under the budget",
}


def introduction(run):
    yield "# Speed"
    yield "unlost beside the frameworks' own classes. This command, with the `bench` extra, writes the whole page:"
    yield f"```sh\npython -m tests.benchmarks.speed{' --quick' * run.quick}\n```"
    yield machine.describe(run.folder)
    yield "## Method"
    yield (
        "The chat is generated from fixed seeds: messages of 10 to 50 words, drawn with Zipf's frequencies from about "
        f"8,000. The budget is {BUDGET:,} tokens of `{ENCODING}`, with {FRAMING} a message for framing. Every peer is "
        "given that tokenizer. The LangChain peers also get each message's count cached, so they are exact without "
        "paying for it on each turn. The summarizer is a stand-in that returns 130 words at once, so no figure has "
        "a model's time. Each cell is one run in a process of its own, and says so if it ran out of time or raised. "
        "Timed cells run one after another, so small differences between them mean little. A comparison ends with "
        f"the cells that a peer wins, leaving out leads of under {NOISE:.0%} in cost."
    )
    yield "\n".join(
        ["| Contestant | Set-up | What it stores |", "| --- | --- | --- |"]
        + [f"| {name} | {SETUPS[name]} | {kind.stores} |" for name, kind in CONTESTANTS.items()]
    )
    yield "Only unlost and LlamaIndex Memory on a file do the same job. The others write nothing to disk."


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
