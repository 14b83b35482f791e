"""Undoes what memory added to a prompt, for an app that sends the prompt back as its history.

Memory adds filler messages and quoted sections, and cuts long messages. A user could write the same things, so a
message is changed only where the tape shows what it was made from.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from unlost.memory.tape.state import State, digest
from unlost.messages.message import Message
from unlost.prompt.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY, NO_RESULT
from unlost.storage import entries
from unlost.storage.database import Sql

_FILLERS = {("assistant", NO_REPLY), ("user", NO_QUESTION), ("tool", NO_RESULT)}
_SECTION_END = re.compile(r"\n</\w+>(?:\n\n?|$)")
_HANDLE = re.compile(r"characters left out; \D{1,30}(\d{1,15})\D{1,20}…\]")


class Keyed(NamedTuple):
    """A message of the framework's history, with its id if it has one."""

    message: Message
    key: str | None


def as_written(sql: Sql, state: State, given: Sequence[Keyed]) -> Sequence[Keyed]:
    """Returns the messages without memory's fillers and sections."""
    if not state.line or not any(map(_may_be_memorys, given)):
        return given
    digests = [entry.digest for entry in entries.outline(sql, state.line, entries.SPOKEN)]
    stored = set(digests)
    neighbours = set(pairwise(digests))
    kept: list[Keyed] = []
    last_digest: str | None = None

    def comes_next_on_tape(message: Message) -> bool:
        found = identity(sql, state, message)
        return found in stored if last_digest is None else (last_digest, found) in neighbours

    acknowledgement_at = None
    for index, one in enumerate(given):
        if index == acknowledgement_at:
            continue
        message = one.message
        if _may_be_memorys(one) and not comes_next_on_tape(message):
            # For the message that opens the list, only the one after it can tell.
            second = given[index + 1].message if not kept and index + 1 < len(given) else None
            if _is_filler(message):
                is_beside_stored = comes_next_on_tape(second) if second else last_digest in stored
                if is_beside_stored:
                    continue
            stripped = list(_without_sections(message))
            holds_only_sections = stripped and not stripped[-1].text and not message.attachments
            if second and holds_only_sections:
                if (second.role, second.text) == ("assistant", ACKNOWLEDGED):
                    acknowledgement_at = index + 1
                    continue
                if comes_next_on_tape(second):
                    continue
            message = next(filter(comes_next_on_tape, stripped), message)
        kept.append(one._replace(message=message))
        last_digest = identity(sql, state, message)
    return kept


def identity(sql: Sql, state: State, message: Message) -> str:
    """Returns a message's digest or, if it was cut from a stored message, that message's digest."""
    marker = _HANDLE.search(message.text) if " characters left out; " in message.text else None
    entry = entries.at_seq(sql, state.line, int(marker[1])) if marker else None
    if entry and entry.digest and entry.kind == message.role:
        whole = Message.parse(entry.value).flattened()
        before_cut = message.text.partition("[… ")[0].removesuffix("\n")
        if whole.call_id == message.call_id and whole.text.startswith(before_cut):
            return entry.digest
    return digest(message)


def _is_filler(message: Message) -> bool:
    return (message.role, message.text) in _FILLERS


def _may_be_memorys(one: Keyed) -> bool:
    message = one.message
    return _is_filler(message) or (message.role == "user" and message.text.startswith("<"))


def _without_sections(message: Message) -> Iterator[Message]:
    """Yields the message without its first section, then without its first two, and so on."""
    for section_end in _SECTION_END.finditer(message.text):
        yield message.spliced(0, section_end.end(), "")
