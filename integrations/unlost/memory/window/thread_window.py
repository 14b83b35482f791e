"""With `select="relevant"`, a prompt holds its question's thread, whether or not those turns are still in the queue.

Eviction goes on as usual beneath it, which keeps the queue bounded and has the summarizer judge the notes.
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
from unlost.prompt.parts import Turn
from unlost.prompt.quotes import Quote
from unlost.prompt.trimming import Trimmer
from unlost.storage import entries
from unlost.tasks.exchanges import Exchange, words_of
from unlost.tasks.threads import Post, thread_of

ANOTHER_THREAD = "not in the question's thread"
NO_ROOM_FOR_THREAD = "no room for all of the thread"

_REACH = 500
"""How many turns back a thread is followed, and how many evicted messages are read for it."""


class Constructed(NamedTuple):
    window: Window
    notes: tuple[ActiveNote, ...]
    """Those whose messages are not in the window."""
    is_complete: bool
    """Whether the question has a thread, and all of it is in the window."""
    start: int
    """Messages up to here were not looked at."""


class Constructor:
    """Finds the thread of one question, and fits it to whatever room is given."""

    def __init__(self, journal: Journal, state: State, window: Window, question: Turn, trimmer: Trimmer) -> None:
        self._window = window
        limit = journal.options.result_limit
        evicted = _evicted_turns(journal, state, trimmer)
        self._turns = [trimmer.results(turn, limit) for turn in evicted] + list(window.finished)
        self._start = min(state.start, evicted[0].items[0].seq - 1) if evicted else state.start

        first = max(0, len(self._turns) - _REACH + 1)
        posts = [*map(_post_of, self._turns[first:]), Post.of(Exchange(question.words, speaker=question.speaker))]
        self._thread = [first + index for index in thread_of(posts)]
        notes = active_notes(journal, replace(state, noted=_noted(journal, state, question)))
        asides = self._asides(question.speaker)
        self._notes = [one for one in notes if one.note.quote.seq not in asides or _matters(one.note, posts[-1])]

    def within(self, room: int) -> Constructed:
        """The last turn comes first in the choice, then the thread from its newest turn, then the other recent ones.

        A question that is in no thread may be about all of them, so it gets the assistant's turns as they are queued.
        """
        turns = self._turns
        recent = list(range(len(turns)))[-RECENT:]
        queued = range(len(turns) - len(self._window.finished), len(turns))
        others = recent if self._thread else sorted({*recent, *(index for index in queued if turns[index].rest)})
        wanted = [*recent[-1:], *self._undoing({*others, *self._thread}), *self._thread[::-1], *others[::-1]]
        kept = set()
        for index in dict.fromkeys(wanted):
            # The queue has its last turn only if that fits, even where it leaves recall no room.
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
        return Constructed(window, _apart_from(self._notes, shown), bool(in_thread) and in_thread <= kept, self._start)

    def _asides(self, asker: str) -> set[int]:
        """In a group, what people outside the thread have said to each other, with no reply from the assistant."""
        involved = {"", asker, *(self._turns[index].speaker for index in self._thread)}
        unanswered = (turn for turn in self._turns if not turn.rest) if asker else ()
        return {turn.items[0].seq for turn in unanswered if turn.speaker not in involved}

    def _undoing(self, chosen: Collection[int]) -> list[int]:
        """The turns that might take back a note in the chosen ones, which must not be shown without them."""
        by_seq = {turn.user.seq: index for index, turn in enumerate(self._turns) if turn.user}
        own = [one for one in self._notes if not one.note.quote.conversation and by_seq.get(one.seq, -1) in chosen]
        sequels = [sequel for one in own for sequel in one.note.sequels if sequel.strength >= DOUBTFUL]
        return [by_seq[quote.seq] for _, quote in sequels if not quote.conversation and quote.seq in by_seq]


def _matters(note: StoredNote, question: Post) -> bool:
    """Whether a note is shown even if it was an aside."""
    is_vouched_for = note.status == "judged" or bool(note.quote.conversation)
    return note.kind == "instruction" or is_vouched_for or not note.terms.isdisjoint(question.keywords)


def _apart_from(notes: Sequence[ActiveNote], shown: Collection[int]) -> tuple[ActiveNote, ...]:
    """The notes and their sequels, less those that the prompt's turns show anyway."""

    def is_unshown(quote: Quote) -> bool:
        return bool(quote.conversation) or quote.seq not in shown

    kept = []
    for one in notes:
        if is_unshown(one.note.quote):
            sequels = tuple(sequel for sequel in one.note.sequels if is_unshown(sequel.quote))
            kept.append(one._replace(note=replace(one.note, sequels=sequels)))
    return tuple(kept)


def _evicted_turns(journal: Journal, state: State, trimmer: Trimmer) -> Sequence[Turn]:
    """The phase's last whole turns that have left the queue. They are read once for each eviction."""
    pinned = state.eviction and state.eviction.pinned
    line = entries.clipped(state.line, state.phase_start, pinned - 1 if pinned else state.start)
    basis = line, state.erased, trimmer.counter
    known: tuple[object, Sequence[Turn]] = journal.cache.derived.get("evicted turns", (None, ()))
    if known[0] != basis:
        newest = journal.database.read(
            lambda sql: list(islice(entries.read(sql, line, entries.SPOKEN, newest_first=True), _REACH))
        )
        items = [item_of(entry, journal.options) for entry in reversed(newest)]
        turns = window_of(items, journal.options, trimmer.counter, {}, asking=True).finished
        known = journal.cache.derived["evicted turns"] = basis, [turn for turn in turns if turn.user]
    return known[1]


def _noted(journal: Journal, state: State, question: Turn) -> Noted:
    """With the notes of the queue too, up to the question. Each prompt reads only the messages that are new."""
    asked = question.user.seq if question.user else 0
    said = [item for item in state.queue if item.message.role == "user" and not 0 < asked <= item.seq]
    base, count, last, noted = journal.cache.derived.get("noted in queue", (None, 0, None, None))
    if not (base is state.noted and 0 < count <= len(said) and said[count - 1] is last):
        count, noted = 0, state.noted
    if count < len(said):
        noted = stored_notes.scanned(noted, said[count:], said[-1].seq)
        journal.cache.derived["noted in queue"] = state.noted, len(said), said[-1], noted
    found: Noted = noted
    return found


def _post_of(turn: Turn) -> Post:
    """It is kept with the turn's last message, since a turn whose results are cut is made anew for each prompt."""
    known = next(item for item in reversed(turn.items) if item.seq).whole.message.derived
    key = Post, turn.items[0].seq
    if key not in known:
        replies = [item.whole.message for item in turn.rest if item.message.role == "assistant"]
        question = words_of(turn.user.message) if turn.user else ""
        answer = next(filter(None, map(words_of, reversed(replies))), "")
        known[key] = Post.of(Exchange(question, answer, any(reply.calls for reply in replies), turn.speaker))
    post: Post = known[key]
    return post
