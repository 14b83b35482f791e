"""Makes room in a full prompt: decides when to warn and to evict, and has it done."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits, TokenAllocation
from unlost.memory.background import Background
from unlost.memory.eviction.evictor import Evictor, unused
from unlost.memory.eviction.outcome import Boundary
from unlost.memory.options import PRESSURE, Options
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.window.queue import RECENT, Window, foreseen, overflow
from unlost.memory.window.recalled_units import RecallResult
from unlost.memory.working.notes import ActiveNote
from unlost.prompt.fitting import FitOptions, fit
from unlost.prompt.parts import Section, Turn, total_tokens
from unlost.prompt.prompt import Prompt

_EVICTIONS = 3  # One that was prepared early, one of turns, and one of the running turn's steps.


@dataclass(frozen=True)
class Draft:
    """How one state would fill the prompt."""

    state: State
    room: TokenAllocation
    window: Window
    notes: tuple[ActiveNote, ...]
    summary: Section | None
    earlier: Section | None
    recall: Callable[[], RecallResult]
    held: int
    """The tokens of what stands for the messages that have left."""
    used: int
    """Those and the window's."""

    @property
    def recollection(self) -> RecallResult:
        """Before Python 3.12 a cached_property has one lock for all instances, which a slow embedder would hold."""
        known: dict[str, RecallResult] = vars(self)
        if "recollection" not in known:
            known["recollection"] = self.recall()
        return known["recollection"]

    @property
    def pressed(self) -> bool:
        return self.used >= PRESSURE * self.room.capacity


@dataclass
class EvictionPlanner:
    journal: Journal
    state: State
    """As assembly found it."""
    frame: Prompt
    """The parts that never give way."""
    rules: FitOptions
    incoming: tuple[Turn, ...]
    passing: bool
    """The limit is low for this prompt alone."""
    overhead: int
    """What the system text and tools take."""
    read_only: bool
    has_pretended: bool = False
    """Whether it has made room for this prompt alone."""

    @property
    def options(self) -> Options:
        return self.journal.options

    @property
    def newest(self) -> int:
        return self.state.queue[-1].seq if self.state.queue else 0

    def made_room(self, draft: Draft, redraft: Callable[[State], Draft]) -> Draft:
        for _ in range(_EVICTIONS):
            if not self._overflows(draft) or not (boundary := self._boundary(draft)):
                break
            draft = redraft(self._evicted(draft, boundary))
        return draft

    def prepare(self, draft: Draft, background: Background) -> None:
        """Start on the next summary, if one will be needed soon.

        The first is not kept when memory closes, so a process that may serve a single turn does not start on it.
        """
        turn = draft.state.turns + len(self.incoming)
        if self.journal.cache.derived.setdefault("first turn", turn) == turn and draft.state.eviction is None:
            return
        idle = draft.pressed and self.options.summarizer and not self._evictor(draft).under_way(draft.state)
        if idle and (boundary := foreseen(draft.window, draft.room)):
            self._evictor(draft).prepare(draft.state, boundary, background)

    def warns(self, draft: Draft) -> bool:
        """A model that can act on a warning gets one before each eviction, if there is any room to wait."""
        if not draft.pressed or draft.state.backlog or self.passing:
            return False
        evictable = draft.window.finished or (draft.window.running and len(draft.window.running.steps) > 1)
        fits = (
            draft.used + sections.tokens_of(sections.notice_section(self.options.wording), self.options)
            <= draft.room.hard
        )
        return bool(evictable) and fits and draft.state.warned in (None, self.newest)

    def _overflows(self, draft: Draft) -> bool:
        spare = draft.room.soft - draft.used
        if 0 <= spare < draft.room.recall and self._may_evict_for_recall(draft):
            recalled = draft.recollection.section(draft.room.recall, draft.earlier, self.options)
            spare -= recalled.tokens if recalled else 0
        return spare < 0 or draft.state.backlog

    def _boundary(self, draft: Draft) -> Boundary | None:
        """Where to evict up to, or None if nothing can go."""
        state, room, running = draft.state, draft.room, draft.window.running
        held = max(draft.held, (draft.held + room.head) // 2)
        through, pinned = overflow(draft.window, room, held, self.newest, self.frame.limit or 0)
        if not state.backlog and not any(item.seq <= through and item.seq != pinned for item in state.queue[:2]):
            return None
        if pinned is None:  # A prompt that cannot be built must leave the tape as it is.
            current = self.incoming or ((running,) if running else ())
            fit(replace(self.frame, turns=current, incoming=bool(self.incoming)), self.rules, quiet=True)
        return Boundary(max(through, state.start), pinned)

    def _may_evict_for_recall(self, draft: Draft) -> bool:
        """Recall makes do with less, rather than cost the first eviction, a second one, or a wait for a summary."""
        waits = self.options.background and self.options.summarizer and not unused(self.journal.cache)
        is_first_try = draft.state is self.state and draft.state.eviction is not None
        return is_first_try and not (waits and foreseen(draft.window, draft.room))

    def _lasting(self, draft: Draft) -> bool:
        """Whether what gives way does so for good, and not just for a prompt with a low limit."""
        if self.read_only:
            return False
        return not self.passing or draft.state.backlog or draft.used + self.overhead > self.options.max_tokens

    def _evicted(self, draft: Draft, boundary: Boundary) -> State:
        if not self._lasting(draft):
            self.has_pretended = True
            return self._evictor(draft).pretend(draft.state, boundary)
        # An eviction that was prepared early serves, even if it goes further, as long as the recent turns stay.
        last = [turn.items[0].seq - 1 for turn in draft.window.finished[-RECENT:][:1]]
        return self._evictor(draft).evict(draft.state, boundary, max([boundary.through, *last]))

    def _evictor(self, draft: Draft) -> Evictor:
        # A long question makes one prompt tight, and must not leave less of what was said for every later one.
        room = max(draft.room.soft + total_tokens(self.incoming), (self.options.max_tokens - self.frame.tokens) // 2)
        return Evictor(self.journal, HeadLimits.of(room, self.options))
