"""Carries out an eviction: works out what stands for the messages, with no lock held, and commits it all at once."""

import os
import threading
from dataclasses import dataclass

from unlost.memory.allocation import HeadLimits
from unlost.memory.background import Background, Job
from unlost.memory.eviction.outcome import Boundary, Outcome, outcome_of
from unlost.memory.notes import stored_notes
from unlost.memory.tape.journal import Cache, Journal, Summarizing
from unlost.memory.tape.state import Quoted, State, entry_of
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry

_claiming = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_claiming.acquire, after_in_parent=_claiming.release, after_in_child=_claiming.release)


@dataclass(frozen=True)
class Evictor:
    journal: Journal
    limits: HeadLimits

    def evict(self, state: State, boundary: Boundary, furthest: int) -> State:
        """The given state after an eviction up to `boundary`, or after one under way that ends by `furthest`.

        What other writers added meanwhile is not in it, so the caller's question is still the last.
        """
        return commit(self.journal, self._work(state, boundary, furthest)).applied_to(state)

    def pretend(self, state: State, boundary: Boundary) -> State:
        """The state as it would be after an eviction with no summarizer. Nothing is stored."""
        return outcome_of(self.journal, state, boundary, self.limits, summarizes=False).applied_to(state)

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
                job = Job(lambda: outcome_of(self.journal, state, boundary, self.limits, summarizes=True))
                work = self.journal.cache.summarizing = Summarizing(_basis(state), boundary.through, past, job)
            return work


def commit(journal: Journal, work: Summarizing) -> Outcome:
    """Store the eviction, unless another writer has evicted, handed off or branched since it was begun."""
    outcome: Outcome = work.job.result()

    def decide(sql: Sql, now: State) -> list[Entry]:
        if not _applies(work, now):
            return []
        summaries = [entry_of("summary", summary) for summary in outcome.written]
        return [
            *summaries,
            Entry.new("notes", stored_notes.checkpoint(outcome.noted)),
            entry_of("eviction", outcome.eviction),
        ]

    stored = journal.write(decide, create=False, quoted=Quoted(outcome.earlier, outcome.noted))
    if stored.eviction and stored.eviction._replace(seq=0) == outcome.eviction:
        return Outcome(stored.eviction, stored.earlier, stored.noted, stored.summaries, ())
    return outcome


def unused(cache: Cache) -> Summarizing | None:
    """A summary that was prepared and that no turn has needed yet."""
    work = cache.summarizing
    return work if work and work.job.done and not work.job.failed and _applies(work, cache.state) else None


def _basis(state: State) -> object:
    return state.tape and state.tape.id, state.anchor, state.eviction, state.erased


def _applies(work: Summarizing, state: State) -> bool:
    return work.basis == _basis(state) and work.past == entries.clipped(state.line, 0, work.through)
