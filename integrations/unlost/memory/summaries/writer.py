"""Has the summarizer extend the log at an eviction, make good what it missed, and condense the oldest entries."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from unlost.errors import UnfinishedReplyError
from unlost.memory.notes.stored_notes import StoredNote
from unlost.memory.options import SUMMARIZER_CALLS, Options
from unlost.memory.summaries.log import Log, StoredSummary, extended
from unlost.memory.summaries.prompts import SummarizerPrompts, local_stamp
from unlost.memory.summaries.replies import Verdicts, summary_of, verdicts_of
from unlost.prompt.parts import CountedMessage
from unlost.support.calls import call
from unlost.text.terms import COMMON, terms
from unlost.text.units import GAP, excerpt
from unlost.tokens.cutting import fitting_length

logger = logging.getLogger("unlost")

HEADING_TOKENS = 24
"""About the size of the line that gives a summary's range and dates."""

_USEFUL_SIZE = 150
"""A log that cannot hold four summaries of this size holds fewer, but at least two."""
_SMALLEST_SUMMARY = 16
_BRIEF_REPLY_WORDS = 25
_MOST_CHARACTERS_PER_TOKEN = 16


@dataclass(frozen=True)
class Stretch:
    """Messages with `after` < seq <= `through` that need a summary. The question that they answer may come first."""

    after: int
    through: int
    items: Sequence[CountedMessage]


@dataclass
class LogWriter:
    """Makes the summarizer's calls for one eviction. A call that fails leaves a gap in the log, and nothing else."""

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
    """Whether the last call raised an error of its own, as against giving a reply that was of no use."""

    def write(self, missed: Sequence[Stretch], new: Stretch) -> None:
        """Summarizes what earlier calls missed and then the new messages, so that notes are judged in order."""
        batches = [batch for stretch in (*missed, new) for batch in self._batches(stretch)]
        running_batches = sum(self._prompts.is_running(batch.through) for batch in batches)
        most = max(SUMMARIZER_CALLS, running_batches)
        if len(batches) > most:
            batches = batches[-most:]
            self.skipped = max(self.skipped, batches[0].after)

        # The summarizer may never accept the missed messages. They must then cost one call, and hold up no new ones.
        for batch in batches:
            if batch.after < new.after and not self._summarize(batch):
                break
        self._is_down = False
        for batch in batches:
            if batch.after >= new.after and not self._is_down:
                self._summarize(batch)

        while not self._is_down:
            oldest = self._to_condense()
            if not oldest or not self._condense(oldest):
                break

    @property
    def _entry_limit(self) -> int:
        """The size that each summary is asked to have. A longer one is kept whole if the log can hold it."""
        with_heading = max(self.limit // 4, min(self.limit // 2, _USEFUL_SIZE))
        return max(_SMALLEST_SUMMARY, with_heading - HEADING_TOKENS)

    @cached_property
    def _prompts(self) -> SummarizerPrompts:
        return SummarizerPrompts(self.options, self._entry_limit, self.running)

    def _batches(self, stretch: Stretch) -> list[Stretch]:
        batches: list[Stretch] = []
        after = stretch.after
        for items in self._prompts.batches(stretch.items):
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
        listed = self._prompts.listed([note for note in notes if note.quote.seq <= batch.after])
        answer = self._ask(self._prompts.for_messages(batch.items, listed))
        if answer is None:
            return False
        text, reply = answer
        times = [local_stamp(item) for item in batch.items]
        saw = {*(note.quote.seq for note in listed), *(item.seq for item in batch.items if item.seq <= batch.after)}
        self._add(StoredSummary(batch.after, batch.through, text, min(times), max(times), sorted(saw)))
        if self.options.notes:
            self.verdicts = self.verdicts.with_later(verdicts_of(reply, [item.whole for item in batch.items], notes))
        return True

    def _to_condense(self) -> Sequence[StoredSummary]:
        """If the log is too long, returns its oldest entries: enough to make room for the next, within one call."""
        sizes = [self.options.measure(summary.text) + HEADING_TOKENS for summary in self.log]
        if sum(sizes) <= self.limit or len(sizes) < 2:
            return ()
        entry = self._entry_limit + HEADING_TOKENS
        count = 2
        while count < len(sizes) and sum(sizes[count:]) > max(entry, self.limit - 2 * entry):
            if sum(sizes[: count + 1]) > self.options.summarizer_limit // 2:
                break
            count += 1
        return self.log[:count]

    def _condense(self, children: Sequence[StoredSummary]) -> bool:
        answer = self._ask(self._prompts.for_summaries(children))
        if answer is None:
            return False
        text, _ = answer
        if _looks_like_refusal(text, children):
            logger.warning("A condensed summary shares too few words with its parts, so those stay as they are.")
            return False
        after = children[0].after
        through = children[-1].through
        first_at = min(child.first_at for child in children)
        last_at = max(child.last_at for child in children)
        seen = {seq for child in children for seq in child.saw}
        if self.running and self._prompts.is_running(through):
            seen.add(self.running.seq)
        saw = sorted(seq for seq in seen if seq <= after)
        self._add(StoredSummary(after, through, text, first_at, last_at, saw))
        return True

    def _add(self, summary: StoredSummary) -> None:
        self.written.append(summary)
        self.log = extended(self.log, [summary])

    def _ask(self, prompt: str) -> tuple[str, str] | None:
        """Calls the summarizer. Returns the summary and the whole reply, or None if the call failed."""
        try:
            reply = self._reply_to(prompt)
            return self._shortened(summary_of(reply), max(self._entry_limit, self.limit - HEADING_TOKENS)), reply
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
            reply = self._shortened(written, self._entry_limit)
            if reply == written:
                raise
        return reply

    def _shortened(self, text: str, limit: int) -> str:
        counter = self.options.counter
        if len(text) < _MOST_CHARACTERS_PER_TOKEN * limit and self.options.measure(text) <= limit:
            return text
        length = fitting_length(text, limit - counter.text(f" {GAP}"), counter)
        return excerpt(text, [(0, length)])


def _looks_like_refusal(text: str, children: Sequence[StoredSummary]) -> bool:
    """Whether a condensed summary is brief, and has less than a quarter of its words from the summaries it replaces.

    A refusal in wording that `is_refusal` does not know would otherwise take the place of all that they say.
    """
    words = set(terms(text)) - COMMON
    if len(words) >= _BRIEF_REPLY_WORDS:
        return False
    childrens_words = set(terms(" ".join(child.text for child in children)))
    shared = words & childrens_words
    return bool(childrens_words) and 4 * len(shared) < len(words)
