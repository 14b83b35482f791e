"""Works out what will stand for the messages that an eviction takes: summaries, notes and quotes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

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
    """Where an eviction ends."""

    through: int
    pinned: int | None = None
    """If it ends inside a turn, the seq of that turn's question, which stays."""


class Outcome(NamedTuple):
    eviction: Eviction
    earlier: tuple[Quote, ...]
    noted: Noted
    summaries: Log
    written: Sequence[StoredSummary]
    """The new summaries, which are still to be stored. A higher one among them may already condense others."""

    def applied_to(self, state: State) -> State:
        return evicted(state, self.eviction)._replace(earlier=self.earlier, noted=self.noted, summaries=self.summaries)


def outcome_of(journal: Journal, state: State, boundary: Boundary, limits: HeadLimits, *, summarizes: bool) -> Outcome:
    options = journal.options
    # A pinned question is among these at each eviction, since the steps and the answer that leave later belong to it.
    leaving = [item for item in state.queue if item.seq <= boundary.through]
    unread = _unread_questions(journal, state) if state.backlog else []
    to_scan = [*unread, *leaving]
    noted = stored_notes.scanned(state.noted, to_scan, boundary.through)

    log = state.summaries
    written = _summaries_of_older_format(state)
    covered = boundary.through
    if summarizes and options.summarizer:
        writer = _summarize(journal, state, noted, Stretch(state.start, boundary.through, leaving), limits.summaries)
        log = writer.log
        written += writer.written
        covered = max(writer.skipped, _covered(state))
        picked, retired = writer.verdicts
        if picked:  # Scan again, since later messages may undo a picked sentence too.
            noted = stored_notes.scanned(state.noted, to_scan, boundary.through, picked)
        noted = stored_notes.judged(noted, picked, retired)

    quotable = [item for item in to_scan if item.seq != boundary.pinned]
    if not options.keep_tool_traffic and boundary.pinned is None:
        quotable = [item for item in quotable if item.message.role == "user"]
    earlier = _choose_quotes(journal, state._replace(noted=noted), quotable, limits)
    eviction = Eviction(boundary.through, covered, boundary.pinned, Plain(map(reference_to, earlier)))
    return Outcome(eviction, tuple(earlier), noted, log, written)


def _choose_quotes(
    journal: Journal, state: State, leaving: Sequence[CountedMessage], limits: HeadLimits
) -> list[Quote]:
    """Returns the quotes that fit beside the notes."""
    options = journal.options
    notes = earlier_section.pack_notes(active_notes(journal, state), limits, options)
    shown_as_notes = earlier_section.seqs_with_notes(state, options)
    shown_as_notes.update(quote.seq for quote in notes.quotes if not quote.conversation)
    return selection.chosen(state.earlier, leaving, shown_as_notes, notes.left, limits.steps, notes.cost)


def _summarize(journal: Journal, state: State, noted: Noted, new: Stretch, limit: int) -> LogWriter:
    """Has the summarizer write up the new messages, and any older ones for which it failed before."""
    options = journal.options
    notes = [note for note in noted.notes if note.status != "retired" and note.key not in state.corrections]
    # An imported history may end in a tool loop of any length, which must get no more calls than the rest of it.
    running = None if state.backlog else state.running
    writer = LogWriter(options, limit, state.summaries, notes, running)
    missed = []
    for after, through in gaps(state.summaries, _covered(state), state.start):
        line = entries.clipped(state.line, after, through)
        items, has_older = journal.database.read(partial(newest, line=line, options=options))
        if has_older:
            after = items[0].seq - 1
            writer.skipped = after
        missed.append(Stretch(after, through, [item for item in items if item.message.text != FORGOTTEN]))
    if state.backlog:
        first_loaded = next((item.seq for item in new.items if item.seq > state.start), new.through + 1)
        new = replace(new, after=first_loaded - 1)
        writer.skipped = new.after
    writer.write(missed, new)
    return writer


def _summaries_of_older_format(state: State) -> list[StoredSummary]:
    """Formats 1 and 2 kept the summary in the eviction. The next eviction replaces that, and so must store it anew."""
    if state.eviction is None or state.eviction.seq == 0:
        return []
    return [summary for summary in state.summaries if summary.seq == state.eviction.seq]


def _covered(state: State) -> int:
    """Returns the seq up to which no message needs a further summary."""
    if state.eviction is None or _summaries_of_older_format(state):
        return state.phase_start
    return state.eviction.covered


def _unread_questions(journal: Journal, state: State) -> list[CountedMessage]:
    """The user's messages in a backlog that was too long to be read into the queue."""
    first = next((item.seq for item in state.queue if item.seq > state.start), state.head + 1)
    line = entries.clipped(state.line, state.start, first - 1)
    return journal.database.read(lambda sql: [item_from(entry) for entry in entries.read(sql, line, ["user"])])
