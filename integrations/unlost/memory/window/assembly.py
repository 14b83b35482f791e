"""Assembles memory's part of one prompt: recalls, and evicts if it must. `build_request` fits the result."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, NamedTuple, TypeVar

from unlost.memory import sections
from unlost.memory.allocation import HeadLimits, TokenAllocation
from unlost.memory.background import Job
from unlost.memory.earlier import earlier_section
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.summaries.log import Log
from unlost.memory.summaries.writer import HEADING
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.memory.tool_specs import NAMES
from unlost.memory.window import recall, reminders, retrieved
from unlost.memory.window.eviction_planner import Draft, EvictionPlanner
from unlost.memory.window.fixed_parts import Basis, opening
from unlost.memory.window.inputs import Inputs
from unlost.memory.window.queue import Window, window_of, with_cut_results, with_masks
from unlost.memory.window.recalled_units import RecallResult
from unlost.memory.window.sources import Sources
from unlost.memory.window.thread_window import Constructed, Constructor
from unlost.memory.working.blocks import visible_blocks
from unlost.memory.working.notes import ActiveNote, active_notes
from unlost.messages.content import Reasoning
from unlost.messages.message import Message
from unlost.prompt.fitting import FitOptions, fit
from unlost.prompt.parts import CountedMessage, Section, Turn, total_tokens
from unlost.prompt.prompt import MemoryInfo, Prompt, RoleOrder
from unlost.prompt.quotes import Quote
from unlost.prompt.trimming import Trimmer
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY
from unlost.storage.entries import Entry
from unlost.tokens.counter import tool_tokens

logger = logging.getLogger("unlost")

T = TypeVar("T")

Searches = dict[object, RecallResult]
"""What recall has found for one turn, so that a second build of it does not search again."""


class Assembled(NamedTuple):
    prompt: Prompt
    sources: Sources
    state: State
    """The conversation after any eviction."""
    is_pretended: bool
    """Whether room was made for this prompt alone, so that `state` is not on the tape."""
    options: Options
    inputs: Inputs


def assemble(services: Services, journal: Journal, state: State, inputs: Inputs, searches: Searches) -> Assembled:
    return _Assembly(services, journal, state, inputs, searches).run()


class _Assembly:
    def __init__(self, services: Services, journal: Journal, state: State, inputs: Inputs, searches: Searches) -> None:
        self.services = services
        self.journal = journal
        self.state = state
        self.inputs = inputs
        self.searches = searches
        self.options = journal.options
        self.cache = journal.cache
        self.wording = self.options.wording
        self.limit = inputs.max_tokens
        self.guided = any(_tool_name(tool) in NAMES for tool in inputs.tools)
        self.trimmer = Trimmer(inputs.counter, self.wording.read_more if self.guided else self.wording.see_message)
        self.rules = FitOptions(self.options.result_limit)
        self.incoming: tuple[Turn, ...] = ()
        if inputs.query is not None:
            asked = Message.of("user", inputs.query)
            asked = asked.replace(name=inputs.speaker) if inputs.speaker else asked
            self.incoming = (Turn(CountedMessage.of(asked, inputs.counter)),)
        self.frame, self.sources = self._fixed_parts()
        self.fixed = self.frame.tokens
        self.overhead = self.fixed - total_tokens(one for one in self.frame.head if one.region != "system")
        self.retrieved = self._retrieved() if inputs.passages else retrieved.Chosen()

    def run(self) -> Assembled:
        inputs, options = self.inputs, self.options
        if self.fixed > self.limit:
            fit(self.frame, self.rules)  # Raises, with each part's size.
        owner = (self.state.tape or self.journal).owner
        if options.recall_scope == "user" and self.cache.free_tokens is None and not owner:
            logger.warning("recall_scope='user' needs a user, and %r has none. Open it with user=.", self.journal.name)
        if self.cache.free_tokens is None or not inputs.read_only:
            self.cache.free_tokens = options.max_tokens - self.overhead

        planner = EvictionPlanner(
            self.journal,
            self.state,
            self.frame,
            self.rules,
            self.incoming,
            overhead=self.overhead,
            passing=inputs.passing,
            read_only=inputs.read_only,
        )
        draft = self._draft(self.state)
        warning = self.guided and planner.warns(draft)
        if not warning:
            draft = planner.made_room(draft, self._draft)
        shown, start = self._constructed(draft) if options.select == "relevant" else (draft, draft.state.start)
        prompt = self._finish(shown, warning)
        if options.background and not (inputs.passing or inputs.read_only):
            planner.prepare(draft, self.services.background)
            self._index_ahead(draft)
        state = draft.state
        sources = self.sources._replace(
            eviction=state.eviction,
            summaries=state.summaries,
            earlier=state.earlier,
            start=start,
            cites=self.guided,
            conversation=self.journal.name,
            found=len(shown.recollection.hits),
            found_seqs=shown.recollection.own_seqs(),
            passages=self.retrieved.indexes,
        )
        return Assembled(prompt, sources, state, planner.has_pretended, options, inputs)

    def _fixed_parts(self) -> tuple[Prompt, Sources]:
        """The prompt with no history in it: the parts that never give way."""
        inputs, options, state = self.inputs, self.options, self.state
        blocks, shared = self._steady("blocks", lambda: visible_blocks(self.journal, state))
        basis = Basis(
            inputs.system,
            inputs.given_instructions,
            state.instructions,
            self.guided,
            inputs.inline_system,
            blocks,
            shared,
            state.anchor,
        )
        system, head, instructions, sources = self._kept("opening", basis, lambda: opening(basis, options))
        tools = tool_tokens(options.counter, inputs.tools)
        memory = MemoryInfo(
            conversation=self.journal.name,
            user=(state.tape or self.journal).owner,
            turn=state.turns + len(self.incoming),
            hint=self.trimmer.hint,
            instructions=instructions,
            adds_system_text=bool(options.system) or self.guided,
            caches=options.cache_breakpoints,
            related=self.services.vectors.related if self.services.vectors else None,
        )
        prompt = Prompt(
            inputs.counter,
            system=system,
            head=head,
            outside={"tools": tools, "reserved": inputs.reserve, "framing": options.framing},
            limit=self.limit,
            role_order=inputs.role_order,
            memory=memory,
        )
        return prompt, sources

    def _retrieved(self) -> retrieved.Chosen:
        state, inputs = self.state, self.inputs
        free = self.limit - self.fixed - total_tokens(self.incoming) - inputs.app_text
        is_full = state.eviction is not None or state.backlog
        question = inputs.query or (state.running.message.text if state.running else "")
        return retrieved.chosen(
            inputs.passages, question, free, free if is_full else total_tokens(state.queue), self.options
        )

    def _summary(self, log: Log) -> Section | None:
        """A log that could not be condensed is shown only in part, so that it does not crowd out the rest."""
        if not log:
            return None
        limits, options = self._head_limits(), self.options
        room = limits.summaries * 3 // 2 if limits.summaries else limits.earlier

        def make() -> Section | None:
            shown = [log[0]]
            left = room - options.measure(log[0].text) - HEADING
            for summary in reversed(log[1:]):
                if (left := left - options.measure(summary.text) - HEADING) < 0:
                    break
                shown.append(summary)
            section = sections.summary_section(tuple(sorted(shown)), self.wording, cites=self.guided)
            return section and sections.counted(section, options)

        return self._kept("summary section", (log, room, self.guided), make)

    def _head_limits(self) -> HeadLimits:
        return HeadLimits.of(min(self.limit, self.options.max_tokens) - self.fixed, self.options)

    def _kept(self, name: str, basis: object, make: Callable[[], T]) -> T:
        known: tuple[object, T] | None = self.cache.derived.get(name)
        made = make() if known is None or known[0] != basis else known[1]
        self.cache.derived[name] = basis, made  # The same objects are compared much sooner than equal ones.
        return made

    def _draft(self, state: State) -> Draft:
        options, asking = self.options, bool(self.incoming)
        # The short turns that keep the roles alternating get room wherever the queue's ends may need one.
        opens_with_reply = state.queue and state.queue[0].message.role != "user"
        fillers = [NO_QUESTION] if opens_with_reply and self.inputs.role_order is RoleOrder.ALTERNATING else []
        if asking and (state.running or not state.queue or state.queue[-1].message.role != "assistant"):
            fillers.append(max(NO_REPLY, ACKNOWLEDGED, key=options.measure))
        taken = (
            self.fixed + total_tokens(self.incoming) + sum(options.framing + options.measure(text) for text in fillers)
        )
        app_text = self.inputs.app_text + self.retrieved.passages.tokens
        room = TokenAllocation.of(self.limit - taken, app_text, self.limit, options)
        window = window_of(
            state.queue, options, self.inputs.counter, self.cache.derived, asking=asking, run=self.inputs.run
        )
        if options.keep_results:
            window = with_masks(window, options.keep_results, self.trimmer)
        notes = active_notes(self.journal, state)
        summary, earlier = self._summary(state.summaries), self._earlier(state, notes)
        held = total_tokens(filter(None, (summary, earlier)))
        window = with_cut_results(window, room, held, options, self.trimmer)
        recalled = partial(self._recalled, state, window, room)
        return Draft(state, room, window, notes, summary, earlier, recalled, held, held + total_tokens(window.turns))

    def _constructed(self, draft: Draft) -> tuple[Draft, int]:
        """The draft with the question's thread in place of the queue, and the seq after which that was looked for.

        A whole thread needs nothing of the other subjects. Otherwise the summaries and the earlier words stay, and
        recall looks at every message that is not shown.
        """
        state, running = draft.state, draft.window.running
        question = next(iter(self.incoming), running)
        if question is None or question.user is None:
            return draft, state.start
        constructor = Constructor(self.journal, state, draft.window, question, self.trimmer)
        room = draft.room.capacity - (running.tokens if running else 0)
        has_lost_steps = bool(state.eviction and state.eviction.pinned)

        def with_head(summary: Section | None, quotes: tuple[Quote, ...]) -> tuple[Constructed, Section | None]:
            """Turns that go add their notes to the head, so its size is that with no turn shown."""
            quoted = replace(state, earlier=quotes)
            most = total_tokens(
                filter(None, [summary, self._earlier(quoted, constructor.within(0).notes, "all notes")])
            )
            made = constructor.within(room - most)
            return made, self._earlier(quoted, made.notes, "other notes")

        summary = None
        made, earlier = with_head(None, ())
        if has_lost_steps or not made.is_complete:
            summary = draft.summary
            made, earlier = with_head(summary, state.earlier)
        unshown = frozenset(() if made.is_complete else made.window.left_out.keys() - draft.window.left_out.keys())
        recalled = partial(self._recalled, state, made.window, draft.room, unshown)
        held = total_tokens(filter(None, [summary, earlier]))
        used = held + total_tokens(made.window.turns)
        return Draft(state, draft.room, made.window, made.notes, summary, earlier, recalled, held, used), made.start

    def _earlier(self, state: State, notes: tuple[ActiveNote, ...], name: str = "earlier section") -> Section | None:
        """Its size does not follow the question's, so it changes only at an eviction or when a note does."""
        if not notes and not state.earlier:
            return None
        options, cites = self.options, self.guided
        limits = self._head_limits()
        basis = notes, state.earlier, state.eviction, limits, cites
        return self._kept(name, basis, lambda: earlier_section.section(state, notes, limits, options, cites=cites))

    def _steady(self, name: str, make: Callable[[], T]) -> T:
        """As at the running turn's first step, if the model has reasoned since: a change would void its reasoning."""
        state, asked = self.state, None if self.incoming else self.state.running
        basis = asked and (state.tape and state.tape.id, asked.seq, state.start, state.erased)
        known: tuple[object, T] | None = self.cache.derived.get(name)
        if not (known and basis and known[0] == basis and _has_reasoned(state.queue, asked)):
            known = self.cache.derived[name] = basis, make()
        return known[1]

    def _recalled(
        self, state: State, window: Window, room: TokenAllocation, unshown: frozenset[int] | None = None
    ) -> RecallResult:
        """The steps of a tool loop share one search, which also keeps their prefix the same.

        `unshown` are the messages of the queue that a constructed prompt leaves to recall.
        """
        current, past = next(iter(self.incoming), window.running), (state.start, state.reset_at)
        asked = current.user if current and current.user and current.user.seq else None
        basis = asked and (state.tape and state.tape.id, asked, past, state.erased)
        name = "recalled" if unshown is None else "recalled beside thread"
        known: tuple[object, RecallResult] = self.cache.derived.get(name, (None, None))
        if current and current.rest and basis and known[0] == basis:
            return known[1]
        search = current and current.words, past, name
        if search not in self.searches:
            turns = window.turns + self.incoming if current else ()
            self.searches[search] = recall.candidates(
                self.services.finder, state, turns, room.most_recalled, self.options, self.cache.derived, unshown or ()
            )
        if basis:
            self.cache.derived[name] = basis, self.searches[search]
        return self.searches[search]

    def _finish(self, draft: Draft, warning: bool) -> Prompt:
        state, options, room = draft.state, self.options, draft.room
        prompt = replace(
            self.frame,
            summary=draft.summary,
            earlier=draft.earlier,
            turns=draft.window.turns + self.incoming,
            tail=(sections.counted(sections.notice_section(self.wording), options),) if warning else (),
            incoming=bool(self.incoming),
            left_out=draft.window.left_out,
        )
        spare = room.soft - max(draft.used + total_tokens(prompt.tail), room.hard + prompt.excess)
        if reminder := self._steady("reminder", lambda: self._reminder(draft, spare)):
            prompt = replace(prompt, tail=(reminder, *prompt.tail)) if reminder.tokens <= spare else prompt
        spare -= reminder.tokens if reminder else 0
        # A block of code is of use only whole, so the best match may take more than recall's share.
        for_best = min(spare, room.soft // 2) if options.recall is None else 0
        recalled = draft.recollection.section(min(room.most_recalled, spare), draft.earlier, options, for_best=for_best)
        if recalled:
            prompt = replace(prompt, recalled=recalled)
        if self.retrieved.passages.texts:
            prompt = replace(prompt, passages=self.retrieved.passages)
        if warning and state.warned is None and not self.inputs.read_only:
            entry = Entry.new("warning", {"after": self.state.queue[-1].seq})
            self.journal.write(lambda sql, now: [entry] if now.warned is None else [], create=False)
        return prompt

    def _reminder(self, draft: Draft, spare: int) -> Section | None:
        turns = draft.window.turns + self.incoming
        notes = self._kept("restatable", draft.notes, lambda: reminders.restatable(draft.notes))
        if len(turns) < 2 or not notes:
            return None
        return reminders.at_tail(notes, turns, min(spare, max(120, self.limit // 20), 250), self.options)

    def _index_ahead(self, draft: Draft) -> None:
        options, cache, background = self.options, self.cache, self.services.background
        recalling = options.recall != 0 and (draft.pressed or draft.state.start or options.recall_scope == "user")
        if recalling and options.embedder and (cache.indexing is None or cache.indexing.done):
            cache.indexing = Job(partial(self.services.index, self.journal))
            background.submit(cache.indexing)


def _has_reasoned(queue: Sequence[CountedMessage], since: CountedMessage | None) -> bool:
    steps = takewhile(lambda item: item is not since, reversed(queue))
    return any(isinstance(part, Reasoning) for item in steps for part in item.message.parts)


def _tool_name(schema: Mapping[str, Any]) -> object:
    function = schema.get("function")
    return str((function if isinstance(function, Mapping) else schema).get("name"))
