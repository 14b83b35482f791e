"""Carries out an eviction: has it summarized, with no lock held, and commits it with its summary as one entry."""

import os
import threading
from dataclasses import dataclass, replace

from unlost.memory.background import Background, Job
from unlost.memory.tape.journal import Cache, Journal, Summarizing
from unlost.memory.tape.state import State, entry_of, evicted, newest
from unlost.memory.window.queue import Boundary
from unlost.memory.window.summary import Summary, summarized
from unlost.memory.working import quotes
from unlost.prompt.parts import CountedMessage
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry

_claiming = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_claiming.acquire, after_in_parent=_claiming.release, after_in_child=_claiming.release)


@dataclass(frozen=True)
class Evictor:
    journal: Journal
    limit: int
    """The summary's size."""

    def evict(self, state: State, boundary: Boundary, furthest: int) -> State:
        """The given state after an eviction up to `boundary`, or after one under way that ends by `furthest`.

        What other writers added meanwhile is not in it, so the caller's question is still the last.
        """
        eviction, picks = commit(self.journal, self._work(state, boundary, furthest))
        body = quotes.checkpoint(state.notes, eviction.through, *picks)
        return evicted(replace(state, notes=quotes.restored(body, state.notes, state.queue)), eviction)

    def pretend(self, state: State, boundary: Boundary) -> State:
        """The state as it would be after an eviction with no summarizer. Nothing is stored."""
        last = state.eviction and state.eviction._replace(base=None)
        options = self.journal.options.model_copy(update={"summarizer": None})
        return evicted(state, summarized(last, _leaving(state, boundary), boundary, self.limit, options).eviction)

    def prepare(self, state: State, boundary: Boundary, background: Background) -> None:
        """Start on the summary now, so that the turn that needs it does not wait."""
        if self.under_way(state) is None:
            background.submit(self._work(state, boundary, boundary.through).job)

    def under_way(self, state: State) -> Summarizing | None:
        work = self.journal.cache.summarizing
        return work if work and not work.job.failed and _applies(work, state) else None

    def _work(self, state: State, boundary: Boundary, furthest: int) -> Summarizing:
        with _claiming:
            work = self.under_way(state)
            if work is None or work.through > furthest:
                past = entries.clipped(state.line, 0, boundary.through)
                work = Summarizing(_basis(state), boundary.through, past, Job(lambda: self._summarize(state, boundary)))
                self.journal.cache.summarizing = work
            return work

    def _summarize(self, state: State, boundary: Boundary) -> Summary:
        options, last = self.journal.options, state.eviction
        items = _leaving(state, boundary)
        if last and last.covered < last.through:
            line = entries.clipped(state.line, last.covered, last.through)
            items[:0] = self.journal.database.read(lambda sql: newest(sql, line, options))[0]
        return summarized(last, items, boundary, self.limit, options, state.notes)


def commit(journal: Journal, work: Summarizing) -> Summary:
    """Store the eviction, unless another writer has evicted, handed off or branched since it was begun."""
    eviction, picks = work.job.result()

    def decide(sql: Sql, now: State) -> list[Entry]:
        notes = Entry.new("notes", quotes.checkpoint(now.notes, eviction.through, *picks))
        return [*[notes] * journal.options.notes, entry_of("eviction", eviction)] if _applies(work, now) else []

    stored = journal.write(decide, create=False).eviction
    return Summary(stored if stored and stored._replace(seq=0) == eviction else eviction, picks)


def unused(cache: Cache) -> Summarizing | None:
    """A summary that was prepared and that no turn has needed yet."""
    work = cache.summarizing
    return work if work and work.job.done and not work.job.failed and _applies(work, cache.state) else None


def intact(state: State) -> bool:
    """Whether nothing since the last anchor has had to give way."""
    return state.eviction is None and state.shortened <= state.start


def _leaving(state: State, boundary: Boundary) -> list[CountedMessage]:
    """A pinned question is among them each time, as the steps and the answer that leave later belong to it."""
    return [item for item in state.queue if item.seq <= boundary.through]


def _basis(state: State) -> object:
    return state.tape and state.tape.id, state.anchor, state.eviction, state.erased


def _applies(work: Summarizing, state: State) -> bool:
    return work.basis == _basis(state) and work.past == entries.clipped(state.line, 0, work.through)
