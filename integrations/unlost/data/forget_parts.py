"""Forgets some messages, one document or one block, with the copies that memory made of them."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from unlost.data.forgotten_text import ForgottenText
from unlost.data.report import DataReport
from unlost.data.tape_editor import TapeEditor, arguments_of
from unlost.errors import ConfigurationError
from unlost.memory.tool_specs import NAMES
from unlost.messages.message import Message
from unlost.search.text_index import text_of
from unlost.storage import entries, lineage, tapes
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape
from unlost.text.terms import telling_terms

_SAVED = ("content", "new_content", "state", "name")
_NAMED_AT_MOST = 20


def messages(revision: TapeEditor, tape: Tape, handles: Sequence[int]) -> DataReport:
    sql = revision.sql
    whole, line = lineage.ancestry(sql, tape), lineage.current(sql, tape)
    chosen = [_message(revision, tape, whole, handle) for handle in dict.fromkeys(handles)]
    said = ForgottenText(map(text_of, chosen))
    saved = [text for entry in chosen for text in _saved_from(revision, line, entry)]
    quotations = ForgottenText([*map(text_of, chosen), *saved])
    copies, family = _with_copies(revision, whole, line, chosen), {one.id for one in tapes.family(sql, tape)}
    repeats = []
    for holder, entry in revision.read(*entries.MESSAGES):
        shown = entries.on_line(line, holder.id, entry.seq) and entry.kind != "system"
        if holder.id in family and (entry.seq in handles if shown else (entry.digest, entry.at) in copies):
            revision.blank(holder, entry)
        elif holder.id in family and said.within(text_of(entry)):
            repeats.append((holder, entry))
    for holder, entry in revision.read("anchor"):  # A search finds a handoff's state as it does a message.
        if entry.seq in handles and entries.on_line(whole, holder.id, entry.seq):
            revision.rewrite(holder, entry, {**entry.value, "state": ""})
    _remove_replaced_instructions(revision, whole, chosen)
    notes = _from_working_context(revision, quotations, min(entry.at for entry in chosen))
    changed = revision.finish(quotations)
    left = [
        f"{entry.seq} in {holder.name!r}"
        for holder, entry in repeats
        if entries.at_seq(sql, lineage.own(holder), entry.seq) == entry
    ]
    if left:
        listed = ", ".join(left[:_NAMED_AT_MOST]) + " and more" * (len(left) > _NAMED_AT_MOST)
        notes.append(f"Other messages repeat part of it: {listed}. Read them, and forget those that must go too.")
    return DataReport(changed, len(chosen), notes=tuple(notes))


def document(revision: TapeEditor, tape: Tape | None, name: str) -> DataReport:
    versions = _versions(revision, tape, "document", name)
    for holder, entry in versions:
        revision.remove(holder, entry)
    return DataReport(revision.finish(ForgottenText(text_of(entry) for _, entry in versions)), 0)


def block(revision: TapeEditor, tape: Tape | None, label: str, keep_current: bool) -> DataReport:
    versions = _versions(revision, tape, "block", label)
    current = set()
    for holder in revision.tapes if keep_current else ():
        if not entries.latest(revision.sql, lineage.own(holder), "end"):
            current.add(entries.latest(revision.sql, lineage.ancestry(revision.sql, holder), "block", label))
    texts = {line for _, entry in versions for line in _lines(entry)}
    for holder, entry in versions:
        if entry in current:
            texts -= set(_lines(entry))
        else:
            revision.remove(holder, entry)
    return DataReport(revision.finish(ForgottenText(texts)), 0)


def _with_copies(revision: TapeEditor, whole: Line, line: Line, chosen: list[Entry]) -> set[tuple[str | None, int]]:
    """The digests and times of messages and their copies, which a merge keeps.

    An edit stores the later messages again, and an app may add its system message at every start.
    """
    digests = {entry.digest for entry in chosen}
    shown = {entry.seq for entry in entries.outline(revision.sql, line, entries.SPOKEN)}
    others = (entry for entry in entries.outline(revision.sql, whole, entries.MESSAGES) if entry.seq not in shown)
    return {(entry.digest, entry.at) for entry in (*chosen, *others) if entry.digest in digests}


def _remove_replaced_instructions(revision: TapeEditor, whole: Line, chosen: list[Entry]) -> None:
    """A system message that came with a question, and has been replaced since, held that question's passages."""
    in_force = revision.instructions_in_force()
    stored = {
        entry.seq: (holder, entry)
        for holder, entry in revision.read("system")
        if entries.on_line(whole, holder.id, entry.seq)
    }
    for question in (entry for entry in chosen if entry.kind == "user"):
        seq = question.seq - 1
        while seq in stored and stored[seq][1].at == question.at:
            holder, entry = stored[seq]
            if entry.digest not in in_force and entry not in chosen and entry.value["content"]:
                revision.remove(holder, entry)
            seq -= 1


