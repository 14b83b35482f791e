"""Rebuilds what only the prompts of storage formats 1 and 2 had: their sections, and their shortened answers.

The wording and the rules here are those that the prompts were made with, so they must never change.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from unlost.memory.quotes.quoting import checksum
from unlost.memory.window.recording import Record
from unlost.memory.wording import filled
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section, Trim
from unlost.prompt.quotes import Quote, dated, label
from unlost.search.text_index import spoken
from unlost.storage.entries import day
from unlost.text.quoting import Tag, storable
from unlost.text.thinking import thinking_end
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import Cut

FORGOTTEN = "(forgotten)"
"""What a rebuilt prompt shows in place of text that has been erased since."""

_WORDING = {
    "summary": (
        "Summary of the conversation from {first} to {last}, quoted for reference. The newest request overrides it."
    ),
    "recalled": (
        "Older messages for reference, oldest first. Later ones, and the newest request, override earlier ones."
    ),
    "notes": "What the user said earlier that still holds, unless a later message changes it.",
    "reminder": "Still in force, unless the user has changed it since:",
    "source": "(message {handle})",
    "shortened": "{lead} [… rest in message {handle}]",
}
_TAGS: dict[str, Tag] = {"recalled": "recalled_messages", "notes": "user_notes", "reminder": "user_reminder"}
_LEAD_ENDS = (
    re.compile(r"(?s).*\n\s*\n"),
    re.compile(r"(?s).*(?:[.!?]\s|[。！？\n])"),
    re.compile(r"(?s).*[\s,;，；、]"),
)
"""A shortened answer ended at the last paragraph break, or else at the last sentence, or else at the last word."""
_LONG_ANSWER_FACTOR = 3
"""An answer was shortened only if it was this many times as long as what would be kept of it."""

Lookup = Callable[[str, int], tuple[CountedMessage, str] | None]
"""Returns a message and its speaker's name, given a conversation's id and a seq. An empty id means the one at hand."""


def rebuild_sections(record: Record, eviction: Mapping[str, Any], look_up: Lookup) -> dict[str, Section | None]:
    """Returns a prompt's quoted sections by their regions. `eviction` is the body that held its one summary."""
    wording = {**_WORDING, **record.wording}
    return {
        "summary": _summary_section(record, eviction),
        "recalled": _quotes_section("recalled", record.recalled, look_up, wording),
        "notes": _quotes_section("notes", record.notes, look_up, wording),
        "reminder": _quotes_section("reminder", record.reminder, look_up, wording),
    }


def with_shortened_answers(
    queue: Sequence[CountedMessage], record: Record, counter: TokenCounter
) -> list[CountedMessage]:
    """Returns the queue with its older long answers as they were shown: their start, and then their handle."""
    through, lead_bytes = record.leads
    template = record.wording.get("shortened", _WORDING["shortened"])
    shown = []
    for item in queue:
        if 0 < item.seq <= through and not item.trim and _is_long_answer(item.message, lead_bytes):
            text = filled(template, lead=_lead(item.message.text, lead_bytes), handle=item.seq)
            message = Message.of("assistant", text)
            if item.message.data.get("name"):
                message = message.replace(name=item.message.data["name"])
            shown.append(item._replace(message=message, tokens=counter.message(message), trim=Trim(item)))
        else:
            shown.append(item)
    return shown


def _is_long_answer(message: Message, lead_bytes: int) -> bool:
    if message.role != "assistant" or message.calls:
        return False
    return len(message.text.encode(errors="replace")) >= _LONG_ANSWER_FACTOR * lead_bytes


def _lead(answer: str, lead_bytes: int) -> str:
    """Returns about the first `lead_bytes` bytes of an answer, as one line."""
    text = answer[thinking_end(answer) :].strip()
    sample = text[:lead_bytes]
    sample_bytes = len(sample.encode("utf-8", "surrogatepass"))
    stop = max(1, len(sample) * lead_bytes // max(lead_bytes, sample_bytes))
    if stop < len(text):
        for pattern in _LEAD_ENDS:
            ending = pattern.match(text, stop // 2, stop)
            if ending:
                stop = ending.end()
                break
    return " ".join(text[:stop].replace("```", "").split())


def _summary_section(record: Record, eviction: Mapping[str, Any]) -> Section | None:
    text = eviction.get("text")
    if not text:
        return None
    if record.summary_cut:
        text = Cut(*record.summary_cut).apply(text)
    first, last = day(eviction["first_at"]), day(eviction["last_at"])
    template = _WORDING["summary"]
    if first == last:
        template = template.replace("from {first} to", "on")
    heading = filled(record.wording.get("summary", template), first=first, last=last)
    return Section("summary", "earlier_summary", heading, text, origin=f"messages up to {eviction['through']}")


def _quotes_section(
    region: str, references: Sequence[Sequence[Any]], look_up: Lookup, wording: Mapping[str, str]
) -> Section:
    """A reference is [seq, start, stop]. One to another conversation also has that one's id and a checksum."""
    quotes = [_resolve(look_up, *reference) for reference in references]
    lines = []
    for quote in sorted(quotes):
        line = _recalled_line(quote) if region == "recalled" else _note_line(quote, wording["source"])
        lines.append((quote.local, line))
    return Section(region, _TAGS[region], wording[region], dated(lines), passages=tuple(quotes))


def _resolve(
    look_up: Lookup, seq: int, start: int, stop: int, conversation: str = "", expected_checksum: int | None = None
) -> Quote:
    found = look_up(conversation, seq)
    if found:
        item, name = found
        text = storable(spoken(item.message)[start:stop])
        if expected_checksum in (None, checksum(text)):
            return Quote(item.at, conversation, seq, ((start, stop),), item.message.role, text, name, item.offset)
    return Quote(0, conversation, seq, ((0, 0),), "unknown", FORGOTTEN)


def _recalled_line(quote: Quote) -> str:
    start, _ = quote.spans[0]
    gap = "… " if start else ""
    return f"{_speaker(quote)}: {gap}{quote.text.strip()}"


def _note_line(quote: Quote, source_template: str) -> str:
    source = "" if quote.conversation else filled(source_template, handle=quote.seq)
    return f"{_speaker(quote)}: {quote.text.strip()} {source}".rstrip()


def _speaker(quote: Quote) -> str:
    names_itself = quote.text.startswith(f"{quote.name}: ")
    return label(quote.role, "" if names_itself else quote.name)
