"""One conversation, for a terminal. Whatever came from the database is made printable first."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from unlost.errors import ConfigurationError
from unlost.memory.summaries import log
from unlost.memory.tape.phases import Phase
from unlost.memory.tape.state import Block
from unlost.memory.window.context import prompt_of
from unlost.memory.window.context_parts import shown_text
from unlost.memory.window.display import printable
from unlost.prompt.rendering import layout_of, render
from unlost.reports.context_map.dry_run import DryRun, options_for
from unlost.reports.context_map.listing import minute
from unlost.reports.context_map.prompt_log import PromptLog
from unlost.storage import entries
from unlost.text.plurals import counted


def standing(past: PromptLog, phases: Sequence[Phase]) -> str:
    """What is stored: the blocks, the summaries and the anchors."""
    tape = past.tape
    messages = sum(past.is_current(entry.seq) for entry in past.of_kind(*entries.MESSAGES))
    user = f" of {printable(tape.owner)}" if tape.owner else ""
    evictions = sum(past.is_current(entry.seq) for entry in past.of_kind("eviction"))
    totals = (
        counted(messages, "message"),
        counted(len(past.prompts), "recorded prompt"),
        counted(evictions, "eviction"),
    )
    return "\n\n".join(
        [
            f"Conversation {printable(tape.name)}{user}: {', '.join(totals)}",
            _section("Blocks", _blocks(*past.blocks())),
            _section("Summaries", _summaries(past)),
            _section("Anchors", _anchors(phases[1:])),
        ]
    )


def phase(text: str) -> str:
    title, *lines = text.split("\n")
    return _section(printable(title), lines)


def current(run: DryRun) -> str:
    assumed = _section("The dry run stored nothing and called no model. It assumes:", run.assumptions)
    return f"Current prompt\n{run.context}\n\n{assumed}"


def recorded(past: PromptLog, number: int) -> str:
    """A past prompt: its map, and then its messages in full."""
    if not 1 <= number <= len(past.prompts):
        choice = f"Give a number from 1 to {len(past.prompts)}." if past.prompts else "Leave out --prompt."
        raise ConfigurationError(f"The conversation has {counted(len(past.prompts), 'recorded prompt')}. {choice}")
    prompt = past.prompts[number - 1]
    context = past.rebuild(prompt, options_for(past)[0].counter)
    messages = render(layout_of(prompt_of(context)))
    texts = [(f"{i} {message.role}", shown_text(message)) for i, message in enumerate(messages)]
    texts += [("question", context.query)] if context.query is not None else []
    heading = f"Prompt {number} of {len(past.prompts)}, answered {minute(past.answered_at(prompt))} UTC\n{context}"
    return "\n\n".join([heading, *(_section(title, text.split("\n")) for title, text in texts)])


def _section(title: str, lines: Iterable[str]) -> str:
    return "\n".join([title, *([f"  {printable(line.expandtabs(4))}".rstrip() for line in lines] or ["  (none)"])])


def _indented(text: str) -> list[str]:
    return [f"  {line}" for line in text.split("\n")] if text else []


def _blocks(blocks: Mapping[str, Block], shared: frozenset[str]) -> Iterator[str]:
    for label, block in blocks.items():
        rules = ", shared" * (label in shared) + ", read-only" * block.read_only
        yield f"{label} (up to {block.limit} tokens{rules})"
        yield from _indented(block.value)


def _summaries(past: PromptLog) -> Iterator[str]:
    """Those that no higher one condenses, since the last anchor."""
    shown: log.Log = ()
    after = 0
    for entry in past.of_kind("anchor", "eviction", "summary"):
        if past.is_current(entry.seq) and entry.kind == "anchor":
            shown, after = (), entry.value["after"]
        elif past.is_current(entry.seq):
            shown = log.extended(shown, filter(None, [log.summary_in(entry, after)]))
    for summary in shown:
        yield f"messages {summary.after + 1} to {summary.through}, {summary.days}"
        yield from _indented(summary.text)


def _anchors(listed: Iterable[Phase]) -> Iterator[str]:
    for one in listed:
        name = "reset" if one.is_reset else f"handoff to {one.name}"
        begun = f"{one.at:%Y-%m-%d %H:%M} UTC"
        yield f"{name}, {begun}; the prompt starts after {one.first - 1} (--phase {one.number})"
        yield from _indented(one.state)
