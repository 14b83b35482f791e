"""Which summaries stand for the messages that have left the prompt. Each is a `summary` entry on the tape."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line


class StoredSummary(NamedTuple):
    """A summary of the messages with `after` < seq <= `through`. Its times are local, since they are shown as days."""

    after: int
    through: int
    text: str
    first_at: int
    last_at: int
    saw: Sequence[int] = ()
    """The earlier messages that its writer was also shown. Forgetting one of them erases the summary."""
    seq: int = 0

    @property
    def days(self) -> str:
        first, last = entries.day(self.first_at), entries.day(self.last_at)
        return first if first == last else f"{first} to {last}"

    def holds(self, other: "StoredSummary") -> bool:
        """Whether this summary covers all the messages of the other one."""
        return self.after <= other.after and other.through <= self.through


Log = tuple[StoredSummary, ...]
"""The summaries that no higher one holds, oldest first."""


def summary_in(entry: Entry, after: int = 0) -> StoredSummary | None:
    """Returns the summary in an entry. In formats 1 and 2 an eviction held one, of all since the seq `after`."""
    value = entry.value
    if entry.kind == "summary":
        return StoredSummary(**value, seq=entry.seq)
    if entry.kind == "eviction" and value.get("text"):
        return StoredSummary(after, value["through"], value["text"], value["first_at"], value["last_at"], (), entry.seq)
    return None


def extended(log: Log, added: Iterable[StoredSummary]) -> Log:
    """Adds summaries to the log. Each takes the place of those that it condenses."""
    for summary in added:
        log = tuple(sorted([summary, *(one for one in log if not summary.holds(one))]))
    return log


def gaps(log: Iterable[StoredSummary], after: int, through: int) -> list[tuple[int, int]]:
    """Returns the stretches of messages from `after` to `through` that no summary stands for."""
    found = []
    for summary in sorted(log):
        if after < min(summary.after, through):
            found.append((after, min(summary.after, through)))
        after = max(after, summary.through)
    return [*found, (after, through)] if after < through else found


def load(sql: Sql, line: Line, after: int, through: int) -> Log:
    """Reads back from the newest summary until the messages from `after` to `through` are accounted for."""
    log: list[StoredSummary] = []
    for entry in entries.read(sql, line, ["summary"], newest_first=True):
        summary = StoredSummary(**entry.value, seq=entry.seq)
        if not any(one.holds(summary) for one in log):
            log.append(summary)
        if not gaps(log, after, through):
            break
    return tuple(sorted(log))
