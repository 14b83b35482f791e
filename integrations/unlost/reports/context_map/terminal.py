"""Describes one conversation for a terminal. Whatever came from the database is made printable first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from unlost.errors import ConfigurationError
from unlost.memory.summaries import log as summary_log
from unlost.memory.tape.phases import Phase
from unlost.memory.tape.state import Block
from unlost.memory.window.context import prompt_of
from unlost.memory.window.context_parts import shown_text
from unlost.memory.window.display import printable
from unlost.messages.message import name_of
from unlost.prompt.rendering import layout_of, render
from unlost.reports.context_map.dry_run import DryRun, counter_for
from unlost.reports.context_map.listing import to_the_minute
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.text.plurals import counted


def describe_conversation(log: PromptLog, phases: Sequence[Phase]) -> str:
    """Returns a heading with the conversation's totals, and then its blocks, summaries and anchors."""
    title = f"Conversation {printable(log.tape.name)}"
    if log.tape.owner:
        title += f" of {printable(log.tape.owner)}"
    paragraphs = [
        f"{title}: {', '.join(log.totals.in_words())}",
        _section("Blocks", _block_lines(*log.blocks())),
        _section("Summaries", _summary_lines(log)),
        _section("Anchors", _anchor_lines(phases[1:])),  # The first phase begins without an anchor.
    ]
    return "\n\n".join(paragraphs)


def describe_phase(text: str) -> str:
    """Indents a phase's transcript under its first line, which is its title."""
    title, *lines = text.split("\n")
    return _section(printable(title), lines)


def describe_dry_run(run: DryRun) -> str:
    assumptions = _section("The dry run stored nothing and called no model. It assumes:", run.assumptions)
    return f"Current prompt\n{run.context}\n\n{assumptions}"


def describe_prompt(log: PromptLog, number: int) -> str:
    """Returns the table of a recorded prompt's parts, and then its messages in full. The first prompt is number 1."""
    total = len(log.prompts)
    if not 1 <= number <= total:
        advice = f"Give a number from 1 to {total}." if total else "Leave out --prompt."
        raise ConfigurationError(f"The conversation has {counted(total, 'recorded prompt')}. {advice}")
    prompt = log.prompts[number - 1]
    counter, _ = counter_for(log)
    context = log.rebuild(prompt, counter)

    paragraphs = [f"Prompt {number} of {total}, answered {to_the_minute(log.answered_at(prompt))} UTC\n{context}"]
    for position, message in enumerate(render(layout_of(prompt_of(context)))):
        title = f"{position} {message.role}"
        if message.role == "user" and name_of(message):
            title += f" ({printable(name_of(message))})"
        paragraphs.append(_section(title, shown_text(message).split("\n")))
    if context.query is not None:
        paragraphs.append(_section("question", context.query.split("\n")))
    return "\n\n".join(paragraphs)


def _section(title: str, lines: Iterable[str]) -> str:
    body = [f"  {printable(line.expandtabs(4))}".rstrip() for line in lines]
    return "\n".join([title, *(body or ["  (none)"])])


def _indented(text: str) -> list[str]:
    return [f"  {line}" for line in text.split("\n")] if text else []


def _block_lines(blocks: Mapping[str, Block], shared: frozenset[str]) -> Iterator[str]:
    for label, block in blocks.items():
        rules = [f"up to {block.limit} tokens"]
        if label in shared:
            rules.append("shared")
        if block.read_only:
            rules.append("read-only")
        yield f"{label} ({', '.join(rules)})"
        yield from _indented(block.value)


def _summary_lines(log: PromptLog) -> Iterator[str]:
    for summary in _current_summaries(log):
        yield f"messages {summary.after + 1} to {summary.through}, {summary.days}"
        yield from _indented(summary.text)


def _current_summaries(log: PromptLog) -> summary_log.Log:
    """Returns the summaries of the current phase that have not been condensed into a later one."""
    summaries: summary_log.Log = ()
    phase_start = 0
    for entry in log.of_kind("anchor", "eviction", "summary"):
        if not log.is_current(entry.seq):
            continue
        if entry.kind == "anchor":
            summaries = ()
            phase_start = entry.value["after"]
            continue
        summary = summary_log.summary_in(entry, phase_start)
        if summary:
            summaries = summary_log.extended(summaries, [summary])
    return summaries


def _anchor_lines(phases: Iterable[Phase]) -> Iterator[str]:
    for phase in phases:
        anchor = "reset" if phase.is_reset else f"handoff to {phase.name}"
        began = f"{phase.at:%Y-%m-%d %H:%M} UTC"
        yield f"{anchor}, {began}; the prompt starts after {phase.first - 1} (--phase {phase.number})"
        yield from _indented(phase.state)
