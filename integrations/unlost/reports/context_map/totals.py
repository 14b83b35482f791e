"""Counts a conversation's messages, prompts and evictions. The list, the heading and the page all show these."""

from typing import NamedTuple

from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape
from unlost.text.plurals import counted


class Totals(NamedTuple):
    """A fork's totals include what it inherits from its base."""

    messages: int
    """The messages of the history as it is now, without those that an edit or a retry has replaced."""
    prompts: int
    """Every recorded prompt, even one on a replaced branch. These are the prompts that `--prompt` numbers."""
    evictions: int
    """The evictions of the history as it is now."""

    def in_words(self) -> list[str]:
        return [
            counted(self.messages, "message"),
            counted(self.prompts, "recorded prompt"),
            counted(self.evictions, "eviction"),
        ]


def count_totals(sql: Sql, tape: Tape) -> Totals:
    current = lineage.current(sql, tape)
    return Totals(
        messages=entries.count(sql, current, entries.MESSAGES),
        prompts=entries.count(sql, lineage.ancestry(sql, tape), ["prompt"]),
        evictions=entries.count(sql, current, ["eviction"]),
    )
