"""Works out what will stand for the messages that leave a prompt: summaries, notes and the user's earlier words."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits
from unlost.memory.earlier import earlier_section, selection
from unlost.memory.notes import stored_notes
from unlost.memory.notes.stored_notes import Noted
from unlost.memory.quotes.quoting import item_from, reference_to
from unlost.memory.summaries.log import Log, StoredSummary, gaps
from unlost.memory.summaries.writer import LogWriter, Stretch
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import Eviction, State, evicted, newest
from unlost.memory.working.notes import active_notes
from unlost.messages.message import FORGOTTEN
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote
from unlost.storage import entries
from unlost.storage.codec import Plain


class Boundary(NamedTuple):
    through: int
    pinned: int | None = None


class Outcome(NamedTuple):
    eviction: Eviction
    earlier: tuple[Quote, ...]
    noted: Noted
    summaries: Log
    written: Sequence[StoredSummary]
    """The summaries that are still to be stored, also those that a higher one holds already."""

    def applied_to(self, state: State) -> State:
        return replace(evicted(state, self.eviction), earlier=self.earlier, noted=self.noted, summaries=self.summaries)


def outcome_of(journal: Journal, state: State, boundary: Boundary, limits: HeadLimits, *, summarizes: bool) -> Outcome:
    options = journal.options
    # A pinned question is among them each time, as the steps and the answer that leave later belong to it.
    leaving = [item for item in state.queue if item.seq <= boundary.through]
    unread = _unread_questions(journal, state) if state.backlog else []
    noted = stored_notes.scanned(state.noted, [*unread, *leaving], boundary.through)

    log, written, covered = state.summaries, list[StoredSummary](), boundary.through
    if summarizes and options.summarizer:
        writer = _written(journal, state, noted, Stretch(state.start, boundary.through, leaving), limits.summaries)
        log, written, covered = writer.log, writer.written, max(writer.skipped, _covered(state))
        if writer.verdicts.picked:  # What follows a picked sentence may undo it too.
            noted = stored_notes.scanned(state.noted, [*unread, *leaving], boundary.through, writer.verdicts.picked)
        noted = stored_notes.judged(noted, *writer.verdicts)
    if state.eviction:  # Formats 1 and 2 kept the summary in the eviction, which the new one replaces.
        written[:0] = [summary for summary in state.summaries if summary.seq == state.eviction.seq != 0]

    gone = [item for item in (*unread, *leaving) if item.seq != boundary.pinned]
    if not options.keep_tool_traffic and boundary.pinned is None:
        gone = [item for item in gone if item.message.role == "user"]
    earlier = _earlier_words(journal, replace(state, noted=noted), gone, limits)
    eviction = Eviction(boundary.through, covered, boundary.pinned, Plain(map(reference_to, earlier)))
    return Outcome(eviction, tuple(earlier), noted, log, written)


def _earlier_words(journal: Journal, state: State, gone: Sequence[CountedMessage], limits: HeadLimits) -> list[Quote]:
    options = journal.options
    room = limits.earlier - sections.tokens_of(sections.earlier_section((), options.wording), options)
    notes = earlier_section.of_notes(active_notes(journal, state), room, options)
    noted = {note.quote.seq for note in state.noted.notes} if options.notes else set()
    noted.update(quote.seq for quote in notes.quotes if not quote.conversation)
    return selection.chosen(state.earlier, gone, noted, notes.left, limits.steps, notes.cost)


def _written(journal: Journal, state: State, noted: Noted, new: Stretch, limit: int) -> LogWriter:
    """The log, once the summarizer has been given the new messages and those that it still owes a summary."""
    options = journal.options
    notes = [note for note in noted.notes if note.status != "retired" and note.key not in state.corrections]
    # An imported history may end in a tool loop of any length, which gets no more calls than the rest of it.
    running = None if state.backlog else state.running
    writer = LogWriter(options, limit, state.summaries, notes, running)
    owed = []
    for after, through in gaps(state.summaries, _covered(state), state.start):
        line = entries.clipped(state.line, after, through)
        items, has_older = journal.database.read(lambda sql: newest(sql, line, options))  # noqa: B023 - called at once
        if has_older:
            after = writer.skipped = items[0].seq - 1
        owed.append(Stretch(after, through, [item for item in items if item.message.text != FORGOTTEN]))
    if state.backlog:
        first = next((item.seq for item in new.items if item.seq > state.start), new.through + 1)
        new = replace(new, after=first - 1)
        writer.skipped = new.after
    writer.write(owed, new)
    return writer


def _covered(state: State) -> int:
    if state.eviction is None or any(summary.seq == state.eviction.seq != 0 for summary in state.summaries):
        return state.anchor.after if state.anchor else 0
    return state.eviction.covered


def _unread_questions(journal: Journal, state: State) -> list[CountedMessage]:
    """The user's messages in a backlog that was too long to be read into the queue."""
    first = next((item.seq for item in state.queue if item.seq > state.start), state.head + 1)
    line = entries.clipped(state.line, state.start, first - 1)
    return journal.database.read(lambda sql: [item_from(entry) for entry in entries.read(sql, line, ["user"])])
