"""Erases what is named, and says what could not be erased."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import Any

from unlost.data import forget_old, forget_parts, selection
from unlost.data.reindexing import reachable_vectors
from unlost.data.report import DataReport
from unlost.data.tape_editor import TapeEditor
from unlost.errors import ConfigurationError, StorageError
from unlost.memory.lookup import pages
from unlost.memory.services import Services
from unlost.memory.sync import forgotten
from unlost.memory.working import redaction
from unlost.search.vector_errors import describe_vector_error
from unlost.storage import entries, erasing, lineage, secure_delete, tapes
from unlost.storage.database import Database, Sql
from unlost.storage.tapes import Tape
from unlost.text import languages, terms


@dataclass
class Target:
    """The arguments of `Memory.forget`."""

    conversation: str | None = None
    user: str | None = None
    message: int | Iterable[int] | None = None
    document: str | None = None
    block: str | None = None
    keep_current: bool = False
    before: date | None = None

    def __post_init__(self) -> None:
        self.conversation, self.user = selection.checked(self.conversation, self.user)
        self.parts = [name for name in ("message", "document", "block", "before") if getattr(self, name) is not None]
        listed = isinstance(self.message, Iterable) and not isinstance(self.message, str | bytes)
        self.handles: list[int] = list(self.message) if listed else [self.message]  # type: ignore[arg-type,list-item]
        if len(self.parts) > 1:
            raise ConfigurationError(f"Forget takes {' or '.join(self.parts)}, not several. Call it once for each.")
        if self.keep_current and self.block is None:
            raise ConfigurationError("Only a block has a current version to keep. Name the block.")
        if self.message is not None and (self.conversation is None or not self.handles):
            raise ConfigurationError("A message is named by its conversation and its handle. Give both.")
        if self.conversation is None and self.user is None and self.before is None:
            fault = f"Whose {self.parts[0]} is it?" if self.parts else "Nothing is named to forget."
            raise ConfigurationError(f"{fault} Name a conversation or a user.")


def foresee(database: Database, target: Target) -> DataReport:
    """The messages that `forget` would erase of a conversation or a user, or before a date."""

    def read(sql: Sql) -> DataReport:
        chosen = selection.selected(sql, target.conversation, target.user)
        if target.before is None:
            return _report(sql, chosen)
        return forget_old.foresee(sql, chosen, entries.to_stamp(target.before, "before"))

    return database.read(read)


def forget(services: Services, conversation: str | None, user: str | None, **parts: Any) -> DataReport:
    database, target = services.database, Target(conversation, user, **parts)
    before = None if target.before is None else entries.to_stamp(target.before, "before")
    chosen = database.read(lambda sql: selection.selected(sql, target.conversation, target.user))
    if before is not None:
        report = forget_old.expire(database, chosen, before)
        if report is None:
            return DataReport((), 0)
    else:
        report = database.write(partial(_excise, target) if target.parts else partial(_erase, target))
    _clear_caches(services, chosen, set(report.conversations))
    return replace(report, notes=(*report.notes, *_purge_vectors(services), *_scrub(database)))


def _clear_caches(services: Services, chosen: list[Tape], changed: set[str]) -> None:
    """Of all that this process keeps to save work, what may hold the text or a word of it."""
    across = services.options.recall_scope == "user"
    recalling = {tape.owner for tape in chosen if across and tape.owner and tape.name in changed}
    for (kind, name), cache in services.caches.items():
        if kind == "user" or name in changed or (cache.state.tape and cache.state.tape.owner in recalling):
            services.caches.drop(kind, name)
    services.options.__dict__.pop("measure", None)
    services.finder.frequent.clear()
    services.documents.text.cache_clear()
    pages.forget_texts()
    terms.forget_words()
    languages.forget_stems()


def _report(sql: Sql, chosen: list[Tape]) -> DataReport:
    return DataReport(selection.names(chosen), selection.message_count(sql, chosen))


def _excise(target: Target, sql: Sql) -> DataReport:
    def reached() -> list[Tape]:
        first = selection.selected(sql, target.conversation, target.user)[0]
        return tapes.owned_by(sql, first.owner) if first.owner else tapes.family(sql, first)

    revision = TapeEditor(sql, tapes.locked(sql, reached))
    tape = tapes.find(sql, "conversation", target.conversation) if target.conversation else None
    if tape and target.message is not None:
        return forget_parts.messages(revision, tape, target.handles)
    if target.document is not None:
        return forget_parts.document(revision, tape, tapes.checked_name(target.document, "The document's name"))
    return forget_parts.block(
        revision, tape, tapes.checked_name(target.block, "The block's label"), target.keep_current
    )


def _erase(target: Target, sql: Sql) -> DataReport:
    chosen = tapes.locked(sql, lambda: selection.selected(sql, target.conversation, target.user))
    report, notes = _report(sql, chosen), []
    if target.conversation is not None:
        notes = [*_merged(sql, chosen[0]), *_erase_shared(sql, chosen[0].owner, report.conversations)]
    forgotten.remove_tapes(sql, chosen)
    return replace(report, notes=tuple(notes))


def _merged(sql: Sql, tape: Tape) -> list[str]:
    end = entries.latest(sql, lineage.own(tape), "end")
    base = tapes.base_of(sql, tape)
    if base is None or end is None or end.value["how"] != "merged":
        return []
    return [f"The fork {tape.name!r} was merged, so {base.name!r} still holds what it added. Forget that to erase it."]


def _erase_shared(sql: Sql, user: str | None, sources: tuple[str, ...]) -> list[str]:
    tape = tapes.find(sql, "user", user, lock=True) if user else None
    if tape is None:
        return []
    versions = entries.read(sql, lineage.own(tape), ["block"])
    later = list(redaction.later_versions(versions, lambda entry: entry.source in sources))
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
        cause = str(error) if isinstance(error, StorageError | ImportError) else describe_vector_error(error)
        return [f"The text is erased, but its vectors stay until the app next searches with its embedder. {cause}"]
    return []


def _scrub(database: Database) -> list[str]:
    try:
        if secure_delete.scrub(database):
            return []
        cause = "A long read keeps the log in use."
    except StorageError as error:
        cause = str(error)
    return [
        f"The text is erased, but its bytes may still be in the database's files. {cause} To remove them, run "
        "`VACUUM; PRAGMA wal_checkpoint(TRUNCATE);` on the database."
    ]
