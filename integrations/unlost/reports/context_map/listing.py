"""The conversations of a database."""

import difflib

from unlost.errors import ConfigurationError
from unlost.memory.window.display import printable, table
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape

_HEADER = ("conversation", "user", "messages", "prompts", "evictions", "last message (UTC)", "")


def listing(sql: Sql) -> str:
    known = {tape.id: tape for tape in tapes.every(sql) if tape.kind == "conversation"}
    if not known:
        return "There are no conversations yet."
    totals = sql.rows("SELECT tape, kind, count(*), max(at) FROM unlost_entries GROUP BY tape, kind")
    counts = {(tape, kind): count for tape, kind, count, _ in totals}
    newest = {(tape, kind): at for tape, kind, _, at in totals}
    rows: list[tuple[str, ...]] = [_HEADER]
    for id, tape in known.items():
        messages = sum(counts.get((id, kind), 0) for kind in entries.MESSAGES)
        if tape.base_id is not None or (id, "branch") in counts:
            messages = entries.count(sql, lineage.current(sql, tape), entries.MESSAGES)
        stamps = [newest[id, kind] for kind in entries.SPOKEN if (id, kind) in newest]
        base = known.get(tape.base_id or 0)
        note = f"{'closed ' * ((id, 'end') in counts)}fork of {printable(base.name)}" if base else ""
        numbers = map(str, (messages, counts.get((id, "prompt"), 0), counts.get((id, "eviction"), 0)))
        last = minute(max(stamps)) if stamps else "-"
        rows.append((printable(tape.name), printable(tape.owner or "-"), *numbers, last, note))
    return table(rows, (2, 3, 4))


def find_conversation(sql: Sql, name: str | None) -> Tape:
    """The conversation of this id. With no id, the only one."""
    if name is not None and (tape := tapes.find(sql, "conversation", tapes.checked_name(name, "The conversation"))):
        return tape
    known = [tape for tape in tapes.every(sql) if tape.kind == "conversation"]
    if name is None and len(known) == 1:
        return known[0]
    fault = f"The database has {len(known)} conversations, so one must be named."
    if name is not None:
        close = difflib.get_close_matches(name, [tape.name for tape in known], 1)
        fault = f"There is no conversation {name!r}." + "".join(f" Did you mean {match!r}?" for match in close)
    raise ConfigurationError(f"{fault} Run `unlost inspect` with only the database to list them.")


def minute(stamp: int) -> str:
    return entries.from_stamp(stamp).isoformat(" ", "minutes")[:16]
