"""Search over one conversation, all of a user's, or an archive."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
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
        return (
            date.fromisoformat(value) if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d-\d\d", value) else value
        )

    @property
    def only(self) -> Filter:
        since = None if self.since is None else entries.to_stamp(self.since, "since")
        until = None if self.until is None else entries.to_stamp(self.until, "until") + 1
        if until is not None and not isinstance(self.until, datetime):
            until += entries.DAY - 1
        if since is not None and until is not None and since >= until:
            raise ConfigurationError("since is after until, so nothing could match. Swap them.")
        return Filter(self.roles or entries.SEARCHED, since, until)


class SearchScope:
    """The tapes that a search covers, and which of their entries count. Abandoned branches and forks do not."""

    def __init__(self, database: Database, state: State, scope: Scope, *, since_reset: bool = False) -> None:
        self.database = database
        self._since_reset = since_reset
        self.tapes: dict[int, Tape] = {}
        self._lines: dict[int, Line] = {}
        self._own: frozenset[int] = frozenset()
        self.today = local_time(entries.now(), state.queue[-1].offset if state.queue else 0).date()
        if (own := state.tape) is None:
            return
        self.tapes[own.id] = own
        for base in {span.tape for span in state.line} - {own.id}:
            if tape := database.read(lambda sql: tapes.by_id(sql, base)):  # noqa: B023 - called at once
                self.tapes[base] = tape
        self._lines = dict.fromkeys(
            self.tapes, entries.clipped(state.line, state.reset_at) if since_reset else state.line
        )
        self._own = frozenset(self.tapes)
        if scope == "user" and (user := own.owner):
            self.add_conversations_of(user)

    def add_conversations_of(self, user: str) -> None:
        for tape in self.database.read(lambda sql: tapes.owned_by(sql, user)):
            if tape.kind == "conversation" and tape.base_id is None:
                self.tapes.setdefault(tape.id, tape)

    def indexed(self, needs: Callable[[Tape], int] = lambda tape: tape.head) -> list[Tape]:
        """The tapes, each indexed at least as far as it needs."""
        for tape in list(self.tapes.values()):
            if tape.indexed < needs(tape):
                self.tapes[tape.id] = catch_up(self.database, tape, needs(tape))
        return list(self.tapes.values())

    def admits(self, passage: Passage) -> bool:
        tape = passage.tape
        line = self._lines.get(tape) or self.line_of(tape)
        if len(line) == 1:  # As it is without forks and branches.
            return line[0].tape == tape and line[0].after < passage.seq <= line[0].through
        return entries.on_line(line, tape, passage.seq)

    def name_of(self, tape: int) -> str:
        """The id of a tape's conversation. It is empty for the one at hand and its bases."""
        return "" if tape in self._own else self.tapes[tape].name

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
    finder: PassageSearch, reach: SearchScope, search: Search, skip: Callable[[Passage], bool]
) -> list[Hit]:
    """Best first. With no query, oldest first."""
    within, only, search = reach.indexed(), search.only, search.model_copy(update={"today": reach.today})

    def admit(passage: Passage) -> bool:
        return only.admits(passage) and reach.admits(passage) and not skip(passage)

    if search.query is None:
        found = _in_order(finder.database, within, only, admit, search.limit * search.page)[
            (search.page - 1) * search.limit :
        ]
    else:
        found = ranked(finder, within, search, only, admit, lambda passage: (passage.tape, passage.seq))
    hits = []
    for score, passage in found:
        if entry := entry_of(finder.database, passage):
            text, name = text_of(entry), reach.tapes[passage.tape].name
            hits.append(
                Hit(
                    text,
                    text[passage.start : passage.stop],
                    "handoff" if entry.kind == "anchor" else entry.kind,
                    local_time(entry.at, entry.offset),
                    name,
                    entry.seq,
                    score,
                    entry.value["name"] if entry.kind == "anchor" else passage.name,
                )
            )
    return hits


def ranked(
    finder: PassageSearch,
    within: Sequence[Tape],
    search: Search,
    only: Filter,
    admit: Callable[[Passage], bool],
    identity: Callable[[Passage], object],
) -> list[ScoredPassage]:
    """One page of matches, with one match for each identity. The pool widens until the page is full."""
    wanted = search.limit * search.page
    distinct: dict[object, ScoredPassage] = {}
    query = Query(search.query or "", search.today or local_time(entries.now(), 0).date())
    for widening in count():
        # A wider pool may rank differently, so it only adds to the narrower one: pages never overlap.
        found, more = finder.search(query, within, only, admit, 200 * 4**widening) if within else ([], False)
        for match in found:
            distinct.setdefault(identity(match.passage), match)
        if len(distinct) >= wanted or not more:
            break
    return list(islice(distinct.values(), wanted - search.limit, wanted))


def entry_of(database: Database, passage: Passage) -> Entry | None:
    return database.read(lambda sql: entries.latest(sql, (Span(passage.tape, passage.seq - 1, passage.seq),), None))


def _in_order(
    database: Database, within: Sequence[Tape], only: Filter, admit: Callable[[Passage], bool], wanted: int
) -> list[ScoredPassage]:
    def firsts(tape: Tape) -> Iterable[Passage]:
        number = seq = 0
        while batch := database.read(lambda sql: passages.following(sql, tape, number, 200, only)):  # noqa: B023
            for passage in batch:
                if passage.seq != seq and admit(passage):
                    yield passage
                seq = passage.seq
            number = passages.number_of(batch[-1].id)

    found = [passage for tape in within for passage in islice(firsts(tape), wanted)]
    if len(within) > 1:
        found.sort(key=lambda passage: (passage.at, passage.id))
    return [ScoredPassage(0.0, passage) for passage in found[:wanted]]
