"""Lists, searches and opens summaries, for an app and for a model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from unlost.memory.quotes.quoting import transcript_of
from unlost.memory.summaries.log import StoredSummary, summary_in
from unlost.search.ranking import rarity
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Line
from unlost.text.languages import content_terms


@dataclass(frozen=True)
class Summary:
    """What the summarizer wrote of a stretch of the conversation."""

    text: str
    handle: int
    """`Conversation.read` takes it, and gives the summaries or the messages that this one was made from."""
    first: int
    last: int
    """It stands for the messages whose handles are from `first` to `last`."""
    since: date
    until: date
    children: tuple["Summary", ...] = field(repr=False)
    """The summaries that it condenses, oldest first. One that was made from messages has none."""


def tree(sql: Sql, line: Line) -> list[Summary]:
    """The summaries that no higher one condenses, oldest first."""
    stored = list(entries.read(sql, line, ["summary"]))
    last_eviction = entries.latest(sql, line, "eviction")
    if last_eviction and last_eviction.value.get("text"):
        anchor = entries.latest(sql, entries.clipped(line, 0, last_eviction.seq), "anchor")
        inherited = summary_in(last_eviction, anchor.value["after"] if anchor else 0)
    else:
        inherited = None
    top: list[Summary] = []
    for one in filter(None, [*map(summary_in, stored), inherited]):
        children = [child for child in top if one.after < child.first and child.last <= one.through]
        held = {child.handle for child in children}
        top = [*(other for other in top if other.handle not in held), _public(one, children)]
        top.sort(key=lambda summary: summary.first)
    return top


def matching(summaries: Sequence[Summary], query: str) -> list[Summary]:
    """Those of any level that share words with the query, best first."""
    asked = content_terms(query)
    shared = [(summary, asked & content_terms(summary.text)) for summary in every(summaries)]
    weights = {term: rarity(sum(term in terms for _, terms in shared), len(shared)) for term in asked}
    scored = [(sum(weights[term] for term in terms), summary) for summary, terms in shared if terms]
    scored.sort(key=lambda pair: (-pair[0], pair[1].last - pair[1].first))
    return [summary for _, summary in scored]


def every(summaries: Sequence[Summary]) -> Iterator[Summary]:
    waiting = list(summaries)
    while waiting:
        yield (summary := waiting.pop())
        waiting += summary.children


def opened(sql: Sql, line: Line, handle: int) -> str | None:
    """What a summary was made from: lower summaries with their handles, or else its messages."""
    summary = next((one for one in every(tree(sql, line)) if one.handle == handle), None)
    if summary is None:
        return None
    if summary.children:
        return "\n\n".join(f"{heading(child)}\n{child.text}" for child in summary.children)
    within = entries.read(sql, entries.clipped(line, summary.first - 1, summary.last), entries.SPOKEN)
    return transcript_of(within)


def heading(summary: Summary) -> str:
    days = summary.since if summary.since == summary.until else f"{summary.since} to {summary.until}"
    return f"[{days}, messages {summary.first} to {summary.last}, handle {summary.handle}]"


def _public(stored: StoredSummary, children: Sequence[Summary]) -> Summary:
    since, until = (date.fromisoformat(entries.day(stamp)) for stamp in (stored.first_at, stored.last_at))
    return Summary(stored.text, stored.seq, stored.after + 1, stored.through, since, until, tuple(children))
