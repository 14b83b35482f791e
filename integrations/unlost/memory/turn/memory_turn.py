"""Memory's part in one turn's requests: how large they may be, the history that they hold, and their record."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from unlost.memory import writing
from unlost.memory.options import Options
from unlost.memory.services import Services
from unlost.memory.tape import local_files
from unlost.memory.tape.journal import Journal, Recorder
from unlost.memory.tape.state import State
from unlost.memory.turn.settings import TurnSettings
from unlost.memory.window import recording
from unlost.memory.window.assembly import Assembled, Searches, assemble
from unlost.memory.window.context import Context
from unlost.memory.window.inputs import Inputs
from unlost.messages.message import Message, name_of
from unlost.prompt.fitting import FitOptions, make_room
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
from unlost.tokens.budget import QUESTION_SHARE, Budget
from unlost.tokens.counter import FULL_PRICE, TokenCounter, cached_count, tool_tokens, with_prices

T = TypeVar("T")

_ENGINE_TOKENS = 750  # LlamaIndex keeps 500 tokens free beside its template, and fails if it cannot.
_ASSUMED = (
    "Memory has no size, and sees no model that declares one, so it keeps prompts to {:,} tokens. Pass "
    "budget=unlost.Budget(window, reply=...) or max_tokens= to unlost.Memory."
)


class _Size(NamedTuple):
    options: Options
    tokens: int
    is_whole_request: bool
    is_assumed: bool = False


class MemoryTurn:
    """Every build of the turn starts from the conversation as the first one found it. Each call may block."""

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
        self._searches: Searches = {}
        self._assembled: Assembled | None = None
        self._recorder: Recorder | None = None
        self._unsettled: _Size | None = None
        self._handed_question = ""
        self._passages: dict[int, str] = {}
        """By their places among the retriever's results."""
        self._passages_sent = 0
        self._tokens_inside = 0
        """What the host's own text took of the limit when the history was handed out."""

    @property
    def calibration(self) -> TokenCalibration:
        kept = self._journal.cache.calibration
        return kept if self.settings.stores else replace(kept)  # A side model must not teach the conversation.

    @property
    def budget(self) -> Budget | None:
        return self._journal.options.budget

    @property
    def passages(self) -> Passages:
        return self._assembled.prompt.passages if self._assembled else NO_PASSAGES

    def use_passages(self, texts: Sequence[str]) -> None:
        """Have every request of the turn hold these, which come best first, as far as they fit."""
        self._passages = {index: text for index, text in enumerate(texts) if text.strip()}

    def sources(self, found: Sequence[T]) -> list[T]:
        """Of the results that the passages were made of, those in the last request, in the order of their numbers."""
        indexes = self._assembled.sources.passages if self._assembled else ()
        with_text = [found[place] for place in self._passages]
        return [with_text[index] for index in indexes[: self._passages_sent]]

    def hand_out(self, format: MessageFormat[T], request: AppRequest | None = None) -> BuiltRequest[T]:
        """The history for a framework to put its own text around. A plugin that finds it there builds from the tape."""
        request = request or AppRequest()
        request = replace(request, memory=self, frame=request.frame or Frame(), history_only=True)
        return build_request([], format, request)

    def context(self, prompt: Prompt | None = None) -> Context:
        """The account of a prompt that this turn has just built. By default, of all that memory assembled for it."""
        assert self._assembled is not None
        return Context(prompt or self._assembled.prompt, self._assembled.sources)

    def window_for(self, request: AppRequest) -> int | None:
        size = self._size(request)
        return size.tokens if size.is_whole_request else None

    def assemble(
        self, request: AppRequest, frame: Frame, window: int | None, calibration: TokenCalibration, wanted: int
    ) -> Prompt:
        frame = self._without_stored_steps(request, frame)
        settings, size = self.settings, self._size(request)
        counter = with_prices(size.options.counter, FULL_PRICE if request.attempts.overflow else calibration.prices)
        quotes_system = settings.has_own_system and (request.history_only or request.passages_in_system)
        words = self._words(request, frame)

        # Assembly counts the tools, the user's words and any system message that it joins. The rest is around those.
        system = cached_count(frame.system, counter) if frame.system else 0
        around = _tokens_around(frame, words, counter) + self._growth_by_edits(frame, counter)
        app_tokens = around + system + tool_tokens(counter, request.tools)
        around += system if quotes_system else 0
        reserve = settings.reserve if request.history_only else 0
        if request.history_only:
            self._tokens_inside = app_tokens + reserve

        limit = window or 0
        if not size.is_whole_request:
            own = calibration.limit(size.tokens) + max(0, app_tokens - self._tokens_inside)
            limit = min(own, window or own)
        precedes_passages = request.history_only and settings.precedes_passages
        waits = request.history_only and self._is_provisional(size)
        waits = waits or (settings.never_blocks_loop and in_event_loop())
        if precedes_passages and (size.is_whole_request or size.is_assumed):
            around += _engine_tokens(limit)
            if self._resumes_full(size):
                around += self._passage_tokens(limit)
                waits = True
        inputs = Inputs(
            query=words,
            speaker=name_of(frame.question) if frame.question else "",
            system=None if quotes_system else frame.system,
            tools=request.tools,
            max_tokens=limit,
            reserve=reserve,
            app_text=around + wanted,
            passages=tuple(self._passages.values()),
            inline_system=quotes_system,
            given_instructions=() if quotes_system else _system_texts(frame),
            run={writing.stored_key(key) for key in settings.run},
            counter=counter,
            role_order=RoleOrder.ALTERNATING if request.target.alternates else settings.role_order,
            passing=settings.max_tokens is not None and settings.max_tokens < size.options.max_tokens,
            read_only=waits or not settings.stores,
        )
        assembled = self._reused(inputs) or self._assemble(size, inputs)
        self._unsettled = size if waits and settings.stores else None
        if not request.history_only and settings.stores:
            self._journal.cache.window = self._stated_window(request)

        prompt = assembled.prompt
        if prompt.memory and words is None and (first_reply := self._evicted_first_reply(assembled)):
            prompt = replace(prompt, memory=replace(prompt.memory, first_reply=first_reply))
        if quotes_system and frame.system:
            prompt = replace(prompt, system=CountedMessage.of(frame.system, counter))
        if request.history_only and not frame.new and prompt.incoming:
            prompt = replace(prompt, passages=NO_PASSAGES)  # They stand by the question, which the host has yet to add.
        if precedes_passages:
            return self._with_room_for_passages(prompt)
        return prompt if request.history_only and not frame.new else apply_frame(prompt, frame, words)

    def record(self, prompt: Prompt, *, is_whole_request: bool) -> None:
        self.was_sent = self.was_sent or is_whole_request
        self._passages_sent = len(prompt.passages.texts)
        if prompt.incoming:
            self._handed_question = prompt.turns[-1].words
        if self._assembled and self.settings.stores and self.settings.records:
            seen, sources, options = self._assembled.state, self._assembled.sources, self._assembled.options
            self._recorder = partial(recording.record, seen, prompt, sources, options, is_whole_request)
            self._journal.cache.unrecorded = self._recorder

    def settle(self) -> None:
        """Make room for good, if the last build could do so only for itself. Call it before the reply is stored."""
        if self._unsettled is None or self._assembled is None:
            return
        size, assembled = self._unsettled, self._assembled
        self._unsettled = None
        if not self.was_sent and self._assembled.prompt.shown:  # No plugin has followed, so none is to be expected.
            self._journal.cache.window = None
        if assembled.is_pretended or size.options.background:
            self._assemble(size, replace(assembled.inputs, read_only=False))
            self._assembled = assembled

    def store(
        self,
        messages: Sequence[Message],
        keys: writing.Keys | None = None,
        *,
        source: str | None = None,
        asked: Sequence[Entry] = (),
    ) -> None:
        """Store the reply with the record of its request, after any `asked` entries that have waited for it."""
        if self.settings.stores:
            self.settle()
            writing.add(self._journal, messages, keys=keys, source=source, before=asked, recorder=self._recorder)

    def _without_stored_steps(self, request: AppRequest, frame: Frame) -> Frame:
        store_steps = self.settings.store_steps
        if store_steps is None or not request.calls_tools or frame.question:
            return frame
        if (run := store_steps(frame.new)) is None:
            return frame
        self._state = None
        self.settings = replace(self.settings, run=run, records=True)
        return replace(frame, new=())

    def _size(self, request: AppRequest) -> _Size:
        options, settings = self._journal.options, self.settings
        is_agents = request.calls_tools and settings.store_steps is not None
        is_whole = settings.is_whole_request or is_agents or options.budget is not None
        if options.has_size or settings.max_tokens:
            return _Size(options, settings.max_tokens or options.max_tokens, is_whole)
        if window := self._stated_window(request) or self._journal.cache.window:
            return _Size(self._services.options_for(window), window, is_whole_request=True)
        return _Size(options, options.max_tokens, is_whole, is_assumed=True)

    def _stated_window(self, request: AppRequest) -> int | None:
        """The smallest Budget, or else the model's own window if memory has no size."""
        budgets = [budget.max_tokens for budget in (request.own_budget, self.budget) if budget]
        return min(budgets, default=None if self._journal.options.has_size else request.target.window)

    def _is_provisional(self, size: _Size) -> bool:
        """Whether the history that is handed out leaves eviction to the plugin that will see the whole request."""
        if self.settings.precedes_passages and self._journal.cache.window:
            return True
        return size.is_assumed and not self.settings.is_final

    def _resumes_full(self, size: _Size) -> bool:
        """Whether the window is full, and this process has yet to see if a plugin follows the hand-out."""
        if self._journal.cache.free_tokens is not None:
            return False
        return bool(self._read(size).start)

    def _passage_tokens(self, limit: int) -> int:
        return int(limit * self._journal.options.passages_share)

    def _with_room_for_passages(self, prompt: Prompt) -> Prompt:
        """The host splits its passages over several requests if the history leaves them too little room.

        Where a plugin has built this conversation's last request, it will restore all of the history that fits.
        """
        if (window := self._journal.cache.window) is None:
            return prompt
        limit = window - self._passage_tokens(window) - _engine_tokens(window)
        shorter, _ = make_room(replace(prompt, limit=limit), FitOptions(window))
        return replace(shorter, limit=prompt.limit)

    def _words(self, request: AppRequest, frame: Frame) -> str | None:
        """The user's own words in the question, if that is not stored."""
        if frame.question is None:
            return self.settings.question if request.history_only else None
        known = (self.settings.question, self._handed_question, request.question)
        text = frame.question.text
        return next((words for words in known if words and words.strip() and words.strip() in text), text)

    def _growth_by_edits(self, frame: Frame, counter: TokenCounter) -> int:
        queue = self._state.queue if self._state and frame.edits else ()
        edited = [(item.message, frame.edits.get(item.key or "")) for item in queue]
        return max(0, sum(cached_count(new, counter) - cached_count(old, counter) for old, new in edited if new))

    def _reused(self, inputs: Inputs) -> Assembled | None:
        """The turn's last assembly, if only the app's text has changed and there is room for that."""
        last = self._assembled
        if last is None or self._state is None or last.prompt.tokens + inputs.app_text > inputs.max_tokens:
            return None
        if replace(inputs, app_text=last.inputs.app_text, max_tokens=last.inputs.max_tokens) != last.inputs:
            return None
        if inputs.max_tokens - inputs.app_text > last.inputs.max_tokens - last.inputs.app_text:  # More would fit now.
            return None
        return last._replace(prompt=replace(last.prompt, limit=inputs.max_tokens))

    def _assemble(self, size: _Size, inputs: Inputs) -> Assembled:
        if size.is_assumed and not inputs.read_only:
            self._services.warn_once(_ASSUMED.format(size.tokens))
        assembled = assemble(self._services, self._sized(size), self._read(size), inputs, self._searches)
        if not assembled.is_pretended:
            self._state = assembled.state
        sources = assembled.sources._replace(evicted=assembled.state.start != self._first_start)
        self._assembled = assembled._replace(sources=sources)
        return self._assembled

    def _sized(self, size: _Size) -> Journal:
        journal = self._journal
        return journal if size.options is journal.options else replace(journal, options=size.options)

    def _read(self, size: _Size) -> State:
        if self._state is None or self._state.is_short_of(size.options):
            self._state = self._sized(size).read()
        if self._first_start is None:
            self._first_start = self._state.start
        return self._state

    def _evicted_first_reply(self, assembled: Assembled) -> Message | None:
        state, turns = assembled.state, assembled.prompt.turns
        asked = turns[-1].user if turns and turns[-1].rest else None
        if asked is None or state.eviction is None or state.eviction.pinned != asked.seq:
            return None
        line = entries.clipped(state.line, asked.seq, state.eviction.through)
        first = self._services.database.read(lambda sql: next(entries.read(sql, line, entries.MESSAGES), None))
        return local_files.sendable(first) if first else None


def _engine_tokens(limit: int) -> int:
    """What an engine needs of the window for its own text, before any passage."""
    return max(int(QUESTION_SHARE * limit), min(_ENGINE_TOKENS, limit // 4))


def _tokens_around(frame: Frame, words: str | None, counter: TokenCounter) -> int:
    """What the frame adds to the history, apart from its system message and the user's own words."""
    tokens = sum(cached_count(message, counter) for message in frame.messages)
    tokens += sum(counter.text(text) + 1 for text in frame.around if text)
    if frame.question and words is not None:
        tokens -= counter.message(Message.of("user", words))
    return max(0, tokens)


def _system_texts(frame: Frame) -> list[str]:
    return [message.text for message in (frame.system, *frame.messages) if message and message.role == "system"]
