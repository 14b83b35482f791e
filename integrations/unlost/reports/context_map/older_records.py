"""Puts together the sections and the shortened answers of a prompt that was recorded in format 1 or 2."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from unlost.memory.quotes.quoting import checksum
from unlost.memory.wording import filled
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Section, Trim
from unlost.prompt.quotes import Quote, dated, label
from unlost.search.text_index import spoken
from unlost.storage.entries import day
from unlost.text.quoting import Tag, storable
from unlost.text.thinking import thinking_end
from unlost.tokens import TokenCounter

FORGOTTEN = "(forgotten)"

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
_LEAD_ENDS = [re.compile(f"(?s).*{ending}") for ending in (r"\n\s*\n", r"(?:[.!?]\s|[。！？\n])", r"[\s,;，；、]")]

Lookup = Callable[[str, int], tuple[CountedMessage, str] | None]
"""From a conversation's id, which is empty for the one at hand, and a seq, to the message and its speaker's name."""


def summary_section(eviction: Mapping[str, Any], replaced: Mapping[str, str]) -> Section | None:
    if not eviction.get("text"):
        return None
    first, last = day(eviction["first_at"]), day(eviction["last_at"])
    heading = _WORDING["summary"].replace("from {first} to", "on") if first == last else _WORDING["summary"]
    heading = filled(replaced.get("summary", heading), first=first, last=last)
    return Section(
        "summary", "earlier_summary", heading, eviction["text"], origin=f"messages up to {eviction['through']}"
    )


def listing(region: str, references: Sequence[Sequence[Any]], look_up: Lookup, replaced: Mapping[str, str]) -> Section:
    """A reference is [seq, start, stop], and for another conversation also its id and a checksum."""
    words = {**_WORDING, **replaced}
    quotes = [_quote(look_up, *reference) for reference in references]
    lines = [(quote.local, _line(quote, None if region == "recalled" else words["source"])) for quote in sorted(quotes)]
    return replace(Section(region, _TAGS[region], words[region], dated(lines)), passages=tuple(quotes))


def with_lead(item: CountedMessage, length: int, replaced: Mapping[str, str], counter: TokenCounter) -> CountedMessage:
    """A long answer was shown as its first `length` bytes or so, and its handle."""
    message = item.message
    if message.role != "assistant" or message.calls or len(message.text.encode(errors="replace")) < 3 * length:
        return item
    text = message.text[thinking_end(message.text) :].strip()
    start = text[:length]
    stop = max(1, len(start) * length // max(length, len(start.encode("utf-8", "surrogatepass"))))
    if stop < len(text):
        ends = (pattern.match(text, stop // 2, stop) for pattern in _LEAD_ENDS)
        stop = next((end.end() for end in ends if end), stop)
    lead = " ".join(text[:stop].replace("```", "").split())
    short = Message.of("assistant", filled({**_WORDING, **replaced}["shortened"], lead=lead, handle=item.seq))
    if name := message.data.get("name"):
        short = short.replace(name=name)
    return item._replace(message=short, tokens=counter.message(short), trim=Trim(item))


def _quote(look_up: Lookup, seq: int, start: int, stop: int, other: str = "", check: int | None = None) -> Quote:
    if found := look_up(other, seq):
        item, name = found
        text = storable(spoken(item.message)[start:stop])
        if check in (None, checksum(text)):
            return Quote(item.at, other, seq, ((start, stop),), item.message.role, text, name, item.offset)
    return Quote(0, other, seq, ((0, 0),), "unknown", FORGOTTEN)


def _line(quote: Quote, source: str | None) -> str:
    speaker = label(quote.role, "" if quote.text.startswith(f"{quote.name}: ") else quote.name)
    if source is None:
        return f"{speaker}: {'… ' if quote.spans[0][0] else ''}{quote.text.strip()}"
    handle = "" if quote.conversation else filled(source, handle=quote.seq)
    return f"{speaker}: {quote.text.strip()} {handle}".rstrip()
