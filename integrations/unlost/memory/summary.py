"""The recursive summary: the last one and the evicted messages make the next."""

import logging
from collections.abc import Sequence

from unlost.calls import call
from unlost.memory import wording
from unlost.memory.extractive import extract
from unlost.memory.layout import dated
from unlost.memory.options import SUMMARIZER_CALLS, Options
from unlost.memory.state import Eviction, Item
from unlost.memory.window import Boundary
from unlost.placement.cutting import plan_cut
from unlost.quoting import encodable, quote
from unlost.search.indexing import spoken

logger = logging.getLogger("unlost")

_LINE_COST = 10  # A role, a line break and perhaps a date.


def summarized(
    last: Eviction | None, items: Sequence[Item], boundary: Boundary, limit: int, options: Options
) -> Eviction:
    """`items` are the messages up to the boundary that the summarizer has not seen, its backlog included."""
    stamps = [item.at for item in items] + ([last.first_at, last.last_at] if last and last.text else [])
    text = "" if last is None else last.text if last.base is None else last.base
    done = 0
    if options.summarizer is not None:
        text, done = _by_model(text, items, limit, options)
    base, covered = None, boundary.through
    if done < len(items):
        if options.summarizer is not None:
            base, covered = text, items[done].seq - 1
        text = extract(text, [item.message for item in items[done:]], limit, options.counter)
    return Eviction(
        boundary.through, text, min(stamps, default=0), max(stamps, default=0), covered, base, boundary.pinned
    )


def _by_model(text: str, items: Sequence[Item], limit: int, options: Options) -> tuple[str, int]:
    """The summary, and how many of the items it covers."""
    assert options.summarizer is not None
    text = _within(text, limit, options)
    room = options.summarizer_limit - limit - options.counter.text(_prompt("…", "", limit)) - 2 * options.framing
    batches = _batches(items, room)
    done = sum(map(len, batches[:-SUMMARIZER_CALLS]))
    if done:
        text = extract(text, [item.message for item in items[:done]], limit, options.counter)
    for batch in batches[-SUMMARIZER_CALLS:]:
        try:
            reply = call(options.summarizer, _request(text, batch, room, limit, options), timeout=options.timeout)
            if not isinstance(reply, str) or not reply.strip():
                raise TypeError
        except Exception as error:
            logger.warning(
                "The summarizer failed or returned no text (%s). An extractive summary stands in, and the "
                "summarizer gets these messages again at the next eviction.",
                type(error).__name__,
            )
            break
        text, done = _within(encodable(reply.strip()), limit, options), done + len(batch)
    return text, done


def _batches(items: Sequence[Item], room: int) -> list[list[Item]]:
    batches: list[list[Item]] = []
    used = 0
    for item in items:
        tokens = min(item.tokens + 1, _line_limit(item, room) + _LINE_COST)
        if not batches or used + tokens > room - _LINE_COST:
            batches.append([])
            used = 0
        batches[-1].append(item)
        used += tokens
    return batches


def _line_limit(item: Item, room: int) -> int:
    return max(1, room // 4 if item.message.role == "tool" else room - 2 * _LINE_COST)


def _request(summary: str, batch: Sequence[Item], room: int, limit: int, options: Options) -> str:
    def line(item: Item) -> tuple[int, str]:
        text, cap = spoken(item.message) or "(an attachment)", _line_limit(item, room)
        return item.at, f"{item.message.role}: {text if item.tokens <= cap else _within(text, cap, options)}"

    transcript = dated(map(line, batch))
    prompt = _prompt(summary, transcript, limit)
    # The batch was sized from stored counts. The limit is a promise, so the real prompt is counted too.
    while transcript and (excess := options.counter.text(prompt) + 2 * options.framing - options.summarizer_limit) > 0:
        shorter = _within(transcript, options.counter.text(transcript) - excess - 2, options)
        transcript = shorter if len(shorter) < len(transcript) else ""
        prompt = _prompt(summary, transcript, limit)
    return prompt


def _prompt(summary: str, transcript: str, limit: int) -> str:
    earlier = f"{quote('earlier_summary', summary)}\n\n" if summary else ""
    return wording.SUMMARIZE.format(summary=earlier, messages=quote("memory_data", transcript), words=limit * 3 // 5)


def _within(text: str, limit: int, options: Options) -> str:
    return text if options.counter.text(text) <= limit else plan_cut(text, limit, options.counter).apply(text)
