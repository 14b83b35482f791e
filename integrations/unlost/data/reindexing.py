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

_PATIENCE = 180.0
"""The seconds for which a rate limit is waited out. Most limits are counted by the minute."""


def default_folder(database: Database) -> Path | None:
    """Where the vectors are kept unless `qdrant=` says otherwise."""
    return database.path and database.path.with_name(f"{database.path.name}.qdrant")


@contextmanager
def reachable_vectors(services: Services) -> Iterator[VectorSearch | None]:
    """This Memory's vectors, or else those that one with an embedder has left beside the database."""
    folder = default_folder(services.database)
    if services.vectors or folder is None or not folder.is_dir():
        yield services.vectors
        return
    with closing(VectorSearch(services.database, None, folder, None)) as vectors:
        yield vectors


def reindex(services: Services) -> DataReport:
    database = services.database
    if services.vectors and services.options.embedder:
        with _loudly("Nothing was changed."):  # Before the old vectors are given up.
            services.vectors.catch_up((), patience=_PATIENCE)
    erasing.clear_index(database)
    indexed = [catch_up(database, tape) for tape in database.read(tapes.every)]
    consequence = "The text index is rebuilt. Reindex again, or the app replaces the vectors as it searches."
    with _loudly(consequence), reachable_vectors(services) as vectors:
        if vectors:
            vectors.purge()
            vectors.drop()
            vectors.catch_up(indexed, patience=_PATIENCE)
    dropped = vectors is not None and services.options.embedder is None
    notes = ("With no embedder the vectors were dropped. The app makes them again as it searches.",) * dropped
    count = database.read(lambda sql: selection.message_count(sql, indexed))
    return DataReport(selection.names(indexed), count, notes=notes)


@contextmanager
def _loudly(consequence: str) -> Iterator[None]:
    try:
        yield
    except UnlostError:
        raise
    except Exception as error:  # Its text may quote a passage or a key.
        raise StorageError(f"Cannot rebuild the vectors. {describe_vector_error(error)} {consequence}") from None
