"""Assembles one prompt: reads the state, recalls, evicts if it must, and lays out the rest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from unlost.budget.handover import Note, leave_note
from unlost.errors import BudgetError
from unlost.memory import recall, recording, wording
from unlost.memory.background import Job
from unlost.memory.blocks import visible_blocks
from unlost.memory.context import Context, Facts
from unlost.memory.eviction import Evictor
from unlost.memory.fitting import Fitter
from unlost.memory.journal import Journal
from unlost.memory.layout import Layout, notice_text, render, summary_text
from unlost.memory.options import PRESSURE
from unlost.memory.services import Services
from unlost.memory.state import State
from unlost.memory.tool_specs import NAMES
from unlost.memory.trimming import Trimmer
from unlost.memory.window import Room, Window, foreseen, overflow, shape, size
from unlost.messages import Message
from unlost.storage.entries import Entry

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


def assemble(services: Services, journal: Journal, request: Request) -> Context:
    options, cache, state = journal.options, journal.cache, journal.read()
    asking, guided = request.query is not None, any(_tool_name(tool) in NAMES for tool in request.tools)
    blocks, shared = visible_blocks(journal, state)
    frame = Layout(_system(state, request, options.system, guided), request.inline_system, blocks, shared, state.anchor)
    trimmer = Trimmer(options.counter, state.tape and state.tape.id, guided, cache.trimmed)
    limit = request.max_tokens or options.max_tokens
    tools = options.counter.prompt([], request.tools) - options.framing if request.tools else 0
    fitter = Fitter.around(frame, options, trimmer, limit, tools, request.reserve)
    if sum(fitter.fixed.values()) > limit:
        raise BudgetError(limit, fitter.fixed)
    fillers = fitter.fillers(state, asking)
    incoming = None if request.query is None else fitter.question(request.query, fillers)
    room = fitter.room(fillers + (incoming.tokens if incoming else 0), cache.claims.total)
    notice = fitter.section(notice_text()) if guided else 0
    newest = state.queue[-1].seq if state.queue else 0

    for evictions in range(_EVICTIONS + 1):
        window = shape(state.queue, options, trimmer, asking=asking, run=request.run)
        running = fitter.running(window, room)
        question = request.query if asking else next((i.message.text for i in window.running[:1]), "")
        ranked = recall.candidates(services.finder, state, question or "", room.recall, options)
        queued = window.tokens + size(running)
        needed = queued + fitter.section(summary_text(state.eviction))
        # A model that can act on a warning gets one before the eviction, if there is any room to wait.
        warning = guided and not evictions and state.warned in (None, newest) and needed + notice <= room.hard
        warning = warning and bool(window.finished) and queued >= PRESSURE * room.queue and not state.backlog
        if warning or evictions == _EVICTIONS:
            break
        if (
            not state.backlog
            and needed + (recall.packed(ranked, room.recall, options)[1] if needed + room.recall > room.soft else 0)
            <= room.soft
        ):
            break
        boundary = overflow(window, running, room, newest)
        if not state.backlog and not any(i.seq <= boundary.through and i.seq != boundary.pinned for i in state.queue):
            break
        # Whatever raises for want of room must do so before anything is stored.
        if boundary.pinned is None and size(running) > room.hard:
            fitter.settle(frame, window, running, room, (), {})
        boundary = boundary._replace(through=max(boundary.through, state.start))
        state = Evictor(journal, fitter.summary_limit(room)).evict(state, boundary)

    left_out = dict(window.left_out)
    frame = replace(frame, summary=state.eviction, notice=warning, query=incoming and incoming.message.text)
    layout, used = fitter.settle(frame, window, running, room, ranked, left_out)
    if layout.notice and state.warned is None:
        journal.write(lambda sql, now: [Entry.new("warning", {"after": newest})] * (now.warned is None), create=False)
    if options.background:
        _work_ahead(services, journal, state, window, room, queued, fitter.summary_limit(room))

    messages, tokens = render(layout), limit - room.hard + used
    leave_note(messages, Note(limit, tokens, options.counter, cache.claims, state.turns + asking))
    facts = Facts(
        limit, tokens, tools, request.reserve, state.start, evictions > 0, left_out, len(ranked) - len(layout.recalled)
    )
    cache.unrecorded = partial(recording.record, state, layout, facts, options)
    return Context(messages, layout, facts, options)


def _system(state: State, request: Request, configured: str | None, guided: bool) -> Message | None:
    texts = [Message.of("system", text) for text in (configured, guided and wording.GUIDE) if text]
    given = [request.system] if request.system and request.system.text else []
    ordered = [*given, *texts[: bool(configured)], *state.instructions, *texts[bool(configured) :]]
    distinct = list({message.text: message for message in reversed(ordered)}.values())[::-1]
    if not distinct:
        return None
    return (
        distinct[0].replace(content=reduce(Message.merged, distinct).data["content"]) if distinct[1:] else distinct[0]
    )


def _tool_name(schema: Mapping[str, Any]) -> object:
    function = schema.get("function")
    return str((function if isinstance(function, Mapping) else schema).get("name"))


def _work_ahead(
    services: Services, journal: Journal, state: State, window: Window, room: Room, queued: int, summary_limit: int
) -> None:
    pressed = queued >= PRESSURE * room.queue
    if pressed and journal.options.summarizer and (boundary := foreseen(window, room)):
        Evictor(journal, summary_limit).prepare(state, boundary, services.background)
    cache = journal.cache
    worth_it = pressed or state.start or journal.options.recall_scope == "user"
    if (
        worth_it
        and journal.options.embedder
        and journal.options.recall
        and (cache.indexing is None or cache.indexing.done)
    ):
        cache.indexing = Job(partial(services.index, journal))
        services.background.submit(cache.indexing)
