"""Forgets some messages, one document or one block, with the copies that memory made of them."""

from collections.abc import Iterator, Sequence

from unlost.data.forgotten_text import ForgottenText
from unlost.data.report import DataReport
from unlost.data.tape_editor import TapeEditor, arguments_of
from unlost.errors import ConfigurationError
from unlost.memory.tool_specs import NAMES
from unlost.messages.message import Message
from unlost.search.text_index import text_of
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape
from unlost.text.terms import telling_terms

_SAVING_ARGUMENTS = ("content", "new_content", "state", "name")
"""The arguments of the memory tools whose text is stored."""
_TEXT_FIELDS = {"block": "value", "anchor": "state", "document": "text"}
"""For each kind of entry that a model can write, the field that holds its text."""
_MAX_LISTED_MESSAGES = 20


def forget_messages(editor: TapeEditor, tape: Tape, handles: Sequence[int]) -> DataReport:
    whole = lineage.ancestry(editor.sql, tape)
    current = lineage.current(editor.sql, tape)
    chosen = [_find_message(editor.sql, tape, whole, handle) for handle in dict.fromkeys(handles)]
    texts = [text_of(entry) for entry in chosen]
    saved_texts = [text for entry in chosen for text in _saved_by_model(editor.sql, current, entry)]
    forgotten = ForgottenText([*texts, *saved_texts])

    repeating = _blank_with_copies(editor, tape, whole, current, chosen)
    _clear_handoff_states(editor, whole, handles)
    _remove_replaced_instructions(editor, whole, chosen)
    notes = _redact_saved_text(editor, forgotten, since=min(entry.at for entry in chosen))
    changed = editor.finish(forgotten)
    notes += _notes_on_repeats(editor.sql, repeating)
    return DataReport(changed, len(chosen), notes=tuple(notes))


def forget_document(editor: TapeEditor, tape: Tape | None, name: str) -> DataReport:
    versions = _find_versions(editor, tape, "document", name)
    for holder, entry in versions:
        editor.remove(holder, entry)
    forgotten = ForgottenText(text_of(entry) for _, entry in versions)
    return DataReport(editor.finish(forgotten), 0)


def forget_block(editor: TapeEditor, tape: Tape | None, label: str, keep_current: bool) -> DataReport:
    versions = _find_versions(editor, tape, "block", label)
    kept = _current_versions(editor, label) if keep_current else []
    forgotten_lines = {line for _, entry in versions for line in _block_lines(entry)}
    for holder, entry in versions:
        if entry in kept:
            forgotten_lines -= set(_block_lines(entry))
        else:
            editor.remove(holder, entry)
    return DataReport(editor.finish(ForgottenText(forgotten_lines)), 0)


def _find_message(sql: Sql, tape: Tape, whole: Line, handle: int) -> Entry:
    """Returns the message or the handoff that has this handle."""
    is_in_range = type(handle) is int and 0 < handle <= tape.head
    entry = entries.at_seq(sql, whole, handle) if is_in_range else None
    if entry is None or entry.kind not in (*entries.MESSAGES, "anchor"):
        raise ConfigurationError(
            f"No message of {tape.name!r} has the handle {handle!r:.20}. Use one from the conversation's messages() "
            "or search(), or from `unlost inspect`."
        )
    return entry


def _saved_by_model(sql: Sql, current: Line, message: Entry) -> Iterator[str]:
    """Yields the lines that the model saved in a message's turn, and that share a telling word with the message."""
    terms = set(telling_terms(text_of(message)))
    for step in entries.read(sql, entries.clipped(current, message.seq), entries.SPOKEN):
        if step.kind == "user":
            return
        for line in _lines_saved_by(Message.parse(step.value)):
            if terms.intersection(telling_terms(line)):
                yield line


def _lines_saved_by(message: Message) -> Iterator[str]:
    for call in message.calls:
        if call.name in NAMES:
            arguments = arguments_of(call)
            for name in _SAVING_ARGUMENTS:
                yield from arguments.get(name, "").splitlines()


def _blank_with_copies(
    editor: TapeEditor, tape: Tape, whole: Line, current: Line, chosen: list[Entry]
) -> list[tuple[Tape, Entry]]:
    """Blanks the chosen messages and their exact copies. Returns the other messages that repeat a part of them."""
    handles = {entry.seq for entry in chosen}
    copies = _digests_and_times_of_copies(editor.sql, whole, current, chosen)
    family = {member.id for member in tapes.family(editor.sql, tape)}
    said = ForgottenText(text_of(entry) for entry in chosen)
    repeating = []
    for holder, entry in editor.read(*entries.MESSAGES):
        if holder.id not in family:
            continue
        # In the current branch, a second message with the same words was really said twice, and is no copy.
        is_in_dialogue = entry.kind != "system" and entries.on_line(current, holder.id, entry.seq)
        is_forgotten = entry.seq in handles if is_in_dialogue else (entry.digest, entry.at) in copies
        if is_forgotten:
            editor.blank(holder, entry)
        elif said.is_quoted_in(text_of(entry)):
            repeating.append((holder, entry))
    return repeating


