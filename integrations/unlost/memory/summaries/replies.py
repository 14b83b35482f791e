"""Reads a summarizer's reply: the summary, the user's sentences that it picked as notes, and the notes it retired."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unlost.errors import UnfinishedReplyError
from unlost.memory.notes.statements import SHORT, Kind, Statement, own_sentences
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
_LEAST_QUOTED = 4


class Verdicts(NamedTuple):
    picked: tuple[StoredNote, ...] = ()
    retired: Mapping[str, CountedMessage] = {}
    """By a note's key, the message that takes it back."""

    def with_later(self, later: "Verdicts") -> "Verdicts":
        return Verdicts((*self.picked, *later.picked), {**self.retired, **later.retired})


def summary_of(reply: object) -> str:
    """The reply without its verdicts; raise UnfinishedReplyError if that is no summary."""
    answer = without_thinking(reply) if isinstance(reply, str) else ""
    summary = _STRAY_TAG.sub("", _VERDICT.sub("", answer)).strip()
    if not summary or is_refusal(summary) or _ECHO.search(answer):
        raise UnfinishedReplyError("The reply is empty, a refusal, or the prompt again.")
    return storable(summary)


def verdicts_of(reply: str, items: Sequence[CountedMessage], known: Sequence[StoredNote]) -> Verdicts:
    """A pick counts only if it stands in the user's own words among `items`, and a retirement only if it cites one."""
    given = [
        (tag.lower(), cited, text.strip(' \t"“”')) for tag, cited, text in _VERDICT.findall(without_thinking(reply))
    ]
    said = {item.seq: item for item in items if item.message.role == "user"}
    picked = []
    for tag, _, text in given:
        if tag != "outdated" and (note := _located(text, "fact" if tag == "fact" else "instruction", said)):
            picked.append(note)

    retired = {}
    for _, cited, text in (verdict for verdict in given if verdict[0] == "outdated"):
        # With no number, the message that it means is that of the newest note in the same reply.
        number = re.search(r"\d{1,15}", cited)
        later = said.get(int(number[0]) if number else max((note.quote.seq for note in picked), default=0))
        for note in (*known, *picked) if later else ():
            is_named = text in note.text and 2 * len(text) > len(note.text)
            if later and is_named and note.quote.seq < later.seq and note.quote.name == name_of(later.message):
                retired[note.key] = later
    return Verdicts(tuple(picked), retired)


def _located(words: str, kind: Kind, said: Mapping[int, CountedMessage]) -> StoredNote | None:
    """The whole sentences around the words, since a part may have lost its "never"."""
    for item in reversed(list(said.values())) if len(words) >= _LEAST_QUOTED else ():
        text = spoken(item.message)
        start = text.replace("’", "'").find(words.replace("’", "'"))
        stop = start + len(words)
        around = [span for span in own_sentences(text) if span[0] < stop and start < span[1]] if start >= 0 else []
        if around and around[0][0] <= start and stop <= around[-1][1] <= around[0][0] + SHORT:
            return note_of(item, Statement(around[0][0], around[-1][1], kind), "judged")
    return None
