"""Searches the messages of one conversation, or of all of a user's conversations."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from functools import partial
from itertools import count, islice

from pydantic import Field, field_validator

from unlost.errors import ConfigurationError
from unlost.memory.options import Scope
from unlost.memory.tape.state import State
from unlost.messages.message import Role
from unlost.search.date_terms import local_time
from unlost.search.passage_search import PassageSearch, Query, ScoredPassage
from unlost.search.text_index import catch_up, text_of
from unlost.storage import entries, lineage, passages, tapes
from unlost.storage.database import Database
from unlost.storage.entries import Entry, Line, Span
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import Tape
from unlost.support.settings import Settings

_FIRST_POOL = 200
"""How many candidates a search ranks at first. Each further try ranks four times as many."""
_BATCH = 200


@dataclass(frozen=True)
class Hit:
    """A message, or the state of a handoff, that `Conversation.search` found.

    Attributes:
        text: The whole text, as it was written.
        excerpt: The part of the text that matched. For a short message, that is all of it.
        role: The message's role, or `"handoff"` for the state of a handoff.
        at: When it was written, in the user's time zone if that is known.
        conversation: The id of the conversation that holds it.
        handle: Its number in that conversation. That conversation's `read` takes it.
        score: How well it matches. Higher is better, and scores compare only within one search. With no query it is 0.
        name: The name of its speaker, its tool or its handoff, or an empty string.
    """

    text: str
    excerpt: str = field(repr=False)
    role: str
    at: datetime
    conversation: str
    handle: int
    score: float
    name: str = ""


class Search(Settings, title="search"):
    """The arguments of a search, checked."""

    query: str | None
    limit: int = Field(ge=1, le=1000)
    page: int = Field(ge=1, le=100_000)
    roles: tuple[Role, ...] = ()
    since: datetime | date | None = Field(None, union_mode="smart")
    until: datetime | date | None = Field(None, union_mode="smart")
    scope: Scope = "conversation"
    today: date | None = None
    """The asker's day. By default UTC's."""

    @field_validator("since", "until", mode="before")
    @classmethod
    def _whole_day(cls, value: object) -> object:
        """Pydantic would read "2025-05-08" as that midnight, and `until` would then leave the day out."""
        if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value):
            return date.fromisoformat(value)
        return value

    @property
    def only(self) -> Filter:
        """The roles and the times to search. A filter's end is exclusive, and `until` is inclusive."""
        start = None if self.since is None else entries.to_stamp(self.since, "since")
        end = None
        if self.until is not None:
            length = 1 if isinstance(self.until, datetime) else entries.DAY
            end = entries.to_stamp(self.until, "until") + length
        if start is not None and end is not None and start >= end:
            raise ConfigurationError("since is after until, so nothing could match. Swap them.")
        return Filter(self.roles or entries.SEARCHED, start, end)


class SearchScope:
    """The tapes that a search covers, and which of their entries count. Abandoned branches and forks do not."""

    def __init__(self, database: Database, state: State, scope: Scope, *, since_reset: bool = False) -> None:
        self.database = database
        self._since_reset = since_reset
        self.tapes: dict[int, Tape] = {}
        self._lines: dict[int, Line] = {}
        self.own: frozenset[int] = frozenset()
        """The tapes of the conversation at hand: its own, and those that it was forked from."""
        users_offset = state.queue[-1].offset if state.queue else 0
        self.today = local_time(entries.now(), users_offset).date()
        if state.tape is None:
            return

        self.tapes[state.tape.id] = state.tape
        for base_id in {span.tape for span in state.line} - {state.tape.id}:
            base = database.read(partial(tapes.by_id, tape=base_id))
            if base:
                self.tapes[base_id] = base
        line = entries.clipped(state.line, state.reset_at) if since_reset else state.line
        self._lines = dict.fromkeys(self.tapes, line)
        self.own = frozenset(self.tapes)
        if scope == "user" and state.tape.owner:
            self.add_conversations_of(state.tape.owner)

    def add_conversations_of(self, user: str) -> None:
        for tape in self.database.read(lambda sql: tapes.owned_by(sql, user)):
            if tape.kind == "conversation" and tape.base_id is None:
                self.tapes.setdefault(tape.id, tape)

    def indexed(self, needs: Callable[[Tape], int] = lambda tape: tape.head) -> list[Tape]:
        """Returns the tapes, after indexing each at least up to the seq that `needs` gives for it."""
        for tape in list(self.tapes.values()):
            if tape.indexed < needs(tape):
                self.tapes[tape.id] = catch_up(self.database, tape, needs(tape))
        return list(self.tapes.values())

    def admits(self, tape: int, seq: int) -> bool:
        """Whether an entry is part of its conversation as that stands now."""
        line = self._lines.get(tape) or self.line_of(tape)
        if len(line) == 1:  # As it is without forks and branches.
            only_tape, after, through = line[0]
            return only_tape == tape and after < seq <= through
        return entries.on_line(line, tape, seq)

    def name_of(self, tape: int) -> str:
        """The id of a tape's conversation. It is empty for the one at hand and its bases."""
        return "" if tape in self.own else self.tapes[tape].name

    def entries_at(self, tape: int, seqs: Iterable[int]) -> list[Entry]:
        return self.database.read(lambda sql: entries.at_seqs(sql, (Span(tape, 0, self.tapes[tape].head),), seqs))

    def line_of(self, tape: int) -> Line:
        if tape not in self._lines:
            self._lines[tape] = self._read_line(self.tapes[tape])
        return self._lines[tape]

    def _read_line(self, tape: Tape) -> Line:
        line = self.database.read(lambda sql: lineage.current(sql, tape))
        reset = self._since_reset and self.database.read(lambda sql: entries.latest(sql, line, "anchor", "reset"))
        return entries.clipped(line, reset.seq) if reset else line


