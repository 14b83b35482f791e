"""Erases a conversation or a user, and says what could not be erased."""

from dataclasses import replace

from unlost.data import redaction, selection
from unlost.data.indexes import reachable_vectors
from unlost.data.report import DataReport
from unlost.errors import ConfigurationError, StorageError
from unlost.memory.services import Services
from unlost.search.vectors import describe
from unlost.storage import entries, erasing, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.tapes import Tape


def foresee(database: Database, conversation: str | None, user: str | None) -> DataReport:
    """What `forget` would erase."""
    conversation, user = _checked(conversation, user)
    return database.read(lambda sql: _report(sql, selection.selected(sql, conversation, user)))


def forget(services: Services, conversation: str | None, user: str | None) -> DataReport:
    conversation, user = _checked(conversation, user)
    report = services.database.write(lambda sql: _erase(sql, conversation, user))
    services.caches.clear()
    return replace(report, notes=(*report.notes, *_purge_vectors(services), *_scrub(services.database)))


def _checked(conversation: str | None, user: str | None) -> tuple[str | None, str | None]:
    if conversation is None and user is None:
        raise ConfigurationError("Nothing is named to forget. Name a conversation or a user.")
    return selection.checked(conversation, user)


def _report(sql: Sql, chosen: list[Tape]) -> DataReport:
    return DataReport(selection.names(chosen), selection.message_count(sql, chosen))


def _erase(sql: Sql, conversation: str | None, user: str | None) -> DataReport:
    chosen = _locked(sql, conversation, user)
    report, notes = _report(sql, chosen), []
    if conversation is not None:
        notes = [*_merged(sql, chosen[0]), *_erase_shared(sql, chosen[0].owner, report.conversations)]
    for tape in chosen:
        erasing.remove_tape(sql, tape)
    erasing.drop_deleted_terms(sql)
    return replace(report, notes=tuple(notes))


def _locked(sql: Sql, conversation: str | None, user: str | None) -> list[Tape]:
    """The tapes as they stand once nobody can write to them or fork them."""
    held: set[int] = set()
    while True:
        chosen = selection.selected(sql, conversation, user)
        free = [tape for tape in chosen if tape.id not in held]
        if not free:
            return chosen
        # In the order in which writers lock them: a fork, its base, the user's tape.
        for tape in sorted(free, key=lambda tape: (tape.kind == "user", -tape.id)):
            tapes.find(sql, tape.kind, tape.name, lock=True)
            held.add(tape.id)


def _merged(sql: Sql, tape: Tape) -> list[str]:
    end = entries.latest(sql, selection.own(tape), "end")
    base = tapes.by_id(sql, tape.base_id) if tape.base_id is not None else None
    if base is None or end is None or end.value["how"] != "merged":
        return []
    return [f"The fork {tape.name!r} was merged, so {base.name!r} still holds what it added. Forget that to erase it."]


def _erase_shared(sql: Sql, user: str | None, sources: tuple[str, ...]) -> list[str]:
    tape = tapes.find(sql, "user", user, lock=True) if user else None
    if tape is None:
        return []
    later = list(redaction.later_versions(entries.read(sql, selection.own(tape), ["block"]), sources))
    for entry in later:
        erasing.put(sql, tape, entry)
    if erasing.remove_written_by(sql, tape, sources):
        erasing.mark_rewritten(sql, tape)
    return [
        f"Other conversations edited the shared block {label!r} later. The forgotten lines were taken out of it, but "
        "any that were reworded remain. Read the block, or forget the user."
        for label in dict.fromkeys(entry.key for entry in later)
    ]


def _purge_vectors(services: Services) -> list[str]:
    try:
        with reachable_vectors(services) as vectors:
            if vectors:
                vectors.purge()
    except Exception as error:
        cause = str(error) if isinstance(error, StorageError | ImportError) else describe(error)
        return [f"The text is erased, but its vectors stay until the app next searches with its embedder. {cause}"]
    return []


def _scrub(database: Database) -> list[str]:
    try:
        if erasing.scrub(database):
            return []
        cause = "Another process is in the middle of a long read."
    except StorageError as error:
        cause = str(error)
    return [
        f"The text is erased, but its bytes may still be in the database's files. {cause} To remove them, run "
        "`VACUUM; PRAGMA wal_checkpoint(TRUNCATE);` on the database."
    ]
