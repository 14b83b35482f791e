"""The way of `Memory.forget`: it erases from the tapes, then from the caches, the vectors and the database's files.

Whole users and conversations are erased here. `forget_parts` erases a message, a document or a block, and `forget_old`
erases what is older than a date.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from typing import cast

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
    """What is to be forgotten. The fields are the arguments of `Memory.forget`, and are checked on construction."""

    conversation: str | None = None
    user: str | None = None
    message: int | Iterable[int] | None = None
    document: str | None = None
    block: str | None = None
    keep_current: bool = False
    before: date | None = None

    def __post_init__(self) -> None:
        self.conversation = selection.checked_conversation(self.conversation)
        self.user = selection.checked_user(self.user)
        self.handles = _as_list(self.message)
        self.parts = [name for name in ("message", "document", "block", "before") if getattr(self, name) is not None]
        if len(self.parts) > 1:
            raise ConfigurationError(f"Forget takes {' or '.join(self.parts)}, not several. Call it once for each.")
        if self.keep_current and self.block is None:
            raise ConfigurationError("Only a block has a current version to keep. Name the block.")
        if self.message is not None and (self.conversation is None or not self.handles):
            raise ConfigurationError("A message is named by its conversation and its handle. Give both.")
        if self.conversation is None and self.user is None and self.before is None:
            fault = f"Whose {self.parts[0]} is it?" if self.parts else "Nothing is named to forget."
            raise ConfigurationError(f"{fault} Name a conversation or a user.")
        self.before_stamp = None if self.before is None else entries.to_stamp(self.before, "before")

    def tapes(self, sql: Sql) -> list[Tape]:
        return selection.selected(sql, self.conversation, self.user)


def preview(database: Database, target: Target) -> DataReport:
    """Counts the messages that `forget` would erase of a conversation or a user, or before a date."""

    def count(sql: Sql) -> DataReport:
        chosen = target.tapes(sql)
        if target.before_stamp is None:
            return _report(sql, chosen)
        return forget_old.preview(sql, chosen, target.before_stamp)

    return database.read(count)


def forget(services: Services, target: Target) -> DataReport:
    database = services.database
    chosen = database.read(target.tapes)
    if target.before_stamp is not None:
        report = forget_old.expire(database, chosen, target.before_stamp)
        if report is None:
            return DataReport((), 0)
    elif target.parts:
        report = database.write(partial(_erase_part, target))
    else:
        report = database.write(partial(_erase_whole, target))

    _clear_caches(services, chosen, set(report.conversations))
    vector_notes = _purge_vectors(services)
    file_notes = _scrub_files(database)
    return replace(report, notes=(*report.notes, *vector_notes, *file_notes))


def _as_list(handles: int | Iterable[int] | None) -> list[int]:
    if handles is None:
        return []
    if isinstance(handles, str | bytes) or not isinstance(handles, Iterable):
        return [cast(int, handles)]  # A handle of the wrong type is refused when it is looked up.
    return list(handles)


def _report(sql: Sql, chosen: list[Tape]) -> DataReport:
    return DataReport(selection.conversation_ids(chosen), selection.message_count(sql, chosen))


def _erase_part(target: Target, sql: Sql) -> DataReport:
    def tapes_that_may_hold_copies() -> list[Tape]:
        first = target.tapes(sql)[0]
        return tapes.owned_by(sql, first.owner) if first.owner else tapes.family(sql, first)

    editor = TapeEditor(sql, tapes.locked(sql, tapes_that_may_hold_copies))
    tape = tapes.find(sql, "conversation", target.conversation) if target.conversation else None
    if tape and target.message is not None:
        return forget_parts.forget_messages(editor, tape, target.handles)
    if target.document is not None:
        name = tapes.checked_name(target.document, "The document's name")
        return forget_parts.forget_document(editor, tape, name)
    label = tapes.checked_name(target.block, "The block's label")
    return forget_parts.forget_block(editor, tape, label, target.keep_current)


def _erase_whole(target: Target, sql: Sql) -> DataReport:
    chosen = tapes.locked(sql, lambda: target.tapes(sql))
    report = _report(sql, chosen)
    notes = []
    if target.conversation is not None:
        conversation = chosen[0]
        notes += _notes_if_merged(sql, conversation)
        notes += _erase_from_user_tape(sql, conversation.owner, report.conversations)
    forgotten.remove_tapes(sql, chosen)
    return replace(report, notes=tuple(notes))


def _notes_if_merged(sql: Sql, tape: Tape) -> list[str]:
    end = entries.latest(sql, lineage.own(tape), "end")
    base = tapes.base_of(sql, tape)
    if base is None or end is None or end.value["how"] != "merged":
        return []
    return [f"The fork {tape.name!r} was merged, so {base.name!r} still holds what it added. Forget that to erase it."]


def _erase_from_user_tape(sql: Sql, user: str | None, conversations: tuple[str, ...]) -> list[str]:
    """Erases the shared blocks and documents that these conversations saved, and returns notes on what may remain."""
    tape = tapes.find(sql, "user", user, lock=True) if user else None
    if tape is None:
        return []
    versions = entries.read(sql, lineage.own(tape), ["block"])
    redacted = list(redaction.later_versions(versions, lambda entry: entry.source in conversations))
    for entry in redacted:
        erasing.put(sql, tape, entry)
    if erasing.remove_written_by(sql, tape, conversations):
        erasing.mark_rewritten(sql, tape)
    return [
        f"Other conversations edited the shared block {label!r} later. The forgotten lines were taken out of it, but "
        "any that were reworded remain. Read the block, or forget the user."
        for label in dict.fromkeys(entry.key for entry in redacted)
    ]


def _clear_caches(services: Services, chosen: list[Tape], changed: set[str]) -> None:
    """Drops every cache of this process that may hold the forgotten text, or a word of it."""
    recalling_users = set()
    if services.options.recall_scope == "user":  # A user's other conversations may have recalled the text.
        recalling_users = {tape.owner for tape in chosen if tape.owner and tape.name in changed}
    for (kind, name), cache in services.caches.items():
        tape = cache.state.tape
        if kind == "user" or name in changed or (tape and tape.owner in recalling_users):
            services.caches.drop(kind, name)
    services.options.__dict__.pop("measure", None)  # This resets a cached property, and the cache inside it.
    services.finder.frequent.clear()
    services.documents.text.cache_clear()
    pages.forget_texts()
    terms.forget_words()
    languages.forget_stems()


def _purge_vectors(services: Services) -> list[str]:
    """Deletes the vectors of the erased text, or returns a note that says why they stay for now."""
    try:
        with reachable_vectors(services) as vectors:
            if vectors:
                vectors.purge()
    except Exception as error:
        cause = str(error) if isinstance(error, StorageError | ImportError) else describe_vector_error(error)
        return [f"The text is erased, but its vectors stay until the app next searches with its embedder. {cause}"]
    return []


def _scrub_files(database: Database) -> list[str]:
    """Removes the erased bytes from a SQLite file and its log, or returns a note that says why they stay."""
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
