"""The recursive summary: the last one and the evicted messages make the next."""

import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from unlost.calls import call
from unlost.memory.options import SUMMARIZER_CALLS, Options
from unlost.memory.tape.state import Eviction
from unlost.memory.window.extractive import extract
from unlost.memory.window.picks import Picks, read_reply
from unlost.memory.window.queue import Boundary
from unlost.memory.wording import filled
from unlost.memory.working.quotes import Quote, by_priority, found_in
from unlost.prompt.parts import CountedMessage, dated, label, size
from unlost.prompt.trimming import level
from unlost.quoting import encodable, quote
from unlost.search.indexing import name_of, spoken, thinking_end
from unlost.tokens.cutting import plan_cut

logger = logging.getLogger("unlost")

_LINE_COST = 10  # A role, a line break and perhaps a date.
_LEAST_ANSWER = 300
"""Long answers are cut, down to this, if that saves a call. The user's words are not."""
_PICKING = 1000
"""A summarizer with less room than this is not asked to pick notes."""


class Summary(NamedTuple):
    eviction: Eviction
    picks: Picks


def summarized(
    last: Eviction | None,
    items: Sequence[CountedMessage],
    boundary: Boundary,
    limit: int,
    options: Options,
    notes: Sequence[Quote] = (),
) -> Summary:
    """`items` are the messages up to the boundary that the summarizer has not seen, its backlog included."""
    stamps = [item.at + item.offset * 10**6 for item in items]
    stamps += [last.first_at, last.last_at] if last and last.text else []
    text = "" if last is None else last.text if last.base is None else last.base
    done, picks = 0, Picks()
    if options.summarizer is not None:
        text, done, picks = _by_model(text, items, limit, options, notes)
    base, covered = None, boundary.through
    if done < len(items):
        if options.summarizer is not None:
            base, covered = text, max(items[done].seq - 1, last.covered if last else 0)
        text = _extracted(text, [item for item in items[done:] if item.seq != boundary.pinned], limit, options)
    times = min(stamps, default=0), max(stamps, default=0)
    return Summary(Eviction(boundary.through, text, *times, covered, base, boundary.pinned), picks)


def _extracted(text: str, items: Sequence[CountedMessage], limit: int, options: Options) -> str:
    """Instructions are left to the notes, where a later one can replace them."""
    noted = {" ".join(q.text.split()) for q in (found_in(items) if options.notes else ()) if q.kind == "instruction"}
    return extract(text, [item.message for item in items], limit, options.counter, noted)


def _by_model(
    text: str, items: Sequence[CountedMessage], limit: int, options: Options, notes: Sequence[Quote]
) -> tuple[str, int, Picks]:
    """The summary, how many of the items it covers, and the notes that were picked from them."""
    assert options.summarizer is not None
    text, picks = _within(text, limit, options), Picks()
    listed = _listed([note for note in notes if items and note.seq < items[0].seq], options)
    room = (
        options.summarizer_limit
        - limit
        - options.measure(_prompt("…", listed + quote("memory_data", ""), limit, options))
    )
    room -= 2 * options.framing
    answers = [item.tokens for item in items if item.message.role == "assistant"]
    answer = max(_LEAST_ANSWER, level(answers, room - size(items) + sum(answers) - _LINE_COST * (len(items) + 1)))
    caps = {"user": room - 2 * _LINE_COST, "assistant": min(answer, room - 2 * _LINE_COST), "tool": room // 4}
    batches = _batches(items, room, caps)
    done = sum(map(len, batches[:-SUMMARIZER_CALLS]))
    if done:
        text = _extracted(text, items[:done], limit, options)
    for batch in batches[-SUMMARIZER_CALLS:]:
        try:
            request = _request(text, listed, batch, caps, limit, options)
            reply = call(options.summarizer, request, timeout=options.timeout)
            reply, new = read_reply(reply, batch if options.notes else (), [*notes, *picks.added])
            if not reply:
                raise TypeError
        except Exception as error:
            logger.warning(
                "The summarizer failed or returned no text (%s). An extractive summary stands in, and the "
                "summarizer gets these messages again at the next eviction.",
                type(error).__name__,
            )
            break
        text, done = _within(encodable(reply), limit, options), done + len(batch)
        picks = Picks(picks.added + new.added, picks.outdated + new.outdated)
    return text, done, picks


def _listed(notes: Sequence[Quote], options: Options) -> str:
    """The notes so far, so that the summarizer can tell which are outdated. It can only name those it sees whole."""
    if not notes or options.summarizer_limit < _PICKING:
        return ""
    lines, left = dict[Quote, str](), options.summarizer_limit // 12
    for note in by_priority(notes):
        if (tokens := options.measure(line := f"{label('user', note.speaker)}: {note.text}") + 1) <= left:
            lines[note], left = line, left - tokens
    listed = "\n".join(filter(None, map(lines.get, notes)))
    return listed and f"{quote('user_notes', listed)}\n\n"


def _batches(items: Sequence[CountedMessage], room: int, caps: Mapping[str, int]) -> list[list[CountedMessage]]:
    """A turn is divided only if it cannot fit alone, so that a request comes with its outcome."""
    costs = [min(item.tokens + 1, max(1, caps[item.message.role]) + _LINE_COST) for item in items]
    batches: list[list[CountedMessage]] = []
    used, ahead = 0, list(costs)
    for index in reversed(range(len(items) - 1)):
        ahead[index] += 0 if items[index + 1].message.role == "user" else ahead[index + 1]
    for item, tokens, turn in zip(items, costs, ahead, strict=True):
        needed = turn if item.message.role == "user" and turn <= room - _LINE_COST else tokens
        if not batches or used + needed > room - _LINE_COST:
            batches.append([])
            used = 0
        batches[-1].append(item)
        used += tokens
    return batches


def _request(
    summary: str, notes: str, batch: Sequence[CountedMessage], caps: Mapping[str, int], limit: int, options: Options
) -> str:
    def line(item: CountedMessage) -> tuple[int, str]:
        message, text, cap = item.message, spoken(item.message), max(1, caps[item.message.role])
        text = text[thinking_end(text) if message.role == "assistant" else 0 :].lstrip() or "(an attachment)"
        text = text if item.tokens <= cap else _within(text, cap, options)
        return item.at + item.offset * 10**6, f"{label(message.role, name_of(message))}: {text}"

    transcript = dated(map(line, batch))
    # The batch was sized from stored counts. The limit is a promise, so the real prompt is counted too.
    while True:
        prompt = _prompt(summary, notes + quote("memory_data", transcript), limit, options)
        excess = options.counter.text(prompt) + 2 * options.framing - options.summarizer_limit
        if not transcript or excess <= 0:
            return prompt
        shorter = _within(transcript, options.counter.text(transcript) - excess - 2, options)
        transcript = shorter if len(shorter) < len(transcript) else ""


def _prompt(summary: str, quoted: str, limit: int, options: Options) -> str:
    earlier, wording = f"{quote('earlier_summary', summary)}\n\n" if summary else "", options.wording
    prompt = filled(wording.summarize, summary=earlier, messages=quoted, words=limit * 3 // 5)
    return f"{prompt} {wording.pick_notes}" if options.notes and options.summarizer_limit >= _PICKING else prompt


def _within(text: str, limit: int, options: Options) -> str:
    return text if options.measure(text) <= limit else plan_cut(text, limit, options.counter).apply(text)
