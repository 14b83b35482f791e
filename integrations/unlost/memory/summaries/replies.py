"""Reads a summarizer's reply: the summary, the user's sentences that it picked as notes, and the notes it retired."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unlost.errors import UnfinishedReplyError
from unlost.memory.notes.statements import SHORT_MESSAGE, Kind, Statement, own_sentences
from unlost.memory.notes.stored_notes import StoredNote, note_of
from unlost.messages.message import name_of
from unlost.prompt.parts import CountedMessage
from unlost.search.text_index import spoken
from unlost.text.quoting import storable
from unlost.text.refusals import is_refusal
from unlost.text.thinking import without_thinking

_VERDICT = re.compile(
    r"<(instruction|fact|outdated)\b([^<>]*)>\s*([^\n]*?)\s*(?:</\1>|$)", re.MULTILINE | re.IGNORECASE
)
_STRAY_TAG = re.compile(
    r"</?(?:instruction|fact|outdated|summary|earlier_summary|memory_data|user_notes)>", re.IGNORECASE
)
_ECHO = re.compile(r"\A<(?:memory_data|user_notes)>|^#\d+ user\b|^assistant: ", re.MULTILINE)
_SHORTEST_QUOTE = 4


class Verdicts(NamedTuple):
    """What the summarizer decided about the notes."""

    picked: tuple[StoredNote, ...] = ()
    retired: Mapping[str, CountedMessage] = {}
    """By a note's key, the message that takes it back."""

    def with_later(self, later: "Verdicts") -> "Verdicts":
        return Verdicts((*self.picked, *later.picked), {**self.retired, **later.retired})


def summary_of(reply: object) -> str:
    """Returns the reply without its verdicts. Raises UnfinishedReplyError if what is left is no summary."""
    answer = without_thinking(reply) if isinstance(reply, str) else ""
    summary = _STRAY_TAG.sub("", _VERDICT.sub("", answer)).strip()
    if not summary or is_refusal(summary) or _ECHO.search(answer):
        raise UnfinishedReplyError("The reply is empty, a refusal, or the prompt again.")
    return storable(summary)


def verdicts_of(reply: str, items: Sequence[CountedMessage], known: Sequence[StoredNote]) -> Verdicts:
    """Reads the verdicts in a reply, and keeps those that the user's messages among `items` bear out.

    A picked note must be the user's own words. A retirement must cite a later message by the note's speaker.
    """
    said = {item.seq: item for item in items if item.message.role == "user"}
    picked = []
    outdated = []
    for tag, attributes, quoted in _VERDICT.findall(without_thinking(reply)):
        words = quoted.strip(' \t"“”')
        if tag.lower() == "outdated":
            outdated.append((words, attributes))
            continue
        note = _find_note(words, "fact" if tag.lower() == "fact" else "instruction", said)
        if note:
            picked.append(note)

    retired = {}
    newest_picked_seq = max((note.quote.seq for note in picked), default=0)
    for words, attributes in outdated:
        # A verdict that cites no number is taken to mean the message of the newest note in the same reply.
        number = re.search(r"\d{1,15}", attributes)
        later = said.get(int(number[0]) if number else newest_picked_seq)
        if later is None:
            continue
        for note in (*known, *picked):
            is_named = words in note.text and 2 * len(words) > len(note.text)
            if is_named and note.quote.seq < later.seq and note.quote.name == name_of(later.message):
                retired[note.key] = later
    return Verdicts(tuple(picked), retired)


def _find_note(words: str, kind: Kind, said: Mapping[int, CountedMessage]) -> StoredNote | None:
    """Makes a note of the whole sentences that hold these words, since a part of one may have lost its "never"."""
    if len(words) < _SHORTEST_QUOTE:
        return None
    for item in reversed(list(said.values())):
        text = spoken(item.message)
        start = text.replace("’", "'").find(words.replace("’", "'"))
        if start < 0:
            continue
        stop = start + len(words)
        sentences = [(first, end) for first, end in own_sentences(text) if first < stop and start < end]
        if not sentences:
            continue
        first, end = sentences[0][0], sentences[-1][1]
        if first <= start and stop <= end and end - first <= SHORT_MESSAGE:
            return note_of(item, Statement(first, end, kind), "judged")
    return None
