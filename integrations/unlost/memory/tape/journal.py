"""Reads and writes one tape. Its state is cached, and checked against the database at every use."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

from unlost.errors import ConfigurationError
from unlost.memory.background import Job
from unlost.memory.options import Options
from unlost.memory.tape import ownership
from unlost.memory.tape.state import Quoted, State, folded, load
from unlost.prompt.parts import total_tokens
from unlost.providers.calibration import TokenCalibration
from unlost.storage import entries, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.entries import Entry, Line, Span
from unlost.storage.tapes import Tape, TapeKind

T = TypeVar("T")

CACHED_TAPES = 256
_MOST_FOLDED = 2000
"""If more entries than this are new, loading the state afresh is cheaper than applying each of them."""
_SIZE_CHECK_INTERVAL = 64
_COUNTED_BY = attrgetter("counted_by")
_UPKEEP = ("eviction", "notes", "summary", "warning")
"""The kinds of entry that building a prompt may write. They are allowed even in a fork that has ended."""

Decision = Callable[[Sql, State], Sequence[Entry]]
"""Given the latest state, inside the write's transaction, returns the entries to append."""
Recorder = Callable[[State, Sequence[Entry]], list[Entry]]
"""Given a state and the entries that will be appended first, returns the entries that record a prompt."""


class PendingEviction(NamedTuple):
    """An eviction that is being worked out, or is ready to store. Other threads join it, and do not repeat it."""

    fingerprint: object
    """Identifies the state that it builds on."""
    through: int
    past: Line
    """The conversation's line up to `through`. A branch changes it."""
    job: Job[Any]


@dataclass
class Cache:
    """What a process remembers of a tape. Any of it may be dropped at any time."""

    state: State = field(default_factory=State)
    unrecorded: Recorder | None = None
    """Gives the record of the last prompt. It is written with the next messages, so that assembly only reads."""
    derived: dict[str, Any] = field(default_factory=dict)
    """What the last prompt worked out, so that the next one's work follows what has changed."""
    pending_eviction: PendingEviction | None = None
    indexing: Job[None] | None = None
    free_tokens: int | None = None
    """What the system text and tools left of the last prompt's size. None before the first."""
    calibration: TokenCalibration = field(default_factory=TokenCalibration)
    window: int | None = None
    """The Budget or the model's window that the last whole request was held to."""

    def reuse(self, name: str, key: object, make: Callable[[], T]) -> T:
        """Returns the value that was last made under this name if its key was equal, or else makes a new one."""
        known: tuple[object, T] | None = self.derived.get(name)
        value = known[1] if known is not None and known[0] == key else make()
        self.derived[name] = key, value  # Keep the newest key: identical objects compare much faster than equal ones.
        return value


class Caches:
    """The caches of the tapes that were used most recently."""

    def __init__(self) -> None:
        self._caches: OrderedDict[tuple[TapeKind, str], Cache] = OrderedDict()

    def of(self, kind: TapeKind, name: str) -> Cache:
        # Each step is atomic. A lock would be one more thing that a fork can leave held.
        caches, key = self._caches, (kind, name)
        cache = caches.get(key) or caches.setdefault(key, Cache())
        try:
            caches.move_to_end(key)
            if len(caches) > CACHED_TAPES:
                caches.popitem(last=False)
        except KeyError:  # Another thread has dropped it.
            pass
        return cache

    def items(self) -> list[tuple[tuple[TapeKind, str], Cache]]:
        return list(self._caches.copy().items())

    def drop(self, kind: TapeKind, name: str) -> None:
        self._caches.pop((kind, name), None)

    def clear(self) -> None:
        self._caches.clear()


