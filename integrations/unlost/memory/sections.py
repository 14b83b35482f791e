"""The quoted sections that memory puts into a prompt."""

from collections.abc import Mapping, Sequence

from unlost.memory.options import Options
from unlost.memory.summaries.log import Log, StoredSummary
from unlost.memory.tape.state import Anchor, Block
from unlost.memory.wording import MemoryWording, filled
from unlost.messages.message import FORGOTTEN, Message
from unlost.prompt.parts import Section
from unlost.prompt.quotes import Quote
from unlost.storage.entries import day
from unlost.text.units import GAP


def notice_section(wording: MemoryWording) -> Section:
    return Section("notice", "memory_notice", "", wording.pressure)


def instructions_section(system: Message | None) -> Section | None:
    """Quotes the system text, for a host that adds a system message of its own."""
    return Section("system", "standing_instructions", "", system.text, origin="instructions") if system else None


def blocks_section(blocks: Mapping[str, Block], wording: MemoryWording) -> Section | None:
    if not blocks:
        return None
    lines = []
    for label, block in blocks.items():
        lines.append(f"[{label}, read-only]" if block.read_only else f"[{label}]")
        lines.append(block.value)
    return Section("blocks", "working_context", wording.blocks, "\n".join(lines), origin=", ".join(blocks))


def handoff_section(anchor: Anchor | None, wording: MemoryWording) -> Section | None:
    if anchor is None or anchor.reset or (anchor.name == FORGOTTEN and not anchor.state):
        return None
    heading = filled(wording.handoff, name=repr(anchor.name), day=day(anchor.at))
    return Section("handoff", "handoff_state", heading, anchor.state or "(none)", origin=anchor.name)


def summary_quote(summary: StoredSummary, *, cites: bool) -> Quote:
    """`cites` adds the handle by which a tool opens it."""
    handle = f", handle {summary.seq}" if cites and summary.seq else ""
    text = f"[{summary.days}, messages {summary.after + 1} to {summary.through}{handle}]\n{summary.text}"
    return Quote(summary.after, "", summary.seq, (), "summary", text, through=summary.through)


def summary_section(log: Log, wording: MemoryWording, *, cites: bool) -> Section | None:
    """Lists the summaries with the most needed first: the oldest, which covers the most, and then from the newest."""
    if not log:
        return None
    heading = filled(wording.summary, first=day(log[0].first_at), last=day(log[-1].last_at))
    section = Section("summary", "earlier_summary", heading, "", origin=f"messages up to {log[-1].through}")
    return section.listing([summary_quote(summary, cites=cites) for summary in (log[0], *reversed(log[1:]))])


def earlier_section(quotes: Sequence[Quote], wording: MemoryWording) -> Section:
    return Section("earlier", "earlier_messages", wording.notes, "").listing(quotes)


def recalled_section(quotes: Sequence[Quote], wording: MemoryWording) -> Section:
    return Section("recalled", "recalled_messages", wording.recalled, "").listing(quotes)


def reminder_section(quotes: Sequence[Quote], wording: MemoryWording) -> Section:
    return Section("reminder", "user_reminder", wording.reminder, "").listing(quotes)


def cited(quote: Quote, wording: MemoryWording) -> Quote:
    """Adds its handle to an excerpt. One from another conversation gets none, as that would open the wrong message."""
    if quote.is_whole or quote.conversation or GAP not in quote.text:
        return quote
    return quote._replace(source=filled(wording.source, handle=quote.through or quote.seq))


def counted(section: Section, options: Options) -> Section:
    return section.counted(options.measure, options.framing)


def tokens_of(section: Section | None, options: Options) -> int:
    return options.framing + options.measure(section.text) if section else 0
