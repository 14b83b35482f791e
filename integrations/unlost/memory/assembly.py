"""Assembles one prompt: reads the state, recalls, evicts if it must, and lays out the rest."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, NamedTuple

from unlost.budget.handover import Note, leave_note
from unlost.memory import recall, recording, wording
from unlost.memory.background import Job
from unlost.memory.blocks import visible_blocks
from unlost.memory.context import Context, Facts
from unlost.memory.eviction import Evictor, unused
from unlost.memory.fitting import Fitter
from unlost.memory.journal import Journal
from unlost.memory.layout import Layout, Recalled, lead, notice_text, render, summary_text
from unlost.memory.options import PRESSURE
from unlost.memory.services import Services
from unlost.memory.state import State
from unlost.memory.tool_specs import NAMES
from unlost.memory.trimming import Trimmer
from unlost.memory.window import Boundary, Room, Turn, Window, foreseen, overflow, shape, size
from unlost.messages import Message
from unlost.storage.entries import Entry

logger = logging.getLogger("unlost")

_EVICTIONS = 3  # One that was prepared early, one of turns, and one of the running turn's steps.


@dataclass(frozen=True)
class Request:
    query: str | None = None
    system: Message | None = None
    """The caller's system message. It is not stored."""
    tools: Sequence[Mapping[str, Any]] = ()
    max_tokens: int | None = None
    reserve: int = 0
    """Tokens that the host adds outside these messages and tools."""
    inline_system: bool = False
    run: Collection[str] = ()
    """The keys of the running turn's messages. Those that other runs added after its question are not shown."""
    passing: bool = False
    """`max_tokens` is low for this prompt alone, so what does not fit is not evicted for good."""


class _Draft(NamedTuple):
    """How one state would fill the prompt."""

    state: State
    room: Room
    window: Window
    running: Turn
    ranked: list[Recalled]
    summary: int

    @property
    def queued(self) -> int:
        return self.window.tokens + size(self.running)

    @property
    def pressed(self) -> bool:
        return self.queued + self.summary >= PRESSURE * self.room.capacity


def assemble(services: Services, journal: Journal, request: Request) -> Context:
    return _Assembly(services, journal, request).run()


