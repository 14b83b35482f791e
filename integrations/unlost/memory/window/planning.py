"""Makes room in a full prompt: decides when to shorten old answers, to warn and to evict, and has it done."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from unlost.memory.background import Background
from unlost.memory.options import PRESSURE, Options
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.window import aging, recall, sections
from unlost.memory.window.allocation import TokenAllocation
from unlost.memory.window.eviction import Evictor, intact, unused
from unlost.memory.window.queue import Boundary, Window, foreseen, overflow
from unlost.memory.working.notes import Standing
from unlost.prompt.fitting import Rules, fit
from unlost.prompt.parts import Recalled, Section, Turn, size
from unlost.prompt.prompt import Prompt
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, clipped

_EVICTIONS = 3  # One that was prepared early, one of turns, and one of the running turn's steps.


@dataclass(frozen=True)
class Draft:
    """How one state would fill the prompt."""

    state: State
    room: TokenAllocation
    window: Window
    standing: tuple[Standing, ...]
    """The notes in force, of which `notes` shows some."""
    notes: Section | None
    summary: Section | None
    recall: Callable[[], list[Recalled]]
    held: int
    """The tokens of what stands for the messages that have left."""
    used: int
    """Those and the window's."""

    @property
    def ranked(self) -> list[Recalled]:
        """Before Python 3.12 a cached_property has one lock for all instances, which a slow embedder would hold."""
        known: dict[str, list[Recalled]] = vars(self)
        if "ranked" not in known:
            known["ranked"] = self.recall()
        return known["ranked"]

    @property
    def coming(self) -> int:
        """The most that the first summary will take."""
        return 0 if self.summary else self.room.summary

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
    rules: Rules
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
            if not self._overflows(draft):
                break
            boundary = None
            if through := self._to_shorten(draft):
                draft = redraft(self._shortened(draft, through))
                boundary = aging.to_evict(draft.window.turns, through, draft.room.capacity - draft.held, draft.coming)
            if boundary := boundary or (self._boundary(draft) if self._overflows(draft) else None):
                draft = redraft(self._evicted(draft, boundary))
            elif not through:
                break
        return draft

    def prepare(self, draft: Draft, background: Background) -> None:
        """Start on the next summary, if one will be needed soon.

        The first is not kept when memory closes, so a process that may serve a single turn does not start on it.
        """
        turn = draft.state.turns + len(self.incoming)
        if self.journal.cache.derived.setdefault("first turn", turn) == turn and intact(draft.state):
            return
        idle = draft.pressed and self.options.summarizer and not self._evictor(draft).under_way(draft.state)
        if idle and (boundary := self._foreseen(draft)):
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
        if 0 <= spare < self._due_to_recall(draft) and self._may_evict_for_recall(draft):
            spare -= size(filter(None, [recall.packed(draft.ranked, draft.room.recall, self.options)]))
        return spare < 0 or draft.state.backlog

    def _due_to_recall(self, draft: Draft) -> int:
        """Nothing while the history is whole, and half of its share until the last batch has lasted several turns."""
        if intact(draft.state):
            return 0
        latest = draft.window.finished[-aging.SEVERAL - 2 :]  # The batch itself left one whole.
        lasted = len(latest) == aging.SEVERAL + 2 and latest[0].items[0].seq > draft.state.shortened
        return draft.room.recall if lasted else draft.room.recall // 2

    def _to_shorten(self, draft: Draft) -> int | None:
        window, room = draft.window, draft.room.capacity - draft.held - size(filter(None, [draft.window.running]))
        if not self.options.shorten_answers:
            return None
        return aging.to_shorten(window.finished, draft.state.shortened, room, room + draft.room.recall, self.options)

    def _shortened(self, draft: Draft, through: int) -> State:
        state, entry = draft.state, Entry.new("shortening", {"through": through})

        def decide(sql: Sql, now: State) -> list[Entry]:
            same = clipped(now.line, 0, through) == clipped(state.line, 0, through)
            return [entry] if same and now.shortened < through else []

        if self._lasting(draft):
            self.journal.write(decide, create=False)
        else:
            self.has_pretended = True
        return replace(state, shortened=through)

    def _boundary(self, draft: Draft) -> Boundary | None:
        """Where to evict up to, or None if nothing can go."""
        state, room, running = draft.state, draft.room, draft.window.running
        summary = draft.held + draft.coming // 2
        through, pinned = overflow(draft.window, room, summary, self.newest)
        if not state.backlog and not any(item.seq <= through and item.seq != pinned for item in state.queue[:2]):
            return None
        if pinned is None:  # A prompt that cannot be built must leave the tape as it is.
            current = self.incoming or ((running,) if running else ())
            fit(replace(self.frame, turns=current, incoming=bool(self.incoming)), self.rules, quiet=True)
        return Boundary(max(through, state.start), pinned)

    def _may_evict_for_recall(self, draft: Draft) -> bool:
        """Recall makes do with less, rather than cost a second eviction or a wait that the background can spare."""
        waits = self.options.background and self.options.summarizer and not unused(self.journal.cache)
        return draft.state is self.state and not (waits and (self._foreseen(draft) or not self._to_shorten(draft)))

    def _lasting(self, draft: Draft) -> bool:
        """Whether what gives way does so for good, and not just for a prompt with a low limit."""
        if self.read_only:
            return False
        return not self.passing or draft.state.backlog or draft.used + self.overhead > self.options.max_tokens

    def _evicted(self, draft: Draft, boundary: Boundary) -> State:
        if not self._lasting(draft):
            self.has_pretended = True
            return self._evictor(draft).pretend(draft.state, boundary)
        # An eviction that was prepared early serves, even if it goes further, as long as the last turn stays.
        last = [turn.items[0].seq - 1 for turn in draft.window.finished[-1:]]
        return self._evictor(draft).evict(draft.state, boundary, max([boundary.through, *last]))

    def _evictor(self, draft: Draft) -> Evictor:
        # A long question makes one prompt tight, not every later summary short.
        room = max(draft.room.soft, (self.options.max_tokens - self.frame.tokens) // 2)
        return Evictor(self.journal, self.options.summary_limit(room))

    def _foreseen(self, draft: Draft) -> Boundary | None:
        """Where the next eviction can end. There is none to foresee while shortening will make room enough."""
        if done := self._to_shorten(draft) or (draft.state.shortened > draft.state.start and draft.state.shortened):
            turns = aging.with_leads(draft.window, done, self.options, {}).turns
            return aging.to_evict(turns, done, draft.room.capacity - draft.held, draft.coming, ahead=True)
        return foreseen(draft.window, draft.room)
