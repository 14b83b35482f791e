"""How often the answer survives the cut of a text ten times the window, and what the cut costs.

python -m tests.benchmarks.long_document DATA_FOLDER [--tuning] [--questions 200] [--scan]

The folder holds nq-open-oracle.jsonl.gz and cmrc2018.json. The first 100 questions of each, after a fixed shuffle,
were used for tuning. "Ends only" is `cut_middle` to the size that the text has in the prompt.
"""

import argparse
import gzip
import json
import logging
import random
import time
import tracemalloc
from pathlib import Path
from typing import NamedTuple

import unlost
from tests.contract.scanning import AGENTS, Reader, Summarizer, findings_in, survey
from unlost.evaluation.output import table
from unlost.evaluation.statistics import share_interval

WINDOW = 4000
TUNING = 100
COUNTER = unlost.TokenCounter()


class Case(NamedTuple):
    question: str
    passage: str
    evidence: str
    """The answer with 20 characters on each side, so that the same words elsewhere do not count."""


def cases_of(rows):
    cases = []
    for question, passage, answers in rows:
        found = [answer for answer in map(str, answers) if answer and answer in passage]
        if found:
            answer = found[0]
            start = passage.index(answer)
            cases.append(Case(question, passage, passage[max(0, start - 20) : start + len(answer) + 20]))
    random.Random(0).shuffle(cases)
    return cases


def natural_questions(folder):
    with gzip.open(folder / "nq-open-oracle.jsonl.gz", "rt", encoding="utf-8") as lines:
        items = [json.loads(line) for line in lines]
    return cases_of((item["question"], item["ctxs"][0]["text"], item["answers"]) for item in items)


def cmrc(folder):
    items = json.loads((folder / "cmrc2018.json").read_text(encoding="utf-8"))
    return cases_of((qa["query_text"], item["context_text"], qa["answers"]) for item in items for qa in item["qas"])


def document(case, others, tokens, chance):
    """The case's passage at a random place among others."""
    passages = []
    for passage in chance.sample(others, len(others)):
        if tokens > 0 and passage != case.passage:
            passages.append(passage)
            tokens -= COUNTER.text(passage)
    passages.insert(chance.randint(0, len(passages)), case.passage)
    return "\n\n".join(passages)


def as_result(question, text):
    call = {"id": "1", "type": "function", "function": {"name": "fetch", "arguments": "{}"}}
    calling = {"role": "assistant", "content": None, "tool_calls": [call]}
    return [{"role": "user", "content": question}, calling, {"role": "tool", "tool_call_id": "1", "content": text}]


FORMS = {
    "question, paste": lambda question, text: [{"role": "user", "content": f"{question}\n\n{text}"}],
    "paste, question": lambda question, text: [{"role": "user", "content": f"{text}\n\n{question}"}],
    "tool result": as_result,
}


def shown(messages):
    """What the prompt has of the last message."""
    with unlost.Memory(max_tokens=WINDOW) as memory:
        chat = memory.conversation("c")
        chat.add(*messages)
        return chat.context().messages[-1]["content"]


def kept_rows(name, cases, asked):
    others, chance = sorted({case.passage for case in cases}), random.Random(1)
    texts = [document(case, others, 10 * WINDOW, chance) for case in asked]
    for form, messages_of in FORMS.items():
        plain, kept = [], []
        for case, text in zip(asked, texts, strict=True):
            messages = messages_of(case.question, text)
            cut = shown(messages)
            kept.append(case.evidence in cut)
            plain.append(case.evidence in unlost.cut_middle(messages[-1]["content"], COUNTER.text(cut)))
        yield [name, form, share_interval(plain).show(), share_interval(kept).show()]


def cost_rows(name, cases):
    """Of storing the paste and building its prompt. The time is the least of three runs, each on a new text."""
    question, others = cases[0].question, sorted({case.passage for case in cases})
    for tokens in (10 * WINDOW, 20 * WINDOW, 40 * WINDOW):
        text = document(cases[0], others * 2, tokens, random.Random(1))
        messages = FORMS["question, paste"](question, text)
        seconds = []
        for run in range(3):
            began = time.process_time()
            shown(FORMS["paste, question"](question, text + " " * run))
            seconds.append(time.process_time() - began)
        tracemalloc.start()
        shown(messages)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield [name, f"{COUNTER.text(text):,}", f"{1000 * min(seconds):.0f}", f"{peak / 1e6:.1f}"]


def scanned(agent, pages, *, takes_notes=False, summarizes=True):
    """The findings in the answer, the CPU seconds, and the peak of memory if that is being traced."""
    with unlost.Memory(max_tokens=WINDOW, summarizer=Summarizer() if summarizes else None) as memory:
        chat = memory.conversation("c")
        findings = survey(chat, pages, {1, 2, 3, 4, 5, 17, 30, 41})
        tracemalloc.reset_peak()
        began = time.process_time()
        answer = agent(memory, chat, Reader(pages, takes_notes=takes_notes))
        seconds = time.process_time() - began
        return f"{len(findings_in(answer))} of {len(findings)}", seconds, tracemalloc.get_traced_memory()[1]


def scan_rows():
    for agent in AGENTS:
        for summarizes in (True, False):
            found = [scanned(agent, 52, takes_notes=notes, summarizes=summarizes)[0] for notes in (False, True)]
            yield [agent.__name__, "yes" if summarizes else "no", *found]


def scan_cost_rows():
    for agent in AGENTS:
        for pages in (52, 104, 208):
            found, seconds, _ = scanned(agent, pages)
            tracemalloc.start()
            peak = scanned(agent, pages)[2]
            tracemalloc.stop()
            yield [agent.__name__, pages, found, f"{seconds:.1f}", f"{peak / 1e6:.1f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tuning", action="store_true", help="ask the questions that were used for tuning")
    parser.add_argument("--questions", type=int, default=200)
    parser.add_argument("--scan", action="store_true", help="have scripted agents read every page instead")
    options = parser.parse_args()
    if options.scan:
        print(table(["Agent", "Summarizer", "Silent model", "Model that takes notes"], list(scan_rows())))
        print(table(["Agent", "Pages", "Findings", "CPU s", "Peak MB"], list(scan_cost_rows())))
        return
    logging.getLogger("unlost").setLevel(logging.ERROR)
    kept, costs = [], []
    for name, cases in {"Natural Questions": natural_questions(options.folder), "CMRC": cmrc(options.folder)}.items():
        asked = cases[:TUNING] if options.tuning else cases[TUNING:]
        kept += kept_rows(name, cases, asked[: options.questions])
        costs += cost_rows(name, cases)
    print(table(["Data", "Form", "Ends only", "unlost"], kept))
    print(table(["Data", "Tokens", "CPU ms", "Peak MB"], costs))


if __name__ == "__main__":
    main()