class _Assembly:
    def __init__(self, services: Services, journal: Journal, request: Request) -> None:
        self.services, self.journal, self.request = services, journal, request
        self.options, self.cache, self.state = options, cache, state = journal.options, journal.cache, journal.read()
        self.asking = request.query is not None
        self.guided = any(_tool_name(tool) in NAMES for tool in request.tools)
        self.newest = state.queue[-1].seq if state.queue else 0
        system = _system(state, request, options.system, self.guided)
        self.frame = Layout(system, request.inline_system, *visible_blocks(journal, state), state.anchor)
        trimmer = Trimmer(options.counter, state.tape and state.tape.id, self.guided, cache.trimmed)
        self.tools = options.counter.prompt([], request.tools) - options.framing if request.tools else 0
        limit = request.max_tokens or options.max_tokens
        self.fitter = fitter = Fitter.around(self.frame, options, trimmer, limit, self.tools, request.reserve)
        leads = any(piece.message.role == "user" for piece in lead(self.frame))
        self.incoming = None if request.query is None else fitter.question(request.query, leads)
        if options.recall_scope == "user" and cache.overhead is None and not (state.tape or journal).owner:
            logger.warning("recall_scope='user' needs a user, and %r has none. Open it with user=.", journal.name)
        cache.overhead = fitter.overhead

    def run(self) -> Context:
        draft = self._draft(self.state)
        warning = self._warns(draft)
        for _ in range(0 if warning else _EVICTIONS):
            if (boundary := self._boundary(draft)) is None:
                break
            draft = self._draft(self._evicted(draft, boundary))
        context = self._finish(draft, warning)
        if self.options.background and not self.request.passing:
            self._work_ahead(draft)
        return context

    def _evicted(self, draft: _Draft, boundary: Boundary) -> State:
        full = draft.state.backlog or draft.queued + draft.summary + self.fitter.overhead > self.options.max_tokens
        if self.request.passing and not full:
            return self._evictor(draft).pretend(draft.state, boundary)
        # An eviction that was prepared early serves, even if it goes further, as long as the last turn stays.
        last = [turn[0].seq - 1 for turn in draft.window.finished[-1:]]
        return self._evictor(draft).evict(draft.state, boundary, max([boundary.through, *last]))

    def _draft(self, state: State) -> _Draft:
        fitter, incoming = self.fitter, self.incoming
        room = fitter.room(state, incoming, self.cache.claims.total)
        window = shape(state.queue, self.options, fitter.trimmer, asking=self.asking, run=self.request.run)
        question = incoming or next(iter(window.running), None)
        asked = question.message.text if question else ""
        ranked = recall.candidates(self.services.finder, state, asked, room.recall, self.options)
        summary = fitter.section(summary_text(state.eviction))
        return _Draft(state, room, window, fitter.running(window, room), ranked, summary)

    def _warns(self, draft: _Draft) -> bool:
        """A model that can act on a warning gets one before each eviction, if there is any room to wait."""
        evictable = draft.window.finished or sum(item.message.role == "assistant" for item in draft.running) > 1
        if not (self.guided and draft.pressed and evictable) or draft.state.backlog or self.request.passing:
            return False
        fits = draft.queued + draft.summary + self.fitter.section(notice_text()) <= draft.room.hard
        return fits and draft.state.warned in (None, self.newest)

    def _boundary(self, draft: _Draft) -> Boundary | None:
        """Where to evict up to, or None if nothing need or can go."""
        state, room = draft.state, draft.room
        spare = room.soft - draft.queued - draft.summary
        if 0 <= spare < room.recall and self._may_evict_for_recall(draft):
            spare -= recall.packed(draft.ranked, room.recall, self.options)[1]
        if spare >= 0 and not state.backlog:
            return None
        through, pinned = overflow(draft.window, draft.running, room, draft.summary or room.summary // 2, self.newest)
        if not state.backlog and not any(item.seq <= through and item.seq != pinned for item in state.queue):
            return None
        if draft.running and pinned is None and through < draft.running[0].seq:
            self.fitter.check(draft.running, room)  # A prompt that cannot be built must leave the tape as it is.
        return Boundary(max(through, state.start), pinned)

    def _may_evict_for_recall(self, draft: _Draft) -> bool:
        """Recall makes do with less, rather than cost a second eviction or a wait that the background can spare."""
        waits = self.options.background and self.options.summarizer and not unused(self.cache)
        return draft.state is self.state and not waits

    def _evictor(self, draft: _Draft) -> Evictor:
        return Evictor(self.journal, self.fitter.summary_limit(draft.room))

    def _finish(self, draft: _Draft, warning: bool) -> Context:
        state, options, limit = draft.state, self.options, self.fitter.limit
        query = self.incoming.message.text if self.incoming else None
        frame, left_out = (
            replace(self.frame, summary=state.eviction, notice=warning, query=query),
            draft.window.left_out,
        )
        layout, used = self.fitter.settle(frame, draft.window, draft.running, draft.room, draft.ranked, left_out)
        if layout.notice and state.warned is None:
            entry = Entry.new("warning", {"after": self.newest})
            self.journal.write(lambda sql, now: [entry] if now.warned is None else [], create=False)
        messages, tokens = render(layout), limit - draft.room.hard + used
        leave_note(messages, Note(limit, tokens, options.counter, self.cache.claims, state.turns + self.asking))
        evicted, unrecalled = state is not self.state, len(draft.ranked) - len(layout.recalled)
        facts = Facts(limit, tokens, self.tools, self.request.reserve, state.start, evicted, left_out, unrecalled)
        self.cache.unrecorded = partial(recording.record, state, layout, facts, options)
        return Context(messages, layout, facts, options)

    def _work_ahead(self, draft: _Draft) -> None:
        options, cache, background = self.options, self.cache, self.services.background
        if draft.pressed and options.summarizer and (boundary := foreseen(draft.window, draft.room)):
            self._evictor(draft).prepare(draft.state, boundary, background)
        recalling = options.recall and (draft.pressed or draft.state.start or options.recall_scope == "user")
        if recalling and options.embedder and (cache.indexing is None or cache.indexing.done):
            cache.indexing = Job(partial(self.services.index, self.journal))
            background.submit(cache.indexing)


def _system(state: State, request: Request, configured: str | None, guided: bool) -> Message | None:
    """One message of all the system text, with the first one's role and fields."""
    guide = Message.of("system", wording.GUIDE if guided else "")
    distinct: dict[str, Message] = {}
    for message in (request.system, Message.of("system", configured or ""), *state.instructions, guide):
        if message and message.text:
            distinct.setdefault(message.text, message)
    first = next(iter(distinct.values()), None)
    if first is None or len(distinct) == 1:
        return first
    return first.replace(content=reduce(Message.merged, distinct.values()).data["content"])


def _tool_name(schema: Mapping[str, Any]) -> object:
    function = schema.get("function")
    return str((function if isinstance(function, Mapping) else schema).get("name"))
