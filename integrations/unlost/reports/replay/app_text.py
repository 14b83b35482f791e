"""The text that an app put around its history, such as retrieved passages, read from unlost's records of requests."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from unlost.memory.window.recording import Record
from unlost.messages.message import Message
from unlost.storage.entries import Entry

_PASSAGE_NUMBER = re.compile(r"^\[(\d+)\] ", re.MULTILINE)


class AppText(NamedTuple):
    """What one request held besides the conversation's messages."""

    system: Message | None = None
    before_question: str = ""
    after_question: str = ""
    """These two are a template's text, which holds the passages in most RAG apps."""
    passages: tuple[str, ...] = ()
    """The passages that memory placed itself, best first."""
    has_passages_in_system: bool = False
    """A system message that changes from turn to turn is taken to hold passages, which unlost may cut."""

    @property
    def surrounds_question(self) -> bool:
        return bool(self.before_question or self.after_question or self.passages)

    @property
    def may_hold_passages(self) -> bool:
        return self.surrounds_question or self.has_passages_in_system


def app_texts(tape: Iterable[Entry], preambles: Mapping[str | None, Message]) -> dict[int, AppText]:
    """Returns the app's text in each recorded request, by the position of the request's reply among the messages.

    Args:
        tape: A conversation's messages and `prompt` entries, in order. A prompt is stored just before its reply.
        preambles: The system messages that the records refer to, by key.
    """
    found = {}
    position = question_seq = 0
    for entry in tape:
        if entry.kind == "prompt":
            found[position] = _from_record(Record(**entry.value), question_seq, preambles)
            continue
        position += 1
        if entry.kind == "user":
            question_seq = entry.seq

    systems = {text.system.text for text in found.values() if text.system}
    if len(systems) > 1:
        return {position: text._replace(has_passages_in_system=True) for position, text in found.items()}
    return found


def _from_record(record: Record, question_seq: int, preambles: Mapping[str | None, Message]) -> AppText:
    system_key = record.app_system if record.inline_system else record.system
    before = after = ""
    for edit in record.edits:
        is_of_question = edit["seq"] in (0, question_seq)  # A question that was not stored yet has seq 0.
        if is_of_question and "around" in edit:
            before, after = edit["around"]
    return AppText(preambles.get(system_key), before, after, _passages(record))


def _passages(record: Record) -> tuple[str, ...]:
    """A record holds the passages as they were sent, each after its rank in brackets."""
    by_rank: dict[int, str] = {}
    for _, listing in record.passages.values():
        _, *pieces = _PASSAGE_NUMBER.split(listing)
        for rank, text in zip(pieces[::2], pieces[1::2], strict=True):
            by_rank[int(rank)] = text.strip()
    return tuple(by_rank[rank] for rank in sorted(by_rank))
