"""Reconciles a framework's copy of a history with the tape: what is new is added, and what differs is a branch."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unlost import quoting
from unlost.memory import wording
from unlost.memory.state import REPLACES, State, digest
from unlost.messages import Message
from unlost.storage import entries, lines
from unlost.storage.database import Sql
from unlost.storage.entries import SPOKEN, Entry, Line
from unlost.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, NO_RESULT

_ASSEMBLED = (
    "standing_instructions",
    "working_context",
    "handoff_state",
    "earlier_summary",
    "recalled_messages",
    "memory_notice",
)
_FILLERS = {("assistant", NO_REPLY), ("user", NO_QUESTION), ("tool", NO_RESULT)}
_HANDLE = re.compile(r"characters left out; \D{1,30}(\d{1,15})\D{1,20}…\]")


class Offer(NamedTuple):
    """A message of the framework's history, with its id if it has one."""

    message: Message
    key: str | None


class Outcome(NamedTuple):
    branch_to: int | None
    """The seq to go on from, if that is not the head."""
    known: int
    """How many of the offered messages the tape holds already."""


def as_written(offers: Sequence[Offer]) -> list[Offer]:
    """Undo what assembly added, for an app that hands a prompt back as its history."""
    kept: list[Offer] = []
    after_a_lead = False
    for message, key in offers:
        sections, words = quoting.split(message.text) if message.role == "user" else ([], message.text)
        if not all(section.tag in _ASSEMBLED for section in sections):
            sections, words = [], message.text
        filler = (message.role, words) in _FILLERS or (after_a_lead and words == ACKNOWLEDGED)
        after_a_lead = bool(sections and not words)
        if not (filler or after_a_lead) or message.calls or message.attachments:
            kept.append(Offer(message.with_text(words) if sections else message, key))
    return kept


def changed_instructions(state: State, offered: Sequence[Message], configured: str | None) -> list[Offer]:
    def paragraphs(texts: Iterable[str]) -> set[str]:
        return {paragraph for text in texts for paragraph in text.split("\n\n")}

    # A prompt that is handed back also holds the Memory's own system text and guide.
    new, old = (
        paragraphs(m.text for m in messages) - paragraphs(["", configured or "", wording.GUIDE])
        for messages in (offered, state.instructions)
    )
    if not new or new == old:
        return []
    return [Offer(message, None if index else REPLACES) for index, message in enumerate(offered)]


def reconcile(sql: Sql, state: State, offers: Sequence[Offer], *, whole: bool, branch: bool) -> Outcome:
    """`whole`: the offers are the entire history since the last reset. Otherwise they may also be its end, or new."""
    if state.tape is None or not state.line:
        return Outcome(None, 0)
    if not branch:
        for count in range(len(offers), 0, -1):
            if (key := offers[count - 1].key) and _stored(sql, state.line, offers[count - 1].message, key):
                return Outcome(None, count)
    digests = [_identity(sql, state, offer.message) for offer in offers]
    every = lines.ancestry(sql, state.tape)
    first = _stored(sql, every, offers[0].message, offers[0].key) if offers and offers[0].key else None
    if first is None and not whole and not any(offer.message.role == "assistant" for offer in offers):
        return _asked_again(state, digests, branch)
    floor = state.reset_at if whole else 0
    if first is None:
        line = entries.outline(sql, entries.clipped(state.line, floor), SPOKEN)
        start = _aligned(line, digests, whole)
        if start is None and not whole:
            return Outcome(None, 0)
        first = None if start is None else line[start]
    place, known = _walk(sql, state, every, first.seq - 1 if first else state.head, digests, floor)
    return Outcome(place if branch else None, known)


def _identity(sql: Sql, state: State, message: Message) -> str:
    """A message's digest, or that of the stored message which it is a cut of."""
    if " characters left out; " in message.text and (marker := _HANDLE.search(message.text)):
        entry = entries.at_seq(sql, state.line, int(marker[1]))
        if entry and entry.digest and entry.kind == message.role:
            whole, (head, _, _) = Message.parse(entry.value).flattened(), message.text.partition("[… ")
            if whole.call_id == message.call_id and whole.text.startswith(head.removesuffix("\n")):
                return entry.digest
    return digest(message)


def _stored(sql: Sql, line: Line, message: Message, key: str) -> Entry | None:
    entry = entries.latest(sql, line, None, key)  # By key alone, so that the key's index is the one used.
    return entry if entry and entry.kind == message.role else None


def _asked_again(state: State, digests: list[str], branch: bool) -> Outcome:
    """A question that the last turn asked, and that got no answer, is a retry."""
    if (question := state.running) is None:
        return Outcome(None, 0)
    queue = state.queue
    asked = [item.seq for item in queue].index(question.seq)
    questions = [digest(item.message) for item in queue[max(0, asked + 1 - len(digests)) : asked + 1]]
    known = next((n for n in range(len(questions), 0, -1) if questions[-n:] == digests[:n]), 0)
    return Outcome(queue[asked].seq if branch and known and asked + 1 < len(queue) else None, known)


def _aligned(line: Sequence[Entry], digests: Sequence[str], whole: bool) -> int | None:
    """Where on the line the offers begin: at the start of their longest run there, which must be no accident."""
    if whole and line and digests and line[0].digest == digests[0]:
        return 0
    best, longest = None, 1
    for start in range(len(line)):
        if len(line) - start < longest:
            break
        length, most = 0, min(len(digests), len(line) - start)
        while length < most and line[start + length].digest == digests[length]:
            length += 1
        if length > longest or (length == longest > 1 and not whole):
            best, longest = start, length
    if best is None and line and (whole or (digests and line[0].digest == digests[0])):
        return 0
    return best


def _walk(
    sql: Sql, state: State, every: Line, origin: int, digests: Sequence[str], floor: int
) -> tuple[int | None, int]:
    """Follow the offers through the tree of messages, from the place `origin`, among those after `floor`."""
    jumps = lines.branches(sql, every)
    before = entries.read(sql, lines.path(every, jumps, origin), SPOKEN, newest_first=True)
    root = next((entry.seq for entry in before), 0)
    children: dict[int, list[Entry]] = {}
    last_message = {root: root}  # For each place, the last message on the path to it.
    for entry in entries.outline(sql, entries.clipped(every, root), ()):
        parent = last_message.get(jumps.get(entry.seq, entry.seq - 1), -1)
        last_message[entry.seq] = entry.seq if entry.kind in SPOKEN else parent
        if entry.kind in SPOKEN and entry.seq > floor:
            children.setdefault(parent, []).append(entry)

    def current(seq: int) -> bool:
        return any(span.after < seq <= span.through for span in state.line)

    node, known = root, 0
    for wanted in digests:
        matches = [child.seq for child in children.get(node, ()) if child.digest == wanted]
        if not matches:
            break
        node, known = max(matches, key=lambda seq: (current(seq), seq)), known + 1
    if last_message.get(state.head) == node:
        return None, known
    # Go on from just before the next message, so that an anchor or a summary between the two still holds.
    following = [child.seq for child in children.get(node, ())]
    return (max(following, key=lambda seq: (current(seq), seq)) - 1 if following else node), known
