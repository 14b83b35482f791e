"""Assembles one prompt: reads the state, recalls, evicts if it must, and fits the rest."""

import logging
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import Any, TypeVar

from unlost.content import Reasoning
from unlost.copying import altered, light_dataclass
from unlost.memory.background import Job
from unlost.memory.services import Services
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import Eviction, State
from unlost.memory.tools.specs import NAMES
from unlost.memory.window import aging, recall, recording, reminders, sections
from unlost.memory.window.context import Context
from unlost.memory.window.opening import Basis, opening
from unlost.memory.window.queue import Window, shortened, window_of
from unlost.memory.window.relief import Draft, Relief
from unlost.memory.window.room import Room, blank_summary
from unlost.memory.working.blocks import visible_blocks
from unlost.memory.working.notes import Standing, in_force
from unlost.messages import Message
from unlost.prompt.fitting import Rules, fit
from unlost.prompt.parts import Item, Recalled, Section, Turn, size
from unlost.prompt.prompt import Origin, Prompt
from unlost.prompt.roles import ACKNOWLEDGED, NO_QUESTION, NO_REPLY
from unlost.prompt.trimming import Trimmer
from unlost.storage.entries import Entry

logger = logging.getLogger("unlost")

T = TypeVar("T")


@light_dataclass(frozen=True)
class Inputs:
    """What a caller knows of the prompt that it asks for."""

    query: str | None = None
    system: Message | None = None
    """The caller's system message. It is not stored."""
    tools: Sequence[Mapping[str, Any]] = ()
    max_tokens: int | None = None
    reserve: int = 0
    """Tokens that the host adds outside these messages and tools."""
    inline_system: bool = False
    """Quote the system text in the first user turn, for a host that adds a system message of its own."""
    run: Collection[str] = ()
    """The keys of the running turn's messages. Those that other runs added after its question are not shown."""
    passing: bool = False
    """`max_tokens` is low for this prompt alone, so what does not fit is not evicted for good."""
    whole: bool = False
    """The limit is for the whole request, whatever is added later, as it is when memory has a Budget."""


def assemble(services: Services, journal: Journal, inputs: Inputs) -> Context:
    return _Assembly(services, journal, inputs).run()


