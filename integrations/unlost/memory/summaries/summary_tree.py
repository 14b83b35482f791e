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
    """What the summarizer wrote about a stretch of the conversation, from `Conversation.summaries`.

    Attributes:
        text: The summary.
        handle: The summary's own number. `Conversation.read` takes it, and returns what the summary was made from.
        first: The lowest handle of the messages that the summary stands for.
        last: The highest handle of the messages that the summary stands for.
        since: The day of the earliest of those messages.
        until: The day of the latest of those messages.
        children: The summaries that this one condenses, oldest first. A summary that was made from messages has none.

    ```python
    import unlost

    chat = unlost.Memory(max_tokens=1000, summarizer=lambda prompt: "The user listed harbours.").conversation("c1")
    for number in range(100):
        chat.add({"role": "user", "content": f"Harbour {number} is open."}, {"role": "assistant", "content": "OK."})
        chat.context()
    oldest = chat.summaries()[0]
    print(oldest.first, oldest.text)
    ```

    ```output
    1 The user listed harbours.
    ```
    """

    text: str
    handle: int
    first: int
    last: int
    since: date
    until: date
    children: tuple["Summary", ...] = field(repr=False)


def tree(sql: Sql, line: Line) -> list[Summary]:
    """Returns the summaries that no higher one condenses, oldest first, each with its children."""
    stored = [summary_in(entry) for entry in entries.read(sql, line, ["summary"])]
    stored.append(_summary_of_older_format(sql, line))
    top: list[Summary] = []
    for summary in filter(None, stored):
        children = [child for child in top if summary.after < child.first and child.last <= summary.through]
        condensed = {child.handle for child in children}
        top = [other for other in top if other.handle not in condensed]
        top.append(_public(summary, children))
        top.sort(key=lambda one: one.first)
    return top


def _summary_of_older_format(sql: Sql, line: Line) -> StoredSummary | None:
    """Formats 1 and 2 kept a single summary, in the last eviction."""
    eviction = entries.latest(sql, line, "eviction")
    if eviction is None or not eviction.value.get("text"):
        return None
    anchor = entries.latest(sql, entries.clipped(line, 0, eviction.seq), "anchor")
    return summary_in(eviction, anchor.value["after"] if anchor else 0)


def matching(summaries: Sequence[Summary], query: str) -> list[Summary]:
    """Returns the summaries of any level that share words with the query, best first. The narrower one wins a tie."""
    asked = content_terms(query)
    shared = [(summary, asked & content_terms(summary.text)) for summary in every(summaries)]
    weights = {term: rarity(sum(term in terms for _, terms in shared), len(shared)) for term in asked}
    scored = [(sum(weights[term] for term in terms), summary) for summary, terms in shared if terms]
    scored.sort(key=lambda pair: (-pair[0], pair[1].last - pair[1].first))
    return [summary for _, summary in scored]


def every(summaries: Sequence[Summary]) -> Iterator[Summary]:
    """Yields these summaries and all that lie below them."""
    waiting = list(summaries)
    while waiting:
        summary = waiting.pop()
        yield summary
        waiting += summary.children


def opened(sql: Sql, line: Line, handle: int) -> str | None:
    """Returns what a summary was made from: lower summaries with their handles, or else its messages."""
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
