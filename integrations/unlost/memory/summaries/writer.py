"""Has the summarizer extend the log at an eviction, make good what it missed, and condense the oldest entries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from unlost.errors import UnfinishedReplyError
from unlost.memory.notes.stored_notes import StoredNote
from unlost.memory.options import SUMMARIZER_CALLS, Options
from unlost.memory.summaries.log import Log, StoredSummary, extended
from unlost.memory.summaries.prompts import Requests
from unlost.memory.summaries.replies import Verdicts, summary_of, verdicts_of
from unlost.prompt.parts import CountedMessage
from unlost.support.calls import call
from unlost.text.terms import COMMON, terms
from unlost.text.units import GAP, excerpt
from unlost.tokens.cutting import fitting_length

logger = logging.getLogger("unlost")

HEADING = 24
"""About the tokens of the line that gives a summary's range and dates."""

_BRIEF, _ABOUT_THEM = 25, 4
"""A reply of fewer words than the first is taken for a refusal unless one in the second is from its parts."""
_USEFUL = 150
"""A log that cannot hold four summaries of this size holds two."""


@dataclass(frozen=True)
class Stretch:
    """Messages with `after` < seq <= `through` that need a summary. The question that they answer may come first."""

    after: int
    through: int
    items: Sequence[CountedMessage]


@dataclass
class LogWriter:
    """One eviction's calls. A call that fails leaves a gap in the log, and changes nothing else."""

    options: Options
    limit: int
    """The size of the whole log."""
    log: Log
    notes: Sequence[StoredNote]
    """Those that the summarizer may retire."""
    running: CountedMessage | None = None
    """The request that the model is still working on, if its steps are leaving."""
    written: list[StoredSummary] = field(default_factory=list)
    verdicts: Verdicts = field(default_factory=Verdicts)
    skipped: int = 0
    """Messages up to here were too many for the calls of one eviction, and get no summary."""
    _is_down: bool = False

    def write(self, owed: Sequence[Stretch], new: Stretch) -> None:
        """In the order in which things were said, so that a note is judged before what takes it back."""
        batches = [batch for stretch in (*owed, new) for batch in self._batches(stretch)]
        most = max(SUMMARIZER_CALLS, sum(self._requests.is_running(batch.through) for batch in batches))
        if len(batches) > most:
            batches = batches[-most:]
            self.skipped = max(self.skipped, batches[0].after)
        # Messages that the summarizer will never take must cost one call an eviction, and hold up no later ones.
        for batch in (one for one in batches if one.after < new.after):
            if not self._summarize(batch):
                break
        self._is_down = False
        for batch in (one for one in batches if one.after >= new.after):
            if not self._is_down:
                self._summarize(batch)
        while not self._is_down and (oldest := self._to_condense()) and self._condense(oldest):
            pass

    @property
    def _entry_limit(self) -> int:
        """The size that is asked for. A longer summary is kept whole if the log can hold it."""
        return max(16, max(self.limit // 4, min(self.limit // 2, _USEFUL)) - HEADING)

    @cached_property
    def _requests(self) -> Requests:
        return Requests(self.options, self._entry_limit, self.running)

    def _batches(self, stretch: Stretch) -> list[Stretch]:
        batches: list[Stretch] = []
        after = stretch.after
        for items in self._requests.batches(stretch.items):
            through = stretch.through if items[-1] is stretch.items[-1] else items[-1].seq
            if items[-1].seq > after:
                batches.append(Stretch(after, through, items))
                after = through
        return batches

    def _summarize(self, batch: Stretch) -> bool:
        notes = self.notes
        if self.verdicts.picked or self.verdicts.retired:
            known = {note.key: note for note in (*self.notes, *self.verdicts.picked)}
            notes = [note for key, note in known.items() if key not in self.verdicts.retired]
        listed = self._requests.listed([note for note in notes if note.quote.seq <= batch.after])
        if (answer := self._ask(self._requests.for_messages(batch.items, listed))) is None:
            return False
        text, reply = answer
        times = [item.at + item.offset * 10**6 for item in batch.items]
        saw = {*(note.quote.seq for note in listed), *(item.seq for item in batch.items if item.seq <= batch.after)}
        self._add(StoredSummary(batch.after, batch.through, text, min(times), max(times), sorted(saw)))
        if self.options.notes:
            self.verdicts = self.verdicts.with_later(verdicts_of(reply, [item.whole for item in batch.items], notes))
        return True

    def _to_condense(self) -> Sequence[StoredSummary]:
        """If the log is too long, its oldest entries: so many that the next one will fit, as far as one call can."""
        sizes = [self.options.measure(summary.text) + HEADING for summary in self.log]
        if sum(sizes) <= self.limit or len(sizes) < 2:
            return ()
        entry = self._entry_limit + HEADING
        count = 2
        while count < len(sizes) and sum(sizes[count:]) > max(entry, self.limit - 2 * entry):
            if sum(sizes[: count + 1]) > self.options.summarizer_limit // 2:
                break
            count += 1
        return self.log[:count]

    def _condense(self, children: Sequence[StoredSummary]) -> bool:
        if (answer := self._ask(self._requests.for_summaries(children))) is None:
            return False
        # A refusal in words that are not known here would otherwise take the place of all that the children say.
        said, theirs = set(terms(answer[0])) - COMMON, {term for child in children for term in terms(child.text)}
        if theirs and len(said) < _BRIEF and _ABOUT_THEM * len(said & theirs) < len(said):
            logger.warning("A condensed summary shares too few words with its parts, so those stay as they are.")
            return False
        after, through = children[0].after, children[-1].through
        first_at, last_at = min(one.first_at for one in children), max(one.last_at for one in children)
        seen = {seq for child in children for seq in child.saw}
        if self.running and self._requests.is_running(through):
            seen.add(self.running.seq)
        saw = sorted(seq for seq in seen if seq <= after)
        self._add(StoredSummary(after, through, answer[0], first_at, last_at, saw))
        return True

    def _add(self, summary: StoredSummary) -> None:
        self.written.append(summary)
        self.log = extended(self.log, [summary])

    def _ask(self, prompt: str) -> tuple[str, str] | None:
        """The summary and the whole reply, or None."""
        try:
            reply = self._reply_to(prompt)
            return self._within(summary_of(reply), max(self._entry_limit, self.limit - HEADING)), reply
        except Exception as error:
            self._is_down = not isinstance(error, UnfinishedReplyError)
            logger.warning(
                "The summarizer failed, refused or was cut off (%s). Earlier summaries stay as they are, and it is "
                "asked again at the next eviction.",
                type(error).__name__,
            )
            return None

    def _reply_to(self, prompt: str) -> str:
        assert self.options.summarizer is not None
        try:
            reply: str = call(self.options.summarizer, prompt, timeout=self.options.timeout)
        except UnfinishedReplyError as error:
            # A reply that was cut off serves if it had gone past the size that was asked for.
            written = summary_of(error.written)
            reply = self._within(written, self._entry_limit)
            if reply == written:
                raise
        return reply

    def _within(self, text: str, limit: int) -> str:
        counter = self.options.counter
        if len(text) < 16 * limit and self.options.measure(text) <= limit:
            return text
        length = fitting_length(text, limit - counter.text(f" {GAP}"), counter)
        return excerpt(text, [(0, length)])