def _lines(version: Entry) -> list[str]:
    return version.value["value"].splitlines() if version.value else []


def _message(revision: TapeEditor, tape: Tape, whole: Line, handle: int) -> Entry:
    usable = type(handle) is int and 0 < handle <= tape.head
    entry = entries.at_seq(revision.sql, whole, handle) if usable else None
    if entry is None or entry.kind not in (*entries.MESSAGES, "anchor"):
        raise ConfigurationError(
            f"No message of {tape.name!r} has the handle {handle!r:.20}. Use one from the conversation's messages() "
            "or search(), or from `unlost inspect`."
        )
    return entry


def _versions(revision: TapeEditor, tape: Tape | None, kind: str, key: str) -> list[tuple[Tape, Entry]]:
    """Those that a conversation, its bases and its forks can see, or with none, all of the user's."""
    family = {member.id for member in tapes.family(revision.sql, tape)} if tape else None
    found = [
        (holder, entry)
        for holder, entry in revision.read(kind)
        if entry.key == key and (family is None or holder.id in family or holder.kind == "user")
    ]
    if not found:
        where = "archive.names()" if kind == "document" else "the conversation's blocks"
        raise ConfigurationError(f"There is no {kind} {key!r} there. Check the name against {where}.")
    return found


def _saved_from(revision: TapeEditor, line: Line, entry: Entry) -> Iterator[str]:
    """What the model saved of a message in its turn, in its own words."""
    terms = set(telling_terms(text_of(entry)))
    later = entries.read(revision.sql, entries.clipped(line, entry.seq), entries.SPOKEN)
    for step in takewhile(lambda step: step.kind != "user", later):
        for arguments in (arguments_of(call) for call in Message.parse(step.value).calls if call.name in NAMES):
            for text in (text for name in _SAVED for text in arguments.get(name, "").splitlines()):
                if terms.intersection(telling_terms(text)):
                    yield text


def _from_working_context(revision: TapeEditor, quotations: ForgottenText, since: int) -> list[str]:
    """Take quotations out of blocks, handoffs and archived notes. What was written before the message is no copy."""
    older, kept = set[str](), dict[str, None]()
    for tape, entry in revision.read("block", "anchor", "document"):
        value, field = entry.value, {"block": "value", "anchor": "state", "document": "text"}[entry.kind]
        if not value:
            continue
        noted = entry.kind == "document" and str(entry.key).startswith("note-")
        if entry.at < since or (entry.kind == "document" and not noted):
            older.update(_lines(entry) if entry.kind == "block" else ())
            if entry.kind != "anchor" and quotations.within(value[field]):
                kept[f"The {entry.kind} {entry.key!r} has some of the same words. Forget it if it must go too."] = None
            continue
        text = "\n".join(line if line in older else quotations.removed(line) for line in value[field].split("\n"))
        value = {**value, field: text}
        if entry.kind == "anchor" and not value["reset"]:
            value["name"] = quotations.removed_from_name(value["name"])
        if entry.kind == "document":
            value["tags"] = [quotations.removed_from_name(tag) for tag in value["tags"]]
        # A note's name is a hash of its text.
        revision.rewrite(tape, entry, value, key=f"note-{entry.seq}" if noted else entry.key)
    return list(kept)
