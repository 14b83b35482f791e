"""Rebuilds the text index and the vectors from the tape."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from unlost.data import selection
from unlost.data.report import DataReport
from unlost.errors import StorageError, UnlostError
from unlost.memory.services import Services
from unlost.search.text_index import catch_up
from unlost.search.vector_errors import describe_vector_error
from unlost.search.vector_search import VectorSearch
from unlost.storage import erasing, tapes
from unlost.storage.database import Database

_RATE_LIMIT_SECONDS = 180.0
"""How long an embedder's rate limit is waited out. Most limits are counted by the minute."""
_DROPPED_NOTE = "With no embedder the vectors were dropped. The app makes them again as it searches."


def default_folder(database: Database) -> Path | None:
    """Returns the folder that holds the vectors unless `qdrant=` names another place."""
    if database.path is None:
        return None
    return database.path.with_name(f"{database.path.name}.qdrant")


@contextmanager
def reachable_vectors(services: Services) -> Iterator[VectorSearch | None]:
    """Yields this Memory's vectors, or else those that a Memory with an embedder has left beside the database."""
    folder = default_folder(services.database)
    if services.vectors or folder is None or not folder.is_dir():
        yield services.vectors
        return
    with closing(VectorSearch(services.database, None, folder, None)) as vectors:
        yield vectors


def reindex(services: Services) -> DataReport:
    database = services.database
    if services.vectors and services.options.embedder:
        # The embedder and Qdrant are tried before the old vectors are given up.
        with _as_storage_error("Nothing was changed."):
            services.vectors.catch_up((), patience=_RATE_LIMIT_SECONDS)

    erasing.clear_index(database)
    indexed = [catch_up(database, tape) for tape in database.read(tapes.every)]

    notes = []
    consequence = "The text index is rebuilt. Reindex again, or the app replaces the vectors as it searches."
    with _as_storage_error(consequence), reachable_vectors(services) as vectors:
        if vectors:
            vectors.purge()
            vectors.drop()
            vectors.catch_up(indexed, patience=_RATE_LIMIT_SECONDS)
            if services.options.embedder is None:
                notes.append(_DROPPED_NOTE)

    count = database.read(lambda sql: selection.message_count(sql, indexed))
    return DataReport(selection.conversation_ids(indexed), count, notes=tuple(notes))


@contextmanager
def _as_storage_error(consequence: str) -> Iterator[None]:
    """Reports a failure of the embedder or of Qdrant, and what it left undone."""
    try:
        yield
    except UnlostError:
        raise
    except Exception as error:  # Its text is not passed on, because it may quote a passage or a key.
        raise StorageError(f"Cannot rebuild the vectors. {describe_vector_error(error)} {consequence}") from None