def find_messages(
    finder: PassageSearch, scope: SearchScope, search: Search, skip: Callable[[Passage], bool]
) -> list[Hit]:
    """Returns one page of hits, best first. With no query, they come oldest first."""
    within = scope.indexed()
    only = search.only
    search = search.model_copy(update={"today": scope.today})

    def admit(passage: Passage) -> bool:
        return only.admits(passage) and scope.admits(passage.tape, passage.seq) and not skip(passage)

    if search.query is None:
        skipped = (search.page - 1) * search.limit
        found = _oldest_first(finder.database, within, only, admit, skipped + search.limit)[skipped:]
    else:
        found = ranked(finder, within, search, only, admit, lambda passage: (passage.tape, passage.seq))

    hits = []
    for score, passage in found:
        entry = _entry_of(finder.database, passage)
        if entry is None:
            continue
        text = text_of(entry)
        is_handoff = entry.kind == "anchor"
        hit = Hit(
            text=text,
            excerpt=text[passage.start : passage.stop],
            role="handoff" if is_handoff else entry.kind,
            at=local_time(entry.at, entry.offset),
            conversation=scope.tapes[passage.tape].name,
            handle=entry.seq,
            score=score,
            name=entry.value["name"] if is_handoff else passage.name,
        )
        hits.append(hit)
    return hits


def ranked(
    finder: PassageSearch,
    within: Sequence[Tape],
    search: Search,
    only: Filter,
    admit: Callable[[Passage], bool],
    identity: Callable[[Passage], object],
) -> list[ScoredPassage]:
    """Returns one page of matches, with only the best match for each `identity`. The pool widens to fill the page."""
    wanted = search.limit * search.page
    distinct: dict[object, ScoredPassage] = {}
    query = Query(search.query or "", search.today or local_time(entries.now(), 0).date())
    if not within:
        return []
    for widening in count():
        # A wider pool may rank differently, so it only adds to the narrower one: pages never overlap.
        found, more = finder.search(query, within, only, admit, _FIRST_POOL * 4**widening)
        for match in found:
            distinct.setdefault(identity(match.passage), match)
        if len(distinct) >= wanted or not more:
            break
    return list(islice(distinct.values(), wanted - search.limit, wanted))


def _entry_of(database: Database, passage: Passage) -> Entry | None:
    return database.read(lambda sql: entries.latest(sql, (Span(passage.tape, passage.seq - 1, passage.seq),), None))


def _oldest_first(
    database: Database, within: Sequence[Tape], only: Filter, admit: Callable[[Passage], bool], wanted: int
) -> list[ScoredPassage]:
    """Returns the first passage of each of the oldest `wanted` messages."""

    def first_passages(tape: Tape) -> Iterable[Passage]:
        number = seq = 0
        while batch := database.read(lambda sql: passages.following(sql, tape, number, _BATCH, only)):  # noqa: B023
            for passage in batch:
                if passage.seq != seq and admit(passage):
                    yield passage
                seq = passage.seq
            number = passages.number_of(batch[-1].id)

    found = [passage for tape in within for passage in islice(first_passages(tape), wanted)]
    if len(within) > 1:
        found.sort(key=lambda passage: (passage.at, passage.id))
    return [ScoredPassage(0.0, passage) for passage in found[:wanted]]
