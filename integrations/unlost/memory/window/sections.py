"""The quoted sections that memory puts into a prompt."""

from collections.abc import Mapping, Sequence

from unlost.memory.options import Options
from unlost.memory.tape.state import Anchor, Block, Eviction
from unlost.memory.wording import MemoryWording, filled
from unlost.messages import FORGOTTEN, Message
from unlost.prompt.parts import Recalled, Section
from unlost.storage.entries import day


def notice_section(wording: MemoryWording) -> Section:
    return Section("notice", "memory_notice", "", wording.pressure)


def instructions_section(system: Message | None) -> Section | None:
    """The system text, for a host that adds a system message of its own."""
    return Section("system", "standing_instructions", "", system.text, origin="instructions") if system else None


def blocks_section(blocks: Mapping[str, Block], wording: MemoryWording) -> Section | None:
    if not blocks:
        return None
    notes = (f"[{label}{', read-only' if block.read_only else ''}]\n{block.value}" for label, block in blocks.items())
    return Section("blocks", "working_context", wording.blocks, "\n".join(notes), origin=", ".join(blocks))


def handoff_section(anchor: Anchor | None, wording: MemoryWording) -> Section | None:
    if anchor is None or anchor.reset or (anchor.name == FORGOTTEN and not anchor.state):
        return None
    heading = filled(wording.handoff, name=repr(anchor.name), day=day(anchor.at))
    return Section("handoff", "handoff_state", heading, anchor.state or "(none)", origin=anchor.name)


def summary_section(summary: Eviction | None, wording: MemoryWording) -> Section | None:
    if summary is None or not summary.text:
        return None
    first, last, heading = day(summary.first_at), day(summary.last_at), wording.summary
    if first == last and "summary" not in wording.model_fields_set:
        heading = heading.replace("from {first} to", "on")
    heading = filled(heading, first=first, last=last)
    return Section("summary", "earlier_summary", heading, summary.text, origin=f"messages up to {summary.through}")


def recalled_section(passages: Sequence[Recalled], wording: MemoryWording) -> Section:
    return Section("recalled", "recalled_messages", wording.recalled, "").listing(passages)


def notes_section(passages: Sequence[Recalled], wording: MemoryWording) -> Section:
    return Section("notes", "user_notes", wording.notes, "").listing(passages)


def reminder_section(passages: Sequence[Recalled], wording: MemoryWording) -> Section:
    return Section("reminder", "user_reminder", wording.reminder, "").listing(passages)


def cited(note: Recalled, own: str, wording: MemoryWording) -> Recalled:
    """With its handle, unless that is another conversation's and would open the wrong message here."""
    return note._replace(source=filled(wording.source, handle=note.seq) if note.conversation == own else "")


def counted(section: Section, options: Options) -> Section:
    return section.counted(options.measure, options.framing)


def tokens_of(section: Section | None, options: Options) -> int:
    return options.framing + options.measure(section.text) if section else 0
