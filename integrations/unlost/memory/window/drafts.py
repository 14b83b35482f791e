"""Drafts the history of a prompt: the turns that it shows, and what stands for the turns that have left."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits, TokenAllocation
from unlost.memory.earlier import earlier_section
from unlost.memory.options import PRESSURE
from unlost.memory.services import Services
from unlost.memory.summaries.log import Log
from unlost.memory.summaries.writer import HEADING_TOKENS
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.window import recall
from unlost.memory.window.fixed_parts import FixedParts
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.queue import Window, window_of, with_cut_results, with_masks
from unlost.memory.window.recalled_units import RecallResult
from unlost.memory.window.thread_window import ThreadSelector, ThreadWindow
from unlost.memory.working.notes import ActiveNote, active_notes
from unlost.prompt.parts import Section, Turn, total_tokens
from unlost.prompt.prompt import RoleOrder
from unlost.prompt.quotes import Quote
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY

Searches = dict[object, RecallResult]
"""What recall has found for one turn, so that a second build of that turn does not search again."""


@dataclass
class Draft:
    """How one state of the conversation would fill the prompt."""

    state: State
    room: TokenAllocation
    window: Window
    notes: tuple[ActiveNote, ...]
    summary: Section | None
    earlier: Section | None
    search: Callable[[], RecallResult]
    head_tokens: int = field(init=False)
    """The size of the summaries and the earlier messages."""
    tokens: int = field(init=False)
    """The size of those and of the window's turns."""
    _recalled: RecallResult | None = None

    def __post_init__(self) -> None:
        self.head_tokens = _size_of(self.summary, self.earlier)
        self.tokens = self.head_tokens + total_tokens(self.window.turns)

    @property
    def recalled(self) -> RecallResult:
        """What recall finds for the question. The search runs on first use, since many drafts never need it."""
        # Before Python 3.12, a cached_property has one lock for all instances, which a slow embedder would hold.
        if self._recalled is None:
            self._recalled = self.search()
        return self._recalled

    @property
    def is_nearly_full(self) -> bool:
        return self.tokens >= PRESSURE * self.room.capacity