def _digests_and_times_of_copies(
    sql: Sql, whole: Line, current: Line, chosen: list[Entry]
) -> set[tuple[str | None, int]]:
    """Identifies the chosen messages and their copies in a way that holds across forks, since a merge keeps both.

    Copies arise because an edit stores the later messages again, and because an app may add its system message at
    every start.
    """
    digests = {entry.digest for entry in chosen}
    in_dialogue = {entry.seq for entry in entries.outline(sql, current, entries.SPOKEN)}
    others = [entry for entry in entries.outline(sql, whole, entries.MESSAGES) if entry.seq not in in_dialogue]
    return {(entry.digest, entry.at) for entry in (*chosen, *others) if entry.digest in digests}


def _clear_handoff_states(editor: TapeEditor, whole: Line, handles: Sequence[int]) -> None:
    """A search finds a handoff's state as it finds a message, so its handle can be forgotten too."""
    for holder, entry in editor.read("anchor"):
        if entry.seq in handles and entries.on_line(whole, holder.id, entry.seq):
            editor.rewrite(holder, entry, {**entry.value, "state": ""})


def _remove_replaced_instructions(editor: TapeEditor, whole: Line, chosen: list[Entry]) -> None:
    """Removes the system messages that came with a forgotten question and have been replaced since.

    An app that replaces its system message at every turn puts that question's passages in it.
    """
    in_force = editor.instructions_in_force()
    system_messages = {
        entry.seq: (holder, entry)
        for holder, entry in editor.read("system")
        if entries.on_line(whole, holder.id, entry.seq)
    }
    questions = [entry for entry in chosen if entry.kind == "user"]
    for question in questions:
        seq = question.seq - 1
        while seq in system_messages:
            holder, entry = system_messages[seq]
            if entry.at != question.at:
                break
            if entry.digest not in in_force and entry not in chosen and entry.value["content"]:
                editor.remove(holder, entry)
            seq -= 1


def _redact_saved_text(editor: TapeEditor, forgotten: ForgottenText, since: int) -> list[str]:
    """Takes quotations out of the blocks, handoffs and archived notes that were written from `since` on.

    What is older than the message cannot be a copy of it, and a named document is the app's. Those stay, and this
    returns a note for each that has the same words.
    """
    older_lines: set[str] = set()
    notes = []
    for tape, entry in editor.read(*_TEXT_FIELDS):
        if not entry.value:
            continue
        is_named_document = entry.kind == "document" and not str(entry.key).startswith("note-")
        if entry.at >= since and not is_named_document:
            _redact_entry(editor, tape, entry, forgotten, older_lines)
            continue
        if entry.kind == "block":
            older_lines.update(_block_lines(entry))
        if entry.kind != "anchor" and forgotten.is_quoted_in(entry.value[_TEXT_FIELDS[entry.kind]]):
            notes.append(f"The {entry.kind} {entry.key!r} has some of the same words. Forget it if it must go too.")
    return list(dict.fromkeys(notes))


def _redact_entry(editor: TapeEditor, tape: Tape, entry: Entry, forgotten: ForgottenText, kept_lines: set[str]) -> None:
    value = entry.value
    field = _TEXT_FIELDS[entry.kind]
    lines = [line if line in kept_lines else forgotten.redact(line) for line in value[field].split("\n")]
    value[field] = "\n".join(lines)
    key = entry.key
    if entry.kind == "anchor" and not value["reset"]:
        value["name"] = forgotten.redact_name(value["name"])
    if entry.kind == "document":
        value["tags"] = [forgotten.redact_name(tag) for tag in value["tags"]]
        key = f"note-{entry.seq}"  # The note's old name is a hash of its text.
    editor.rewrite(tape, entry, value, key=key)


def _notes_on_repeats(sql: Sql, repeating: list[tuple[Tape, Entry]]) -> list[str]:
    """Names those of the repeating messages that are still unchanged."""
    places = [
        f"{entry.seq} in {holder.name!r}"
        for holder, entry in repeating
        if entries.at_seq(sql, lineage.own(holder), entry.seq) == entry
    ]
    if not places:
        return []
    listed = ", ".join(places[:_MAX_LISTED_MESSAGES])
    if len(places) > _MAX_LISTED_MESSAGES:
        listed += " and more"
    return [f"Other messages repeat part of it: {listed}. Read them, and forget those that must go too."]


def _find_versions(editor: TapeEditor, tape: Tape | None, kind: str, key: str) -> list[tuple[Tape, Entry]]:
    """Returns the versions that a conversation, its bases and its forks can see. With no tape, it is all the user's."""
    found = [(holder, entry) for holder, entry in editor.read(kind) if entry.key == key]
    if tape is not None:
        family = {member.id for member in tapes.family(editor.sql, tape)}
        found = [(holder, entry) for holder, entry in found if holder.id in family or holder.kind == "user"]
    if not found:
        where = "archive.names()" if kind == "document" else "the conversation's blocks"
        raise ConfigurationError(f"There is no {kind} {key!r} there. Check the name against {where}.")
    return found


def _current_versions(editor: TapeEditor, label: str) -> list[Entry | None]:
    """Returns the version of a block that each tape sees. Forks that were merged or discarded see none."""
    sql = editor.sql
    open_tapes = [tape for tape in editor.tapes if not entries.latest(sql, lineage.own(tape), "end")]
    return [entries.latest(sql, lineage.ancestry(sql, tape), "block", label) for tape in open_tapes]


def _block_lines(version: Entry) -> list[str]:
    return version.value["value"].splitlines() if version.value else []
