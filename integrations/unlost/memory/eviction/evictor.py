"""Carries out an eviction. The slow part, which calls the summarizer, runs with no lock held and writes nothing.

Its outcome is then stored in one transaction, unless the conversation has changed in a way that outdates it.
"""

import os
import threading
from dataclasses import dataclass

from unlost.memory.allocation import HeadLimits
from unlost.memory.background import Background, Job
from unlost.memory.eviction.outcome import Boundary, Outcome, outcome_of
from unlost.memory.notes import stored_notes
from unlost.memory.tape.journal import Cache, Journal, PendingEviction
from unlost.memory.tape.state import Quoted, State, entry_of
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry

_claim_lock = threading.Lock()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_claim_lock.acquire, after_in_parent=_claim_lock.release, after_in_child=_claim_lock.release
    )


@dataclass(frozen=True)
class Evictor:
    journal: Journal
    limits: HeadLimits

    def evict(self, state: State, boundary: Boundary, furthest: int) -> State:
        """Evicts up to `boundary`, or joins an eviction that is under way and ends by `furthest`.

        It returns the given state after that eviction. What other writers added meanwhile is not in that state, so the
        caller's question is still the last message.
        """
        return commit(self.journal, self._join_or_start(state, boundary, furthest)).applied_to(state)

    def simulate(self, state: State, boundary: Boundary) -> State:
        """Returns the state as it would be after an eviction with no summarizer. Nothing is stored."""
        return outcome_of(self.journal, state, boundary, self.limits, summarizes=False).applied_to(state)

    def prepare(self, state: State, boundary: Boundary, background: Background) -> None:
        """Starts on the summary in the background, so that the turn that needs it does not have to wait."""
        if self._under_way(state) is None:
            background.submit(self._join_or_start(state, boundary, boundary.through).job)

    def _under_way(self, state: State) -> PendingEviction | None:
        pending = self.journal.cache.pending_eviction
        return pending if pending and not pending.job.failed and _applies(pending, state) else None

    def _join_or_start(self, state: State, boundary: Boundary, furthest: int) -> PendingEviction:
        with _claim_lock:
            pending = self._under_way(state)
            if pending is None or pending.through > furthest:
                past = entries.clipped(state.line, 0, boundary.through)
                job = Job(lambda: outcome_of(self.journal, state, boundary, self.limits, summarizes=True))
                pending = PendingEviction(_fingerprint(state), boundary.through, past, job)
                self.journal.cache.pending_eviction = pending
            return pending


def commit(journal: Journal, pending: PendingEviction) -> Outcome:
    """Stores the eviction, unless another writer has evicted, handed off, erased or branched since it was begun."""
    outcome: Outcome = pending.job.result()

    def decide(sql: Sql, now: State) -> list[Entry]:
        if not _applies(pending, now):
            return []
        summaries = [entry_of("summary", summary) for summary in outcome.written]
        return [
            *summaries,
            Entry.new("notes", stored_notes.checkpoint(outcome.noted)),
            entry_of("eviction", outcome.eviction),
        ]

    stored = journal.write(decide, create=False, quoted=Quoted(outcome.earlier, outcome.noted))
    if stored.eviction and stored.eviction._replace(seq=0) == outcome.eviction:
        # Ours was stored. Its entries now have seqs, which the summaries' handles need.
        return Outcome(stored.eviction, stored.earlier, stored.noted, stored.summaries, ())
    return outcome


def prepared_eviction(cache: Cache) -> PendingEviction | None:
    """Returns an eviction that was worked out in the background, and that no turn has needed yet."""
    pending = cache.pending_eviction
    if pending and pending.job.done and not pending.job.failed and _applies(pending, cache.state):
        return pending
    return None


def _fingerprint(state: State) -> object:
    """If any of this changes, an eviction that was begun earlier is out of date."""
    return state.tape and state.tape.id, state.anchor, state.eviction, state.erased


def _applies(pending: PendingEviction, state: State) -> bool:
    if pending.fingerprint != _fingerprint(state):
        return False
    return pending.past == entries.clipped(state.line, 0, pending.through)
