"""Archival storage: facts and whole documents, outside the prompt."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from unlost.errors import ConfigurationError
from unlost.memory.lookup.message_search import Search, ranked
from unlost.memory.lookup.pages import Page, page_at, page_of
from unlost.memory.services import Services
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.state import State
from unlost.search.text_index import catch_up
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.passages import Filter, Passage
from unlost.storage.tapes import checked_name


@dataclass(frozen=True)
class ArchiveHit:
    """A passage of an archived fact or document."""

    text: str
    name: str
    page: int
    """The page of `Archive.read(name)` on which the passage begins."""
    tags: tuple[str, ...]
    at: datetime
    score: float


class Archive:
    """A user's facts and documents, shared by all their conversations. A conversation with no user has its own."""

    def __init__(self, services: Services, journal: Journal) -> None:
        self._services = services
        self._opener = journal

    def add(self, text: str, *, name: str | None = None, tags: Iterable[str] = ()) -> str:
        """Store a text of any length and return its name. A name that is in use now stands for the new text."""
        if not isinstance(text, str) or not text.strip():
            raise ConfigurationError(f"The archive takes text that is not empty, not {text!r:.40}. Pass a string.")
        made_up = hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()[:14]
        name = f"note-{made_up}" if name is None else checked_name(name, "The document's name")
        journal, opener = self._journal(), self._opener
        source = opener.name if opener.kind != journal.kind else None
        entry = Entry.new("document", {"text": text, "tags": _tags(tags)}, key=name, source=source)

        def decide(sql: Sql, state: State) -> list[Entry]:
            last = entries.latest(sql, _whole(sql, state), "document", name)
            return [] if last and last.body == entry.body and last.source in (None, source) else [entry]

        journal.write(decide)
        return name

    def names(self) -> list[str]:
        """The names of all that is stored, oldest first."""
        return list(self._current(self._journal().read()).values())

    def read(self, name: str, page: int = 1) -> Page:
        """One page of a document. A page is sized to fit a tool's result."""
        journal, name = self._journal(), checked_name(name, "The document's name")
        state = journal.read()
        whole = journal.database.read(lambda sql: _whole(sql, state))
        listed = journal.database.read(lambda sql: entries.outline(sql, whole, ["document"]))
        text = None
        if entry := next((entry for entry in reversed(listed) if entry.key == name), None):
            line = entries.clipped(whole, entry.seq - 1, entry.seq)
            text = self._services.documents.text(line, entry.seq, (entry.at, state.erased))
        if text is None:
            raise ConfigurationError(f"The archive has no document {name!r}. Search it to find the right name.")
        return page_of(text, page, journal.options)

    def search(self, query: str, *, limit: int = 5, page: int = 1, tags: Iterable[str] = ()) -> list[ArchiveHit]:
        """The passages that match best, from the documents that have all of `tags`."""
        search, wanted = Search(query=query, limit=limit, page=page), set(_tags(tags))
        journal = self._journal()
        database, state = journal.database, journal.read()
        names, whole = self._current(state), database.read(lambda sql: _whole(sql, state))
        rows = database.read(lambda sql: [tapes.by_id(sql, span.tape) for span in whole])
        within = [catch_up(database, tape) for tape in rows if tape] if names else []
        documents: dict[int, tuple[str, Sequence[str]]] = {}

        def document(seq: int) -> tuple[str, Sequence[str]]:
            if seq not in documents:
                entry = database.read(lambda sql: entries.at_seq(sql, whole, seq))
                value: dict[str, Any] = entry.value if entry else {"text": "", "tags": ()}
                documents[seq] = value["text"], value["tags"]
            return documents[seq]

        def admit(passage: Passage) -> bool:
            current = passage.seq in names and entries.on_line(whole, passage.tape, passage.seq)
            return current and (not wanted or wanted <= set(document(passage.seq)[1]))

        hits = []
        for score, found in ranked(self._services.finder, within, search, Filter(("document",)), admit, lambda p: p.id):
            text, labels = document(found.seq)
            number, at = page_at(text, found.start, journal.options), entries.from_stamp(found.at)
            hits.append(ArchiveHit(text[found.start : found.stop], names[found.seq], number, tuple(labels), at, score))
        return hits

    def _journal(self) -> Journal:
        opener = self._opener
        user = opener.owner or (tape.owner if (tape := opener.read().tape) else None)
        return opener.of_user(user) if user else opener

    def _current(self, state: State) -> dict[int, str]:
        """The name of each document that no later one has replaced, by its seq."""
        listed = self._services.database.read(lambda sql: entries.outline(sql, _whole(sql, state), ["document"]))
        return {seq: str(name) for name, seq in {entry.key: entry.seq for entry in listed}.items()}


def _whole(sql: Sql, state: State) -> Line:
    return lineage.ancestry(sql, state.tape) if state.tape else ()


def _tags(tags: Iterable[str]) -> list[str]:
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        tags = [tags]
    return list(dict.fromkeys(checked_name(tag, "A tag") for tag in tags))
