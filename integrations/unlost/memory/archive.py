"""Archival storage: facts and whole documents, outside the prompt."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from functools import cache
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
    """A passage that `Archive.search` found.

    Attributes:
        text: The passage, word for word. For a short fact, that is all of it.
        name: The name of the document that holds the passage. `Archive.read` takes it.
        page: The page of that document on which the passage begins.
        tags: The tags that the document was added with.
        at: When the document was added.
        score: How well the passage matches. Higher is better, and scores compare only within one search.
    """

    text: str
    name: str
    page: int
    tags: tuple[str, ...]
    at: datetime
    score: float


class Archive:
    """Facts and documents of any length, kept outside the prompt until your app or the model reads them.

    Get one from `Conversation.archive`. All of a user's conversations share one archive. A conversation that has no
    user has an archive of its own.
    """

    def __init__(self, services: Services, journal: Journal) -> None:
        self._services = services
        self._opened_from = journal

    def add(self, text: str, *, name: str | None = None, tags: Iterable[str] = ()) -> str:
        """Stores a fact or a document, and returns its name.

        Args:
            text: The text, of any length.
            name: A name to read it by. If the name is in use, the new text takes the old one's place. By default a
                name is made from the text.
            tags: Labels by which `search` can filter.

        ```python
        import unlost

        archive = unlost.Memory().conversation("c1", user="ada").archive
        print(archive.add("The deposit is 735 euros.", name="lease", tags=["home"]))
        ```

        ```output
        lease
        ```
        """
        if not isinstance(text, str) or not text.strip():
            raise ConfigurationError(f"The archive takes text that is not empty, not {text!r:.40}. Pass a string.")
        name = _name_for(text) if name is None else checked_name(name, "The document's name")
        journal = self._journal()
        # On the user's tape a document records the conversation that added it, so that it is forgotten with that.
        source = self._opened_from.name if self._opened_from.kind != journal.kind else None
        entry = Entry.new("document", {"text": text, "tags": _checked_tags(tags)}, key=name, source=source)

        def decide(sql: Sql, state: State) -> list[Entry]:
            last = entries.latest(sql, _all_branches(sql, state), "document", name)
            is_stored = last and last.body == entry.body and last.source in (None, source)
            return [] if is_stored else [entry]

        journal.write(decide)
        return name

    def names(self) -> list[str]:
        """Returns the names of all the facts and documents, oldest first.

        ```python
        import unlost

        archive = unlost.Memory().conversation("c1", user="ada").archive
        archive.add("The deposit is 735 euros.", name="lease")
        archive.add("The train leaves at 9.", name="ticket")
        print(archive.names())
        ```

        ```output
        ['lease', 'ticket']
        ```
        """
        state = self._journal().read()
        return list(self._names_by_seq(state).values())

    def read(self, name: str, page: int = 1) -> Page:
        """Returns one page of a document.

        Args:
            name: The name that `add` returned.
            page: The page to return, from 1.

        Raises:
            ConfigurationError: There is no such document, or no such page.

        ```python
        import unlost

        archive = unlost.Memory().conversation("c1", user="ada").archive
        archive.add("The deposit is 735 euros.", name="lease")
        print(archive.read("lease"))
        ```

        ```output
        Page(text='The deposit is 735 euros.', number=1, total=1)
        ```
        """
        journal = self._journal()
        name = checked_name(name, "The document's name")
        state = journal.read()
        whole = journal.database.read(lambda sql: _all_branches(sql, state))
        documents = journal.database.read(lambda sql: entries.outline(sql, whole, ["document"]))
        versions = [entry for entry in documents if entry.key == name]
        text = None
        if versions:
            newest = versions[-1]
            line = entries.clipped(whole, newest.seq - 1, newest.seq)
            text = self._services.documents.text(line, newest.seq, (newest.at, state.erased))
        if text is None:
            raise ConfigurationError(f"The archive has no document {name!r}. Search it to find the right name.")
        return page_of(text, page, journal.options)

    def search(self, query: str, *, limit: int = 5, page: int = 1, tags: Iterable[str] = ()) -> list[ArchiveHit]:
        """Returns the passages that match a query, best first. One document may give several.

        Args:
            query: The words to look for. If the `Memory` has an embedder, their meaning counts too.
            limit: The number of hits on a page, up to 1,000.
            page: The page of hits to return, from 1.
            tags: Only documents that have all of these tags are searched.

        ```python
        import unlost

        archive = unlost.Memory().conversation("c1", user="ada").archive
        archive.add("The deposit is 735 euros.", name="lease")
        archive.add("The train leaves at 9.", name="ticket")
        for hit in archive.search("How much is the deposit?"):
            print(hit.name, hit.page, hit.text)
        ```

        ```output
        lease 1 The deposit is 735 euros.
        ```
        """
        search = Search(query=query, limit=limit, page=page)
        wanted_tags = set(_checked_tags(tags))
        journal = self._journal()
        database = journal.database
        state = journal.read()
        names = self._names_by_seq(state)
        whole = database.read(lambda sql: _all_branches(sql, state))
        stored_tapes = database.read(lambda sql: [tapes.by_id(sql, span.tape) for span in whole])
        indexed = [catch_up(database, tape) for tape in stored_tapes if tape] if names else []

        @cache
        def document_at(seq: int) -> dict[str, Any]:
            entry = database.read(lambda sql: entries.at_seq(sql, whole, seq))
            return entry.value if entry else {"text": "", "tags": ()}

        def admit(passage: Passage) -> bool:
            if passage.seq not in names or not entries.on_line(whole, passage.tape, passage.seq):
                return False
            return not wanted_tags or wanted_tags <= set(document_at(passage.seq)["tags"])

        only_documents = Filter(("document",))
        found = ranked(self._services.finder, indexed, search, only_documents, admit, lambda passage: passage.id)
        hits = []
        for score, passage in found:
            document = document_at(passage.seq)
            hit = ArchiveHit(
                text=document["text"][passage.start : passage.stop],
                name=names[passage.seq],
                page=page_at(document["text"], passage.start, journal.options),
                tags=tuple(document["tags"]),
                at=entries.from_stamp(passage.at),
                score=score,
            )
            hits.append(hit)
        return hits

    def _journal(self) -> Journal:
        """Returns the tape that holds the archive: the user's, or else the conversation's."""
        user = self._opened_from.find_owner()
        return self._opened_from.of_user(user) if user else self._opened_from

    def _names_by_seq(self, state: State) -> dict[int, str]:
        """Returns the name of each document that no later one has replaced."""
        documents = self._services.database.read(
            lambda sql: entries.outline(sql, _all_branches(sql, state), ["document"])
        )
        newest = {entry.key: entry.seq for entry in documents}
        return {seq: str(name) for name, seq in newest.items()}


def _name_for(text: str) -> str:
    digest = hashlib.sha256(text.encode("utf-8", "replace")).hexdigest()
    return f"note-{digest[:14]}"


def _all_branches(sql: Sql, state: State) -> Line:
    return lineage.ancestry(sql, state.tape) if state.tape else ()


def _checked_tags(tags: Iterable[str]) -> list[str]:
    if isinstance(tags, str) or not isinstance(tags, Iterable):
        tags = [tags]
    return list(dict.fromkeys(checked_name(tag, "A tag") for tag in tags))
