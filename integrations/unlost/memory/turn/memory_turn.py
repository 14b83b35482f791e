"""Memory's part in one turn: it supplies the history of each request, and stores the reply with that request's record.

A turn may build its prompt more than once. A template or an engine needs the history before the rest of the request
exists, so `hand_out` builds that alone. A plugin that later sees the whole request builds it again, as does a retry.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TypeVar

from unlost.memory import writing
from unlost.memory.services import Services
from unlost.memory.tape import local_files
from unlost.memory.tape.journal import Journal, Recorder
from unlost.memory.tape.state import State
from unlost.memory.turn import app_text, passage_room
from unlost.memory.turn.settings import TurnSettings
from unlost.memory.turn.size import PromptSize, size_of, stated_window
from unlost.memory.window import recording
from unlost.memory.window.assembly import Assembled, assemble
from unlost.memory.window.context import Context
from unlost.memory.window.drafts import Searches
from unlost.memory.window.inputs import Inputs
from unlost.messages.message import Message, name_of
from unlost.prompt.framing import Frame, apply_frame
from unlost.prompt.parts import CountedMessage
from unlost.prompt.passages import NO_PASSAGES, Passages
from unlost.prompt.prompt import Prompt, RoleOrder
from unlost.providers.calibration import TokenCalibration
from unlost.request.building import BuiltRequest, build_request
from unlost.request.formats import MessageFormat
from unlost.request.pending import AppRequest
from unlost.storage import entries
from unlost.storage.entries import Entry
from unlost.support.calls import in_event_loop
from unlost.tokens.budget import Budget
from unlost.tokens.counter import FULL_PRICE, cached_count, tool_tokens, with_prices

T = TypeVar("T")

_NO_SIZE_WARNING = (
    "Memory has no size, and sees no model that declares one, so it keeps prompts to {:,} tokens. Pass "
    "budget=unlost.Budget(window, reply=...) or max_tokens= to unlost.Memory."
)


class MemoryTurn:
    """One turn of a conversation. Adapters call it, and so does `build_request`. Each call may block.

    Every build starts from the conversation as the first build found it, whatever other writers have added since.
    """

    def __init__(
        self, services: Services, journal: Journal, settings: TurnSettings, state: State | None = None
    ) -> None:
        self._services = services
        self._journal = journal
        self.settings = settings
        self.was_sent = False
        """Whether a plugin has seen a whole request of this turn."""
        self._state = state
        self._first_start: int | None = None
        """Where the queue started before the first build. If that has moved, this turn has evicted."""
        self._searches: Searches = {}
        self._assembled: Assembled | None = None
        self._recorder: Recorder | None = None
        self._postponed: PromptSize | None = None
        """The size of the last build, if that left its eviction for `settle`."""
        self._handed_question = ""
        self._passages: dict[int, str] = {}
        """The texts of the passages, by their index among the retriever's results."""
        self._passages_sent = 0
        self._app_tokens_at_hand_out = 0
        """What the host's own text took of the limit when the history was handed out."""

    @property
    def calibration(self) -> TokenCalibration:
        """A turn that stores nothing gets a copy, since its model may count unlike the conversation's own."""
        calibration = self._journal.cache.calibration
        return calibration if self.settings.stores else replace(calibration)

    @property
    def budget(self) -> Budget | None:
        return self._journal.options.budget

    @property
    def passages(self) -> Passages:
        return self._assembled.prompt.passages if self._assembled else NO_PASSAGES

    def use_passages(self, texts: Sequence[str]) -> None:
        """Puts these passages into every request of the turn, as far as they fit. They are given best first."""
        self._passages = {index: text for index, text in enumerate(texts) if text.strip()}

    def sources(self, found: Sequence[T]) -> list[T]:
        """Returns those of the retriever's results that were in the last request, in the order of their numbers."""
        indexes = self._assembled.sources.passages if self._assembled else ()
        with_text = [found[index] for index in self._passages]
        return [with_text[index] for index in indexes[: self._passages_sent]]

    def hand_out(self, format: MessageFormat[T], request: AppRequest | None = None) -> BuiltRequest[T]:
        """Builds the history alone, for a framework to put its own text around."""
        request = request or AppRequest()
        request = replace(request, memory=self, frame=request.frame or Frame(), history_only=True)
        return build_request([], format, request)

    def context(self, prompt: Prompt | None = None) -> Context:
        """Describes a prompt that this turn has just built or, by default, all that memory assembled for it."""
        assert self._assembled is not None
        return Context(prompt or self._assembled.prompt, self._assembled.sources)

    def window_for(self, request: AppRequest) -> int | None:
        """Returns memory's limit if that covers the whole request, or None if it covers only the history."""
        size = size_of(request, self.settings, self._journal, self._services)
        return size.tokens if size.is_whole_request else None

    def assemble(
        self, request: AppRequest, frame: Frame, window: int | None, calibration: TokenCalibration, wanted: int
    ) -> Prompt:
        """Returns the prompt for one request, for `build_request` to fit and render.

        Args:
            frame: The app's own text around the history.
            window: The limit of the whole request, if one is known.
            wanted: Tokens to leave free for other plugins.
        """
        frame = self._store_steps(request, frame)
        size = size_of(request, self.settings, self._journal, self._services)
        inputs = self._inputs(request, frame, size, window, calibration, wanted)
        assembled = self._reused(inputs) or self._assemble(size, inputs)
        self._postponed = size if inputs.read_only and self.settings.stores else None
        if not request.history_only and self.settings.stores:
            self._journal.cache.window = stated_window(request, self._journal.options)
        return self._in_frame(assembled, request, frame, inputs)

    def record(self, prompt: Prompt, *, is_whole_request: bool) -> None:
        """Remembers the finished prompt. Its record is written later, together with the reply."""
        self.was_sent = self.was_sent or is_whole_request
        self._passages_sent = len(prompt.passages.texts)
        if prompt.incoming:
            self._handed_question = prompt.turns[-1].words
        last = self._assembled
        if last and self.settings.stores and self.settings.records:
            self._recorder = partial(recording.record, last.state, prompt, last.sources, last.options, is_whole_request)
            self._journal.cache.unrecorded = self._recorder

    def settle(self) -> None:
        """Carries out any eviction that the last build postponed. Call it before the reply is stored."""
        size, assembled = self._postponed, self._assembled
        if size is None or assembled is None:
            return
        self._postponed = None
        if not self.was_sent and assembled.prompt.shown:  # No plugin followed the hand-out, so expect none next time.
            self._journal.cache.window = None
        if assembled.is_simulated or size.options.background:
            self._assemble(size, assembled.inputs._replace(read_only=False))
            self._assembled = assembled  # This is still the one that was sent.

    def store(
        self,
        messages: Sequence[Message],
        keys: writing.Keys | None = None,
        *,
        source: str | None = None,
        asked: Sequence[Entry] = (),
    ) -> None:
        """Stores the reply with the record of its request. `asked` is a question that was held back until now."""
        if self.settings.stores:
            self.settle()
            writing.add(self._journal, messages, keys=keys, source=source, before=asked, recorder=self._recorder)

    def _store_steps(self, request: AppRequest, frame: Frame) -> Frame:
        """Has an agent store its new steps, so that they are part of the history. Returns the frame without them."""
        store_steps = self.settings.store_steps
        if store_steps is None or not request.calls_tools or frame.question:
            return frame
        run = store_steps(frame.new)
        if run is None:
            return frame
        self._state = None
        self.settings = self.settings._replace(run=run, records=True)
        return replace(frame, new=())

    def _inputs(
        self,
        request: AppRequest,
        frame: Frame,
        size: PromptSize,
        window: int | None,
        calibration: TokenCalibration,
        wanted: int,
    ) -> Inputs:
        """Works out the limit, what the app's text takes of it, and whether this build may evict."""
        settings = self.settings
        prices = FULL_PRICE if request.attempts.overflow else calibration.prices
        counter = with_prices(size.options.counter, prices)
        question = self._unstored_question(request, frame)
        inline_system = settings.has_own_system and (request.history_only or request.passages_in_system)
        reserve = settings.reserve if request.history_only else 0

        # Assembly itself counts the tools, the question, and a system message that it joins. `other_text` is the rest.
        other_text = app_text.tokens_around(frame, question, counter)
        other_text += app_text.growth_by_edits(frame, self._state.queue if self._state else (), counter)
        system_tokens = cached_count(frame.system, counter) if frame.system else 0
        app_tokens = other_text + system_tokens + tool_tokens(counter, request.tools)
        if inline_system:
            other_text += system_tokens
        if request.history_only:
            self._app_tokens_at_hand_out = app_tokens + reserve

        if size.is_whole_request:
            limit = window or 0
        else:  # The limit is for what memory hands out, so whatever the app adds later comes on top of it.
            added_later = max(0, app_tokens - self._app_tokens_at_hand_out)
            limit = calibration.limit(size.tokens) + added_later
            limit = min(limit, window or limit)

        postpones_eviction = self._postpones_eviction(request, size)
        if request.history_only and settings.precedes_passages and (size.is_whole_request or size.is_assumed):
            other_text += passage_room.engine_tokens(limit)
            if self._resumes_full_window(size):
                other_text += passage_room.passage_tokens(limit, self._journal.options)
                postpones_eviction = True

        return Inputs(
            query=question,
            speaker=name_of(frame.question) if frame.question else "",
            system=None if inline_system else frame.system,
            tools=request.tools,
            max_tokens=limit,
            reserve=reserve,
            app_text=other_text + wanted,
            passages=tuple(self._passages.values()),
            inline_system=inline_system,
            given_instructions=() if inline_system else app_text.system_texts(frame),
            run={writing.stored_key(key) for key in settings.run},
            counter=counter,
            role_order=RoleOrder.ALTERNATING if request.target.alternates else settings.role_order,
            has_temporary_limit=settings.max_tokens is not None and settings.max_tokens < size.options.max_tokens,
            read_only=postpones_eviction or not settings.stores,
        )

    def _unstored_question(self, request: AppRequest, frame: Frame) -> str | None:
        """Returns the user's own words in a question that is not stored. A template may have put text around them."""
        if frame.question is None:
            return self.settings.question if request.history_only else None
        text = frame.question.text
        for words in (self.settings.question, self._handed_question, request.question):
            if words and words.strip() and words.strip() in text:
                return words
        return text

    def _postpones_eviction(self, request: AppRequest, size: PromptSize) -> bool:
        """A hand-out leaves the eviction to a plugin that will see the whole request, if one is to be expected."""
        settings = self.settings
        if request.history_only:
            last_turn_had_plugin = settings.precedes_passages and self._journal.cache.window
            size_may_yet_be_stated = size.is_assumed and not settings.is_final
            if last_turn_had_plugin or size_may_yet_be_stated:
                return True
        return settings.never_blocks_loop and in_event_loop()

    def _resumes_full_window(self, size: PromptSize) -> bool:
        """Whether this is the process's first prompt for a full window, so that nobody knows if a plugin follows."""
        is_first_prompt = self._journal.cache.free_tokens is None
        return is_first_prompt and bool(self._read_state(size).start)

    def _reused(self, inputs: Inputs) -> Assembled | None:
        """Returns the turn's last assembly, if only the app's text has changed and there is room for that."""
        last = self._assembled
        if last is None or self._state is None:
            return None
        room = inputs.max_tokens - inputs.app_text
        room_before = last.inputs.max_tokens - last.inputs.app_text
        if last.prompt.tokens > room or room > room_before:  # It does not fit, or more would fit now.
            return None
        if inputs._replace(app_text=last.inputs.app_text, max_tokens=last.inputs.max_tokens) != last.inputs:
            return None
        return last._replace(prompt=replace(last.prompt, limit=inputs.max_tokens))

    def _assemble(self, size: PromptSize, inputs: Inputs) -> Assembled:
        if size.is_assumed and not inputs.read_only:
            self._services.warn_once(_NO_SIZE_WARNING.format(size.tokens))
        assembled = assemble(self._services, self._journal_for(size), self._read_state(size), inputs, self._searches)
        if not assembled.is_simulated:
            self._state = assembled.state
        sources = assembled.sources._replace(evicted=assembled.state.start != self._first_start)
        self._assembled = assembled._replace(sources=sources)
        return self._assembled

    def _in_frame(self, assembled: Assembled, request: AppRequest, frame: Frame, inputs: Inputs) -> Prompt:
        """Puts the app's text back around the assembled prompt, as far as that text exists yet."""
        prompt = assembled.prompt
        if prompt.memory and inputs.query is None:
            first_reply = self._evicted_first_reply(assembled)
            if first_reply:
                prompt = replace(prompt, memory=replace(prompt.memory, first_reply=first_reply))
        if inputs.inline_system and frame.system:
            prompt = replace(prompt, system=CountedMessage.of(frame.system, inputs.counter))

        is_bare_history = request.history_only and not frame.new
        if is_bare_history and prompt.incoming:  # Passages stand by the question, which the host has yet to add.
            prompt = replace(prompt, passages=NO_PASSAGES)
        if request.history_only and self.settings.precedes_passages:
            window = self._journal.cache.window
            if window is None:  # No plugin built the last request, so none would restore the history.
                return prompt
            return passage_room.with_room_for_passages(prompt, window, self._journal.options)
        if is_bare_history:
            return prompt
        return apply_frame(prompt, frame, inputs.query)

    def _evicted_first_reply(self, assembled: Assembled) -> Message | None:
        """Returns the reply that opened the running tool loop, if it was evicted. A provider may need its reasoning."""
        state, turns = assembled.state, assembled.prompt.turns
        question = turns[-1].user if turns and turns[-1].rest else None
        if question is None or state.eviction is None or state.eviction.pinned != question.seq:
            return None
        line = entries.clipped(state.line, question.seq, state.eviction.through)
        first = self._services.database.read(lambda sql: next(entries.read(sql, line, entries.MESSAGES), None))
        return local_files.sendable(first) if first else None

    def _journal_for(self, size: PromptSize) -> Journal:
        if size.options is self._journal.options:
            return self._journal
        return replace(self._journal, options=size.options)

    def _read_state(self, size: PromptSize) -> State:
        if self._state is None or self._state.is_short_of(size.options):
            self._state = self._journal_for(size).read()
        if self._first_start is None:
            self._first_start = self._state.start
        return self._state
