"""Lists the conversations of a database, and finds one by its id."""

import difflib
from collections import Counter, defaultdict

from unlost.errors import ConfigurationError
from unlost.memory.window.display import printable, table
from unlost.reports.context_map.totals import Totals, count_totals
from unlost.storage import entries, tapes
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape

_HEADER = ("conversation", "user", "messages", "prompts", "evictions", "last message (UTC)", "")
_NUMBER_COLUMNS = (2, 3, 4)


def list_conversations(sql: Sql) -> str:
    """Returns a table with a row for each conversation."""
    conversations = {tape.id: tape for tape in _conversations(sql)}
    if not conversations:
        return "There are no conversations yet."

    # One query counts every tape's entries, because a database may have a great many conversations.
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    last_message_at: dict[int, int] = {}
    grouped = sql.rows("SELECT tape, kind, count(*), max(at) FROM unlost_entries GROUP BY tape, kind")
    for tape_id, kind, count, newest in grouped:
        counts[tape_id][kind] = count
        if kind in entries.SPOKEN:
            last_message_at[tape_id] = max(newest, last_message_at.get(tape_id, newest))

    rows: list[tuple[str, ...]] = [_HEADER]
    for tape in conversations.values():
        totals = _totals(sql, tape, counts[tape.id])
        last_message = to_the_minute(last_message_at[tape.id]) if tape.id in last_message_at else "-"
        note = ""
        if tape.base_id in conversations:
            kind_of_fork = "closed fork" if counts[tape.id]["end"] else "fork"
            note = f"{kind_of_fork} of {printable(conversations[tape.base_id].name)}"
        rows.append((printable(tape.name), printable(tape.owner or "-"), *map(str, totals), last_message, note))
    return table(rows, right=_NUMBER_COLUMNS)


def find_conversation(sql: Sql, name: str | None) -> Tape:
    """Returns the conversation with this id. Given no id, it returns the database's only conversation."""
    advice = "Run `unlost inspect` with only the database to list them."
    if name is None:
        known = _conversations(sql)
        if len(known) == 1:
            return known[0]
        raise ConfigurationError(f"The database has {len(known)} conversations, so one must be named. {advice}")

    tape = tapes.find(sql, "conversation", tapes.checked_name(name, "The conversation"))
    if tape:
        return tape
    similar = difflib.get_close_matches(name, [other.name for other in _conversations(sql)], n=1)
    suggestion = f" Did you mean {similar[0]!r}?" if similar else ""
    raise ConfigurationError(f"There is no conversation {name!r}.{suggestion} {advice}")


def to_the_minute(stamp: int) -> str:
    """Returns a stored time as its date, hour and minute in UTC."""
    return entries.from_stamp(stamp).replace(tzinfo=None).isoformat(" ", "minutes")


def _conversations(sql: Sql) -> list[Tape]:
    return [tape for tape in tapes.every(sql) if tape.kind == "conversation"]


def _totals(sql: Sql, tape: Tape, counts: Counter[str]) -> Totals:
    """The counts of a tape's own entries are its totals, unless it inherits some entries or has replaced some."""
    if tape.base_id is not None or counts["branch"]:
        return count_totals(sql, tape)
    messages = sum(counts[kind] for kind in entries.MESSAGES)
    return Totals(messages, counts["prompt"], counts["eviction"])