class Drafter:
    """Makes the drafts of one prompt. Each eviction leads to a new draft."""

    def __init__(
        self,
        services: Services,
        journal: Journal,
        inputs: Inputs,
        fixed: FixedParts,
        searches: Searches,
        passage_tokens: int,
    ) -> None:
        self._services = services
        self._journal = journal
        self._options = journal.options
        self._cache = journal.cache
        self._inputs = inputs
        self._fixed = fixed
        self._searches = searches
        self._passage_tokens = passage_tokens

    def from_queue(self, state: State) -> Draft:
        """Drafts a prompt that shows all the turns in the queue, whether or not they fit."""
        options, inputs, fixed = self._options, self._inputs, self._fixed
        free = inputs.max_tokens - fixed.tokens - total_tokens(fixed.incoming) - self._filler_tokens(state)
        room = TokenAllocation.of(free, inputs.app_text + self._passage_tokens, inputs.max_tokens, options)

        window = window_of(
            state.queue, options, inputs.counter, self._cache.derived, asking=bool(fixed.incoming), run=inputs.run
        )
        if options.keep_results:
            window = with_masks(window, options.keep_results, fixed.trimmer)
        notes = active_notes(self._journal, state)
        summary = self._summary_section(state.summaries)
        earlier = self._earlier_section(state, notes, "earlier section")
        window = with_cut_results(window, room, _size_of(summary, earlier), options, fixed.trimmer)
        return Draft(state, room, window, notes, summary, earlier, partial(self._recall, state, window, room))

    def from_thread(self, draft: Draft) -> tuple[Draft, int]:
        """Puts the question's thread in place of the queue. Also returns the seq after which that was looked for.

        If the whole thread fits, the prompt needs nothing of the other subjects. Otherwise the summaries and the
        earlier messages stay, and recall searches every message that is not shown.
        """
        state, running = draft.state, draft.window.running
        question = self._current_turn(draft.window)
        if question is None or question.user is None:
            return draft, state.start
        selector = ThreadSelector(self._journal, state, draft.window, question, self._fixed.trimmer)
        room = draft.room.capacity - (running.tokens if running else 0)

        def fit_thread(summary: Section | None, quotes: tuple[Quote, ...]) -> tuple[ThreadWindow, Section | None]:
            # A turn that is left out adds its notes to the head, so the head is largest when no turn is shown.
            with_quotes = state._replace(earlier=quotes)
            largest = self._earlier_section(with_quotes, selector.within(0).notes, "all notes")
            thread = selector.within(room - _size_of(summary, largest))
            return thread, self._earlier_section(with_quotes, thread.notes, "other notes")

        summary = None
        thread, earlier = fit_thread(None, ())
        has_lost_steps = state.eviction and state.eviction.pinned
        if has_lost_steps or not thread.is_complete:
            summary = draft.summary
            thread, earlier = fit_thread(summary, state.earlier)

        unshown: frozenset[int] = frozenset()
        if not thread.is_complete:
            unshown = frozenset(thread.window.left_out.keys() - draft.window.left_out.keys())
        search = partial(self._recall, state, thread.window, draft.room, unshown)
        return Draft(state, draft.room, thread.window, thread.notes, summary, earlier, search), thread.start

    def _current_turn(self, window: Window) -> Turn | None:
        return self._fixed.incoming[0] if self._fixed.incoming else window.running

    def _filler_tokens(self, state: State) -> int:
        """Returns the room for the short messages that rendering may add at the queue's ends, to alternate roles."""
        options, queue = self._options, state.queue
        fillers = []
        opens_with_reply = queue and queue[0].message.role != "user"
        if opens_with_reply and self._inputs.role_order is RoleOrder.ALTERNATING:
            fillers.append(NO_QUESTION)
        if self._fixed.incoming:
            ends_with_answer = queue and queue[-1].message.role == "assistant" and not state.running
            if not ends_with_answer:
                fillers.append(max(NO_REPLY, ACKNOWLEDGED, key=options.measure))
        return sum(options.framing + options.measure(text) for text in fillers)

    def _head_limits(self) -> HeadLimits:
        """They do not follow the question's size, so the head changes only at an eviction or when a note does."""
        limit = min(self._inputs.max_tokens, self._options.max_tokens)
        return HeadLimits.of(limit - self._fixed.tokens, self._options)

    def _summary_section(self, log: Log) -> Section | None:
        """Shows the oldest summary, and the newest ones that fit.

        That is all of them, unless the summarizer has failed to condense the log. The log may then pass its limit by
        half, but must not crowd out the rest of the prompt.
        """
        if not log:
            return None
        options, cites = self._options, self._fixed.has_memory_tools
        limits = self._head_limits()
        room = limits.summaries * 3 // 2 if limits.summaries else limits.earlier

        def make() -> Section | None:
            oldest, *newer = log
            shown = [oldest]
            used = options.measure(oldest.text) + HEADING_TOKENS
            for summary in reversed(newer):
                used += options.measure(summary.text) + HEADING_TOKENS
                if used > room:
                    break
                shown.append(summary)
            section = sections.summary_section(tuple(sorted(shown)), options.wording, cites=cites)
            return section and sections.counted(section, options)

        return self._cache.reuse("summary section", (log, room, cites), make)

    def _earlier_section(self, state: State, notes: tuple[ActiveNote, ...], cache_name: str) -> Section | None:
        if not notes and not state.earlier:
            return None
        limits, cites = self._head_limits(), self._fixed.has_memory_tools
        key = notes, state.earlier, state.eviction, limits, cites
        make = partial(earlier_section.section, state, notes, limits, self._options, cites=cites)
        return self._cache.reuse(cache_name, key, make)

    def _recall(
        self, state: State, window: Window, room: TokenAllocation, unshown: frozenset[int] | None = None
    ) -> RecallResult:
        """Searches once for each question. The steps of a tool loop reuse the result, which keeps their prefix stable.

        Args:
            unshown: The messages of the queue that a thread's prompt leaves out, so that recall may bring them back.
        """
        if self._options.recall == 0:
            return RecallResult()
        current = self._current_turn(window)
        name = "recalled" if unshown is None else "recalled beside thread"
        past = state.start, state.reset_at

        loop_key = None
        if current and current.user and current.user.seq:  # The question is stored, so later steps can recognize it.
            loop_key = state.tape and state.tape.id, current.user, past, state.erased
            known: tuple[object, RecallResult] | None = self._cache.derived.get(name)
            if current.rest and known and known[0] == loop_key:
                return known[1]

        search_key = current and current.words, past, name
        if search_key not in self._searches:
            turns = window.turns + self._fixed.incoming if current else ()
            self._searches[search_key] = recall.candidates(
                self._services.finder,
                state,
                turns,
                room.most_recalled,
                self._options,
                self._cache.derived,
                unshown or (),
            )
        if loop_key:
            self._cache.derived[name] = loop_key, self._searches[search_key]
        return self._searches[search_key]


def _size_of(summary: Section | None, earlier: Section | None) -> int:
    return total_tokens(filter(None, (summary, earlier)))