class _Assembly:
    def __init__(self, services: Services, journal: Journal, inputs: Inputs) -> None:
        self.services, self.journal, self.inputs = services, journal, inputs
        self.options, self.cache, self.state = options, cache, state = journal.options, journal.cache, journal.read()
        self.guided = any(_tool_name(tool) in NAMES for tool in inputs.tools)
        self.limit = limit = inputs.max_tokens or options.max_tokens
        self.wording = wording = options.wording
        self.trimmer = Trimmer(options.counter, wording.read_more if self.guided else wording.see_message)
        self.rules = Rules(options.result_limit)
        self.incoming = (
            () if inputs.query is None else (Turn(Item.of(Message.of("user", inputs.query), options.counter)),)
        )

        blocks = self._steady("blocks", lambda: visible_blocks(journal, state))
        basis = Basis(inputs.system, state.instructions, self.guided, inputs.inline_system, *blocks, state.anchor)
        system, head, own, self.sources = self._kept("opening", basis, lambda: opening(basis, options))
        tools = options.counter.prompt([], inputs.tools) - options.framing if inputs.tools else 0
        user, whole = (state.tape or journal).owner, inputs.whole or options.budget is not None
        turn = state.turns + len(self.incoming)
        self.frame = frame = Prompt(
            options.counter,
            system=system,
            head=head,
            outside={"tools": tools, "reserved": inputs.reserve, "framing": options.framing},
            limit=limit,
            origin=Origin(journal.name, user, options.budget, limit, whole, turn, self.trimmer.hint, own),
        )
        self.fixed = frame.tokens
        if self.fixed > limit:
            fit(frame, self.rules)  # Raises, with each part's size.
        if options.recall_scope == "user" and cache.overhead is None and not user:
            logger.warning("recall_scope='user' needs a user, and %r has none. Open it with user=.", journal.name)
        cache.overhead = self.overhead = self.fixed - size(one for one in frame.head if one.region != "system")

    def run(self) -> Context:
        draft = self._draft(self.state)
        relief = Relief(
            self.journal, self.state, self.frame, self.rules, self.incoming, self.inputs.passing, self.overhead
        )
        warning = self.guided and relief.warns(draft)
        draft = draft if warning else relief.made_room(draft, self._draft)
        context = self._finish(draft, warning)
        if self.options.background and not self.inputs.passing:
            relief.prepare(draft, self.services.background)
            self._index_ahead(draft)
        return context

    def _summary(self, eviction: Eviction | None) -> Section | None:
        def make() -> Section | None:
            summary = sections.summary_section(eviction, self.wording)
            return summary and sections.counted(summary, self.options)

        return self._kept("summary section", eviction, make)

    def _kept(self, name: str, basis: object, make: Callable[[], T]) -> T:
        known: tuple[object, T] | None = self.cache.derived.get(name)
        if known is None or known[0] != basis:
            known = self.cache.derived[name] = basis, make()
        return known[1]

    def _draft(self, state: State) -> Draft:
        options, asking = self.options, bool(self.incoming)
        # The short turns that keep the roles alternating get room wherever the queue's ends may need one.
        fillers = [NO_QUESTION] if state.queue and state.queue[0].message.role != "user" else []
        if asking and (state.running or not state.queue or state.queue[-1].message.role != "assistant"):
            fillers.append(max(NO_REPLY, ACKNOWLEDGED, key=options.measure))
        taken = self.fixed + size(self.incoming) + sum(options.framing + options.measure(text) for text in fillers)
        blank = self._kept("blank summary", None, lambda: blank_summary(options))
        room = Room.of(self.limit - taken, state.claimed, self.limit, blank, options)
        summary = self._summary(state.eviction)
        window = window_of(state.queue, options, self.cache.derived, asking=asking, run=self.inputs.run)
        if options.shorten_answers:
            window = aging.with_leads(window, state.shortened, options, self.cache.derived)
        if options.keep_results:
            window = aging.with_masks(window, options.keep_results, self.trimmer)
        standing = in_force(self.journal, state)
        notes = self._notes(state, standing)
        held = size(filter(None, (notes, summary)))
        window = shortened(window, room, held, options, self.trimmer)
        recalled = partial(self._recalled, state, window, room)
        return Draft(state, room, window, standing, notes, summary, recalled, held, held + size(window.turns))

    def _notes(self, state: State, notes: tuple[Standing, ...]) -> Section | None:
        """Its size does not follow the question's, so it changes only when the notes do."""
        limit = self.options.notes_limit(min(self.limit, self.options.max_tokens) - self.fixed)
        far = self._kept("evicted notes", (notes, state.start), lambda: reminders.before(notes, state.start))
        return self._kept(
            "notes section", (far, limit), lambda: reminders.at_head(far, self.journal.name, limit, self.options)
        )

    def _steady(self, name: str, make: Callable[[], T]) -> T:
        """As at the running turn's first step, if the model has reasoned since: a change would void its reasoning."""
        state, asked = self.state, None if self.incoming else self.state.running
        basis = asked and (state.tape and state.tape.id, asked.seq, state.start, state.erased)
        known: tuple[object, T] | None = self.cache.derived.get(name)
        if not (known and basis and known[0] == basis and _has_reasoned(state.queue, asked)):
            known = self.cache.derived[name] = basis, make()
        return known[1]

    def _recalled(self, state: State, window: Window, room: Room) -> list[Recalled]:
        """The steps of a tool loop share one search, which also keeps their prefix the same."""
        current, past = next(iter(self.incoming), window.running), (state.start, state.shortened, state.reset_at)
        asked = current.user if current and current.user and current.user.seq else None
        basis = asked and (state.tape and state.tape.id, asked, past, state.erased)
        known: tuple[object, list[Recalled]] = self.cache.derived.get("recalled", (None, []))
        if not (current and current.rest and basis and known[0] == basis):
            turns = window.turns + self.incoming if current else ()
            found = recall.candidates(
                self.services.finder, state, turns, room.most_recalled, self.options, self.cache.derived
            )
            known = self.cache.derived["recalled"] = basis, found
        return known[1]

    def _finish(self, draft: Draft, warning: bool) -> Context:
        state, options, room = draft.state, self.options, draft.room
        prompt = altered(
            self.frame,
            head=(*self.frame.head, draft.notes) if draft.notes else self.frame.head,
            summary=draft.summary,
            turns=draft.window.turns + self.incoming,
            tail=(sections.counted(sections.notice_section(self.wording), options),) if warning else (),
            incoming=bool(self.incoming),
            left_out=draft.window.left_out,
        )
        prompt = fit(prompt, self.rules)[0]
        warning, spare = bool(prompt.tail), room.soft - max(draft.used + size(prompt.tail), room.hard + prompt.excess)
        if reminder := self._steady("reminder", lambda: self._reminder(draft, spare)):
            prompt = altered(prompt, tail=(reminder, *prompt.tail)) if reminder.tokens <= spare else prompt
        if draft.ranked:
            restated = {one.text for one in reminder.passages} if reminder else ()
            ranked = [one for one in draft.ranked if one.text not in restated] if restated else draft.ranked
            spare -= reminder.tokens if reminder else 0
            prompt = altered(prompt, recalled=recall.packed(ranked, min(room.most_recalled, spare), options))
        if warning and state.warned is None:
            entry = Entry.new("warning", {"after": self.state.queue[-1].seq})
            self.journal.write(lambda sql, now: [entry] if now.warned is None else [], create=False)
        sources = self.sources._replace(
            summary=state.eviction,
            start=state.start,
            evicted=state.start != self.state.start,
            found=len(draft.ranked),
            ranked=draft.ranked,
        )
        self.cache.unrecorded = partial(recording.record, state, prompt, sources, options)
        return Context(prompt, sources)

    def _reminder(self, draft: Draft, spare: int) -> Section | None:
        """Of the notes whose messages stand far from the question."""
        state, turns = draft.state, draft.window.turns + self.incoming
        basis = draft.standing, max(state.start, state.shortened)
        far = self._kept("restatable", basis, lambda: reminders.restatable(reminders.before(*basis)))
        if len(turns) < 2 or not far.notes:
            return None
        recalled, room = {one.text for one in draft.ranked[:8]}, min(spare, max(120, self.limit // 20), 250)
        return reminders.at_tail(far, turns[-1].words, recalled, self.journal.name, room, self.options)

    def _index_ahead(self, draft: Draft) -> None:
        options, cache, background = self.options, self.cache, self.services.background
        recalling = options.recall != 0 and (draft.pressed or draft.state.start or options.recall_scope == "user")
        if recalling and options.embedder and (cache.indexing is None or cache.indexing.done):
            cache.indexing = Job(partial(self.services.index, self.journal))
            background.submit(cache.indexing)


def _has_reasoned(queue: Sequence[Item], since: Item | None) -> bool:
    steps = takewhile(lambda item: item is not since, reversed(queue))
    return any(isinstance(part, Reasoning) for item in steps for part in item.message.parts)


def _tool_name(schema: Mapping[str, Any]) -> object:
    function = schema.get("function")
    return str((function if isinstance(function, Mapping) else schema).get("name"))
