"""What became of each earlier message in unlost's prompt, read from the prompt's own record of its parts."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Literal, NamedTuple

from unlost.prompt.parts import CountedMessage
from unlost.prompt.prompt import Prompt
from unlost.prompt.quotes import Quote
from unlost.search.text_index import spoken


class Fate(NamedTuple):
    """What became of a message that is not in the prompt as it was written."""

    kind: Literal["cut", "quoted", "excerpted", "restated", "left_out"]
    region: str = ""
    """The region of the prompt that quotes or restates it."""


def fates_in(prompt: Prompt, history: Sequence[CountedMessage]) -> dict[int, Fate]:
    """Returns the fate of each message by its seq. A message that stands in its place, whole, has no entry."""
    is_cut = _messages_in_place(prompt)
    quotes = _quotes_by_seq(prompt)
    edits = prompt.turns[-1].edits
    restatement = edits.before + edits.after + edits.closing

    fates = {}
    for item in history:
        if not item.seq:
            continue
        if item.seq in is_cut:
            if is_cut[item.seq]:
                fates[item.seq] = Fate("cut")
        elif item.seq in quotes:
            fates[item.seq] = _fate_of_quoted(item, quotes[item.seq])
        elif restatement and item.message.role == "user" and _is_listed(item.message.text, restatement):
            fates[item.seq] = Fate("restated", "restated")
        else:
            fates[item.seq] = Fate("left_out")
    return fates


def _messages_in_place(prompt: Prompt) -> dict[int, bool]:
    """For each message of the prompt's turns, by seq, whether it was cut."""
    is_cut = {}
    for turn in prompt.turns:
        for item in turn.items:
            is_cut[item.seq] = item.trim is not None
        if turn.user and any(turn.edits.cuts):
            is_cut[turn.user.seq] = True
    return is_cut


def _quotes_by_seq(prompt: Prompt) -> dict[int, list[tuple[str, Quote]]]:
    """The quotes of each message, with their regions. The quote of a tool call also stands for its results."""
    quotes = defaultdict(list)
    for section in prompt.sections:
        for quote in section.passages:
            last_seq = quote.through or quote.seq
            for seq in range(quote.seq, last_seq + 1):
                quotes[seq].append((section.region, quote))
    return quotes


def _fate_of_quoted(item: CountedMessage, quotes: Sequence[tuple[str, Quote]]) -> Fate:
    for region, quote in quotes:
        if quote.is_whole:
            return Fate("quoted", region)

    # Several quotes, each of a part, may hold all of the message between them.
    unquoted = list(spoken(item.message))
    for _, quote in quotes:
        if quote.seq == item.seq:
            for start, end in quote.spans:
                unquoted[start:end] = " " * (end - start)
    first_region = quotes[0][0]
    return Fate("excerpted" if "".join(unquoted).strip() else "quoted", first_region)


def _is_listed(text: str, restatement: str) -> bool:
    """Whether a restatement lists all of a message. It is the one part of a prompt that records only its text."""
    words = " ".join(text.split())
    return bool(words) and f" {words} " in f" {' '.join(restatement.split())} "
