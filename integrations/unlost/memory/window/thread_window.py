"""With `select="relevant"`, chooses the turns of the question's thread, whether or not they are still in the queue.

Eviction goes on as usual underneath. That keeps the queue bounded, and has the summarizer judge the notes.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from unlost.memory.notes import stored_notes
from unlost.memory.notes.stored_notes import DOUBTFUL, Noted, StoredNote
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State, item_of
from unlost.memory.window.queue import RECENT, Window, window_of
from unlost.memory.working.notes import ActiveNote, active_notes
from unlost.messages.message import Message
from unlost.prompt.parts import Turn
from unlost.prompt.quotes import Quote
from unlost.prompt.trimming import Trimmer
from unlost.storage import entries
from unlost.tasks.exchanges import Exchange, exchanges_before
from unlost.tasks.threads import Post, thread_of

ANOTHER_THREAD = "not in the question's thread"
NO_ROOM_FOR_THREAD = "no room for all of the thread"

_MOST_LOOKED_BACK = 500
"""How many turns back a thread is followed, and how many evicted messages are read for it."""


class ThreadWindow(NamedTuple):
    window: Window
    notes: tuple[ActiveNote, ...]
    """The notes whose messages are not in the window."""
    is_complete: bool
    """Whether the question has a thread, and all of it is in the window."""
    start: int
    """Messages up to this seq were not looked at."""


class ThreadSelector:
    """Finds the thread of one question, and fits it to whatever room is given."""

    def __init__(self, journal: Journal, state: State, window: Window, question: Turn, trimmer: Trimmer) -> None:
        self._window = window
        evicted = _evicted_turns(journal, state, trimmer)
        self._turns = [trimmer.cut_results(turn, journal.options.result_limit) for turn in evicted]
        self._turns += window.finished
        self._start = min(state.start, evicted[0].items[0].seq - 1) if evicted else state.start

        first = max(0, len(self._turns) - _MOST_LOOKED_BACK + 1)
        asked = Post.of(Exchange(question.words, speaker=question.speaker))
        posts = [_post_of(turn) for turn in self._turns[first:]]
        self._thread = [first + index for index in thread_of([*posts, asked])]
        """The indexes of the thread's turns."""

        notes = active_notes(journal, state._replace(noted=_notes_before(question, journal, state)))
        asides = self._asides(question.speaker)
        self._notes = [one for one in notes if one.note.quote.seq not in asides or _matters(one.note, asked)]

    def within(self, room: int) -> ThreadWindow:
        """Returns the turns that fit in this many tokens, in their original order."""
        turns = self._turns
        kept = set()
        for index in self._by_priority():
            # The queue has its last turn only if that fits the prompt, even where it leaves recall no room.
            is_last_in_queue = index == len(turns) - 1 and bool(self._window.finished)
            if turns[index].tokens <= room or is_last_in_queue:
                kept.add(index)
                room -= turns[index].tokens

        left_out = dict(self._window.left_out)
        in_thread = set(self._thread)
        for index in set(range(len(turns))) - kept:
            reason = NO_ROOM_FOR_THREAD if index in in_thread else ANOTHER_THREAD
            left_out.update((item.seq, reason) for item in turns[index].items if item.seq)
        window = Window(tuple(turns[index] for index in sorted(kept)), self._window.running, left_out)
        shown = {turn.user.seq for turn in window.turns if turn.user}
        is_complete = bool(in_thread) and in_thread <= kept
        return ThreadWindow(window, _unshown_notes(self._notes, shown), is_complete, self._start)

    def _by_priority(self) -> list[int]:
        """Returns the indexes of the turns that are worth showing, with the most needed first."""
        turns = self._turns
        recent = list(range(len(turns)))[-RECENT:]
        others = recent
        if not self._thread:  # The question may be about any subject, so it gets the answered turns in the queue.
            queued = range(len(turns) - len(self._window.finished), len(turns))
            answered = [index for index in queued if turns[index].rest]
            others = sorted({*recent, *answered})
        undoing = self._turns_that_might_undo({*others, *self._thread})
        return list(dict.fromkeys([*recent[-1:], *undoing, *reversed(self._thread), *reversed(others)]))

    def _asides(self, asker: str) -> set[int]:
        """In a group, returns the seqs of what people outside the thread said with no reply from the assistant."""
        if not asker:
            return set()
        involved = {"", asker, *(self._turns[index].speaker for index in self._thread)}
        return {turn.items[0].seq for turn in self._turns if not turn.rest and turn.speaker not in involved}

    def _turns_that_might_undo(self, chosen: Collection[int]) -> list[int]:
        """A turn that holds a note must not be shown without the later turns that might take that note back."""
        index_of = {turn.user.seq: index for index, turn in enumerate(self._turns) if turn.user}
        found = []
        for active in self._notes:
            if active.note.quote.conversation or index_of.get(active.seq, -1) not in chosen:
                continue
            for strength, quote in active.note.sequels:
                if strength >= DOUBTFUL and not quote.conversation and quote.seq in index_of:
                    found.append(index_of[quote.seq])
        return found