@dataclass(frozen=True)
class Journal:
    """One tape, as one caller may use it. Every read and write checks that the caller owns it."""

    database: Database
    options: Options
    caches: Caches
    kind: TapeKind
    name: str
    owner: str | None
    """The user that the caller named."""
    guest: bool = False
    """Whether the caller is an adapter that named no user. See `ownership`."""

    @property
    def cache(self) -> Cache:
        return self.caches.of(self.kind, self.name)

    @property
    def room_for_blocks_and_handoff(self) -> int:
        """What the blocks and a handoff's state may take together, so that a model's edits leave room for a turn."""
        room = self.options.max_tokens
        free = self.cache.free_tokens
        if free is not None:
            room = min(room, free)
        return room * 2 // 3

    def find_owner(self) -> str | None:
        """Returns the user that the caller named or, failing that, the one that the database has for this tape."""
        if self.owner:
            return self.owner
        tape = self.read().tape
        return tape.owner if tape else None

    def of_user(self, user: str) -> "Journal":
        """Returns the user's own tape, which holds their shared blocks and their archive."""
        return Journal(self.database, self.options, self.caches, "user", user, user)

    def of_conversation(self, name: str) -> "Journal":
        """Another conversation, for the same caller."""
        return replace(self, name=name)

    def open(self) -> None:
        """Make sure that this conversation exists and is its caller's. One that has no owner becomes theirs."""
        tape = self.database.read(lambda sql: tapes.find(sql, self.kind, self.name))
        if tape is None or tape.owner is None:
            tape = self.database.write(lambda sql: ownership.open_for(sql, self.name, self.owner))
        ownership.check(tape, self.owner, guest=self.guest)

    def read(self) -> State:
        return self.remember(self.database.read(self.state))

    def write(self, decide: Decision, *, create: bool = True, quoted: Quoted | None = None) -> State:
        """Appends what `decide` returns for the latest state. No other writer can come between the two.

        Args:
            create: Whether to create the tape if it is missing. Otherwise nothing is written then.
            quoted: For an eviction, the quotes that it refers to, so that their messages are not read again.
        """
        return self.remember(self.database.write(lambda sql: self.append(sql, decide, create=create, quoted=quoted)))

    def state(self, sql: Sql) -> State:
        return self._current(sql, tapes.find(sql, self.kind, self.name))

    def append(self, sql: Sql, decide: Decision, *, create: bool = True, quoted: Quoted | None = None) -> State:
        """`write`, within a larger transaction."""
        if not create and tapes.find(sql, self.kind, self.name, lock=True) is None:
            return State()
        tape = tapes.lock_or_create(sql, self.kind, self.name, self.owner)
        state = self._current(sql, tape)
        decided = decide(sql, state)
        if decided and state.ended and any(entry.kind not in _UPKEEP for entry in decided):
            raise ConfigurationError(f"The fork {self.name!r} was {state.ended}. Go on in its base, or fork again.")
        added = entries.append(sql, tape.id, tape.head, decided)
        return self._advanced(sql, state, tape._replace(head=tape.head + len(added)), added, own=True, quoted=quoted)

    def remember(self, state: State) -> State:
        """Caches a state, which must have been committed, and returns it."""
        # The queue of a conversation that is added to and never prompted would grow without end, so that is not kept.
        limit = self.options.loaded_tokens
        is_time_to_check = len(state.queue) % _SIZE_CHECK_INTERVAL < 2
        is_overgrown = len(state.queue) > limit or (is_time_to_check and total_tokens(state.queue) > 4 * limit)
        self.cache.state = State() if is_overgrown else state
        return state

    def _current(self, sql: Sql, tape: Tape | None) -> State:
        """Brings the cached state up to the tape's head, by reading only the new entries if it can."""
        if tape is None:
            return State()
        ownership.check(tape, self.owner, guest=self.guest)
        state = self.cache.state
        if state.tape is None or state.is_short_of(self.options):
            return load(sql, tape, self.options)
        if state.tape == tape:
            return state
        new_entries = tape.head - state.head
        if state.tape.id != tape.id or not 0 <= new_entries <= _MOST_FOLDED:
            self.cache.derived.clear()
            return load(sql, tape, self.options)
        added = list(entries.read(sql, (Span(tape.id, state.head, tape.head),))) if new_entries else []
        if any(entry.kind == "erasure" for entry in added):  # The cache may hold the erased text.
            self.caches.drop(self.kind, self.name)
        return self._advanced(sql, state, tape, added, own=False)

    def _advanced(
        self, sql: Sql, state: State, tape: Tape, added: list[Entry], *, own: bool, quoted: Quoted | None = None
    ) -> State:
        """Returns the state after these entries. `own` says that this journal has just written them."""
        if len(added) > _MOST_FOLDED:
            return load(sql, tape, self.options)
        # Entries that were copied from another tape keep their counts, which another counter may have made.
        own = own and {None, self.options.counted_by}.issuperset(map(_COUNTED_BY, added))
        return folded(sql, state, tape, added, self.options, own=own, quoted=quoted) or load(sql, tape, self.options)
