"""Carries out an eviction: has it summarized, with no lock held, and commits it with its summary as one entry."""

import threading
from dataclasses import dataclass

from unlost.memory.background import Background, Job
from unlost.memory.journal import Journal, Summarizing
from unlost.memory.state import Eviction, State, entry_of, evicted, newest
from unlost.memory.summary import summarized
from unlost.memory.window import Boundary
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry

_claiming = threading.Lock()


@dataclass(frozen=True)
class Evictor:
    journal: Journal
    limit: int
    """The summary's size."""

    def evict(self, state: State, boundary: Boundary) -> State:
        """The given state after an eviction up to `boundary`, or after a smaller one that was under way.

        What other writers added meanwhile is not in it, so the caller's question is still the last.
        """
        eviction = self._job(state, boundary).result()

        def decide(sql: Sql, now: State) -> list[Entry]:
            unchanged = _basis(now) == _basis(state) and _past(now, eviction) == _past(state, eviction)
            return [entry_of("eviction", eviction)] if unchanged else []

        stored = self.journal.write(decide, create=False).eviction
        return evicted(state, stored if stored and stored._replace(seq=0) == eviction else eviction)

    def prepare(self, state: State, boundary: Boundary, background: Background) -> None:
        """Start on the summary now, so that the turn that needs it does not wait."""
        if self._under_way(state) is None:
            background.submit(self._job(state, boundary))

    def _under_way(self, state: State) -> Summarizing | None:
        work = self.journal.cache.summarizing
        if work is None or work.job.failed or work.basis != _basis(state):
            return None
        return work if work.past == entries.clipped(state.line, 0, work.through) else None

    def _job(self, state: State, boundary: Boundary) -> Job[Eviction]:
        with _claiming:
            work = self._under_way(state)
            if work is None or work.through > boundary.through:
                past = entries.clipped(state.line, 0, boundary.through)
                work = Summarizing(_basis(state), boundary.through, past, Job(lambda: self._summarize(state, boundary)))
                self.journal.cache.summarizing = work
            return work.job

    def _summarize(self, state: State, boundary: Boundary) -> Eviction:
        options, last = self.journal.options, state.eviction
        items = [item for item in state.queue if state.start < item.seq <= boundary.through]
        if last and last.covered < last.through:
            line = entries.clipped(state.line, last.covered, last.through)
            items[:0] = self.journal.database.read(lambda sql: newest(sql, line, options))[0]
        return summarized(last, items, boundary, self.limit, options)


def _basis(state: State) -> object:
    return state.tape and state.tape.id, state.anchor, state.eviction


def _past(state: State, eviction: Eviction) -> object:
    return entries.clipped(state.line, 0, eviction.through)
