"""Decides when a full prompt warns the model and when it evicts. The `Evictor` does the evicting."""

from collections.abc import Callable
from dataclasses import replace

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits
from unlost.memory.background import Background
from unlost.memory.eviction.evictor import Evictor, prepared_eviction
from unlost.memory.eviction.outcome import Boundary
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.window.boundaries import early_boundary, eviction_boundary
from unlost.memory.window.drafts import Draft
from unlost.memory.window.fixed_parts import FixedParts
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.queue import RECENT
from unlost.prompt.fitting import FitOptions, fit
from unlost.prompt.parts import total_tokens

_MOST_EVICTIONS = 3
"""One prompt may need an eviction that was prepared early, one of turns, and one of the running turn's steps."""


class EvictionPlanner:
    """Makes room in one prompt."""

    def __init__(self, journal: Journal, state: State, inputs: Inputs, fixed: FixedParts) -> None:
        self._journal = journal
        self._options = journal.options
        self._state = state
        """The conversation before any eviction for this prompt."""
        self._inputs = inputs
        self._fixed = fixed
        self._newest_seq = state.queue[-1].seq if state.queue else 0
        self.has_simulated = False
        """Whether it has made room for this prompt alone, and stored nothing."""

    def should_warn(self, draft: Draft) -> bool:
        """A model with the memory tools is warned once before each eviction, if there is room to wait that long."""
        if not draft.is_nearly_full or draft.state.backlog or self._inputs.has_temporary_limit:
            return False
        running = draft.window.running
        has_something_to_evict = bool(draft.window.finished or (running and len(running.steps) > 1))
        warning_tokens = sections.tokens_of(sections.notice_section(self._options.wording), self._options)
        fits = draft.tokens + warning_tokens <= draft.room.hard
        # A second build of the same prompt repeats the warning.
        is_due = draft.state.warned in (None, self._newest_seq)
        return has_something_to_evict and fits and is_due

    def make_room(self, draft: Draft, redraft: Callable[[State], Draft]) -> Draft:
        """Evicts until the draft fits or nothing more can go, and returns the last draft."""
        for _ in range(_MOST_EVICTIONS):
            if not self._overflows(draft):
                break
            boundary = self._boundary(draft)
            if boundary is None:
                break
            draft = redraft(self._evict(draft, boundary))
        return draft

    def prepare_summary(self, draft: Draft, background: Background) -> None:
        """Starts on the next summary in the background, if one will be needed soon."""
        # A conversation's first summary is thrown away if memory closes before it is needed. So a process does not
        # start on it during its first turn, which may be its only one.
        turn = draft.state.turns + len(self._fixed.incoming)
        is_first_turn_here = self._journal.cache.derived.setdefault("first turn", turn) == turn
        if is_first_turn_here and draft.state.eviction is None:
            return
        if not draft.is_nearly_full or not self._options.summarizer:
            return
        boundary = early_boundary(draft.window, draft.room)
        if boundary:
            self._evictor(draft).prepare(draft.state, boundary, background)

    def _overflows(self, draft: Draft) -> bool:
        spare = draft.room.soft - draft.tokens
        if 0 <= spare < draft.room.recall and self._may_evict_for_recall(draft):
            recalled = draft.recalled.section(draft.room.recall, draft.earlier, self._options)
            spare -= recalled.tokens if recalled else 0
        return spare < 0 or draft.state.backlog

    def _may_evict_for_recall(self, draft: Draft) -> bool:
        """Recall makes do with less room in three cases, where an eviction would cost too much.

        Those are the conversation's first eviction, a second one for this prompt, and one that would wait for a summary
        which the background could write instead.
        """
        if draft.state.eviction is None or draft.state is not self._state:
            return False
        summarizes_in_background = self._options.background and self._options.summarizer
        would_wait = summarizes_in_background and not prepared_eviction(self._journal.cache)
        return not (would_wait and early_boundary(draft.window, draft.room))

    def _boundary(self, draft: Draft) -> Boundary | None:
        """Returns where to evict up to, or None if nothing can go."""
        state, room, fixed = draft.state, draft.room, self._fixed
        limit = self._inputs.max_tokens
        through, pinned = eviction_boundary(draft.window, room, draft.head_tokens, self._newest_seq, limit)
        takes_a_message = any(item.seq <= through and item.seq != pinned for item in state.queue[:2])
        if not takes_a_message and not state.backlog:
            return None
        if pinned is None:
            # If even the current turn alone cannot fit, this raises now, before the tape is changed for nothing.
            running = (draft.window.running,) if draft.window.running else ()
            smallest = replace(fixed.prompt, turns=fixed.incoming or running, incoming=bool(fixed.incoming))
            fit(smallest, FitOptions(self._options.result_limit), quiet=True)
        return Boundary(max(through, state.start), pinned)

    def _evict(self, draft: Draft, boundary: Boundary) -> State:
        evictor = self._evictor(draft)
        if not self._is_for_good(draft):
            self.has_simulated = True
            return evictor.simulate(draft.state, boundary)
        # An eviction that was prepared early may go further than needed, as long as the recent turns stay.
        furthest = boundary.through
        recent = draft.window.finished[-RECENT:]
        if recent:
            furthest = max(furthest, recent[0].items[0].seq - 1)
        return evictor.evict(draft.state, boundary, furthest)

    def _is_for_good(self, draft: Draft) -> bool:
        """Whether the eviction is stored. One that only a temporary limit calls for is not."""
        if self._inputs.read_only:
            return False
        if not self._inputs.has_temporary_limit or draft.state.backlog:
            return True
        return draft.tokens + self._fixed.overhead > self._options.max_tokens

    def _evictor(self, draft: Draft) -> Evictor:
        # A long question makes one prompt tight. It must not shrink the summaries and quotes of every later prompt.
        without_question = draft.room.soft + total_tokens(self._fixed.incoming)
        least = (self._options.max_tokens - self._fixed.tokens) // 2
        return Evictor(self._journal, HeadLimits.of(max(without_question, least), self._options))
