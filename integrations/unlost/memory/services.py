"""What the conversations of one Memory share."""

import inspect
import logging
import uuid
from dataclasses import dataclass, field
from functools import cached_property

from unlost.memory.background import Background
from unlost.memory.eviction import evictor
from unlost.memory.lookup.message_search import SearchScope
from unlost.memory.lookup.pages import OpenDocuments
from unlost.memory.options import Options
from unlost.memory.tape.journal import Caches, Journal
from unlost.search.passage_search import PassageSearch
from unlost.search.vector_search import VectorSearch
from unlost.storage.database import Database
from unlost.storage.tapes import TapeKind
from unlost.support.calls import in_event_loop

logger = logging.getLogger("unlost")


@dataclass(frozen=True)
class Services:
    database: Database
    options: Options
    vectors: VectorSearch | None = None
    caches: Caches = field(default_factory=Caches)
    background: Background = field(default_factory=Background)
    warned: set[str] = field(default_factory=set)
    token: str = field(default_factory=lambda: uuid.uuid4().hex)
    """Tells this Memory from the others in a process."""
    _options_by_window: dict[int, Options] = field(default_factory=dict)

    @cached_property
    def finder(self) -> PassageSearch:
        return PassageSearch(self.database, self.vectors)

    @cached_property
    def documents(self) -> OpenDocuments:
        return OpenDocuments(self.database)

    @cached_property
    def database_id(self) -> str:
        """The same in every process that opens this database."""
        return str(self.database.read(lambda sql: sql.value("SELECT value FROM unlost_meta WHERE key = 'id'")))

    def options_for(self, window: int) -> Options:
        """The options of a Memory that has no size, for a model that declares this one."""
        if window not in self._options_by_window:
            self._options_by_window[window] = self.options.for_window(window)
        return self._options_by_window[window]

    def journal(self, kind: TapeKind, name: str, owner: str | None = None) -> Journal:
        return Journal(self.database, self.options, self.caches, kind, name, owner)

    def warn_once(self, message: str) -> None:
        if message not in self.warned:
            self.warned.add(message)
            logger.warning("%s", message)

    def index(self, journal: Journal) -> None:
        """Brings the word index and the vector index up to date, for all that this conversation recalls from."""
        within = SearchScope(self.database, journal.read(), self.options.recall_scope).indexed()
        if self.vectors:
            with self.vectors.softly():
                self.vectors.catch_up(within)

    def close(self) -> None:
        try:
            self._wait_for_background()
            if self.options.background:
                self._store_prepared_summaries()
        finally:
            self.caches.clear()
            self.database.close()
            if self.vectors:
                self.vectors.close()

    def _store_prepared_summaries(self) -> None:
        """Keeps the summaries that were paid for, so that the next process does not have to wait for them."""
        for (kind, name), cache in self.caches.items():
            prepared = evictor.prepared_eviction(cache)
            # Storing a summary evicts its messages, and a history that is still whole must be spared that.
            if prepared and cache.state.eviction:
                evictor.commit(self.journal(kind, name), prepared)

    def _wait_for_background(self) -> None:
        needs_loop = any(map(inspect.iscoroutinefunction, (self.options.summarizer, self.options.embedder)))
        if self.options.background and needs_loop and in_event_loop():
            logger.warning("close() cannot wait for async background work inside an event loop. Use `await aclose()`.")
        else:
            self.background.drain()