def _matters(note: StoredNote, question: Post) -> bool:
    """Whether a note is shown even though it was said as an aside."""
    is_vouched_for = note.status == "judged" or bool(note.quote.conversation)
    return note.kind == "instruction" or is_vouched_for or not note.terms.isdisjoint(question.keywords)


def _unshown_notes(notes: Sequence[ActiveNote], shown: Collection[int]) -> tuple[ActiveNote, ...]:
    """Returns the notes and their sequels, without those that the prompt's turns show anyway."""

    def is_unshown(quote: Quote) -> bool:
        return bool(quote.conversation) or quote.seq not in shown

    kept = []
    for active in notes:
        if is_unshown(active.note.quote):
            sequels = tuple(sequel for sequel in active.note.sequels if is_unshown(sequel.quote))
            kept.append(active._replace(note=replace(active.note, sequels=sequels)))
    return tuple(kept)


def _evicted_turns(journal: Journal, state: State, trimmer: Trimmer) -> Sequence[Turn]:
    """Returns the phase's last whole turns that have left the queue. They are read once for each eviction."""
    pinned = state.eviction and state.eviction.pinned
    line = entries.clipped(state.line, state.phase_start, pinned - 1 if pinned else state.start)

    def read() -> list[Turn]:
        newest_first = journal.database.read(
            lambda sql: list(islice(entries.read(sql, line, entries.SPOKEN, newest_first=True), _MOST_LOOKED_BACK))
        )
        items = [item_of(entry, journal.options) for entry in reversed(newest_first)]
        window = window_of(items, journal.options, trimmer.counter, {}, asking=True)
        return [turn for turn in window.finished if turn.user]

    return journal.cache.reuse("evicted turns", (line, state.erased, trimmer.counter), read)


def _notes_before(question: Turn, journal: Journal, state: State) -> Noted:
    """Returns the state's notes, plus those in the queue before the question. Only new messages are scanned."""
    question_seq = question.user.seq if question.user else 0
    said = [item for item in state.queue if item.message.role == "user" and not 0 < question_seq <= item.seq]
    noted: Noted
    base, scanned_count, last_scanned, noted = journal.cache.derived.get("noted in queue", (None, 0, None, None))
    can_go_on = base is state.noted and 0 < scanned_count <= len(said) and said[scanned_count - 1] is last_scanned
    if not can_go_on:
        scanned_count, noted = 0, state.noted
    if scanned_count < len(said):
        noted = stored_notes.scanned(noted, said[scanned_count:], said[-1].seq)
        journal.cache.derived["noted in queue"] = state.noted, len(said), said[-1], noted
    return noted


def _post_of(turn: Turn) -> Post:
    """It is cached on the turn's last message, since a turn whose results are cut is made anew for each prompt."""
    last_stored = next(item for item in reversed(turn.items) if item.seq)
    cache = last_stored.whole.message.derived
    key = Post, turn.items[0].seq
    if key not in cache:
        question = turn.user.message if turn.user else Message.of("user", "")
        replies = [item.whole.message for item in reversed(turn.rest) if item.message.role == "assistant"]
        [exchange] = exchanges_before(None, [*replies, question])
        cache[key] = Post.of(exchange)
    post: Post = cache[key]
    return post
