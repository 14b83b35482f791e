"""Reads a summarizer's reply: the summary, and the user's sentences that it picked as notes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from unlost.memory.working.quotes import Quote, quoted
from unlost.memory.working.statements import LONGEST, Statement, own_words
from unlost.prompt.parts import CountedMessage
from unlost.search.indexing import thinking_end

_PICK = re.compile(r"<(instruction|fact|outdated)>(.*?)(?:</\1>|$)", re.MULTILINE | re.IGNORECASE)
_EMPTY = re.compile(r"</?(?:instruction|fact|outdated)>", re.IGNORECASE)
_BROKEN = re.compile(r"(?<=>)\s*\n\s*(?=[^<\s].*\s*</(?:instruction|fact|outdated)>)", re.IGNORECASE)
_ENDING = re.compile(r"[.!?]\s|[。！？\n\0]")


class Picks(NamedTuple):
    added: tuple[Quote, ...] = ()
    outdated: tuple[Quote, ...] = ()


def read_reply(reply: str, said: Sequence[CountedMessage], known: Sequence[Quote]) -> tuple[str, Picks]:
    """A pick counts only if it stands in the user's own words among `said`."""
    reply = _BROKEN.sub("", reply[thinking_end(reply) :])
    picked = [(tag.lower(), text.strip(' \t"“”')) for tag, text in _PICK.findall(reply)]
    own = [(item, own_words(item.message.text)) for item in reversed(said) if picked and item.message.role == "user"]
    added = [quote for tag, text in picked if tag != "outdated" and (quote := _located(text, tag, own))]
    newest, replaced = (
        max((quote.seq for quote in added), default=0),
        [t for tag, t in picked if tag == "outdated" and t],
    )
    outdated = [q for q in (*known, *added) if q.seq < newest and any(_same(text, q.text) for text in replaced)]
    return _EMPTY.sub("", _PICK.sub("", reply)).strip(), Picks(tuple(added), tuple(outdated))


def _located(text: str, tag: str, own: Sequence[tuple[CountedMessage, str]]) -> Quote | None:
    """The whole sentence around it, since a part may have lost its "never"."""
    for item, words in own if len(text) > 3 else ():
        start = item.message.text.replace("’", "'").find(text.replace("’", "'"))
        stop = start + len(text)
        if start < 0 or not words[start:stop].strip("_ ") or "\0" in words[start:stop]:
            continue
        start = max((match.end() for match in _ENDING.finditer(words, 0, start)), default=0)
        ending = _ENDING.search(words, stop - 1)
        stop = len(words[: ending.end() if ending else None].rstrip("\0 \t\r\n"))
        if stop - start <= LONGEST:
            return quoted(item, Statement(start, stop, "instruction" if tag == "instruction" else "fact"))
    return None


def _same(picked: str, quote: str) -> bool:
    return picked in quote and 2 * len(picked) > len(quote)
