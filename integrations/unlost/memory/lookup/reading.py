"""Reads one conversation's messages, summaries and phases, for `Conversation` and for the memory tools."""

from unlost.errors import ConfigurationError
from unlost.memory.lookup.pages import Page, page_of
from unlost.memory.summaries import summary_tree
from unlost.memory.summaries.summary_tree import Summary
from unlost.memory.tape import phases
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.phases import Phase
from unlost.search.text_index import text_of
from unlost.storage import entries


def read_page(journal: Journal, handle: int, page: int) -> Page:
    """Returns one page of a message, of a handoff's state, or of what a summary was made from."""
    text = _text_at(journal, handle)
    if text is None:
        raise ConfigurationError(f"No message has the handle {handle!r:.20}. Use one from a search or from a cut.")
    return page_of(text, page, journal.options)


def list_summaries(journal: Journal, query: str | None) -> list[Summary]:
    """Returns the top summaries since the last reset or, with a query, the matching ones of any level."""
    state = journal.read()
    line = entries.clipped(state.line, state.reset_at)
    top = journal.database.read(lambda sql: summary_tree.tree(sql, line))
    return top if query is None else summary_tree.matching(top, query)


def list_phases(journal: Journal) -> list[Phase]:
    return journal.database.read(lambda sql: phases.listed(sql, journal.state(sql).line))


def _text_at(journal: Journal, handle: int) -> str | None:
    line = journal.read().line
    if not isinstance(handle, int) or handle <= 0:
        return None
    entry = journal.database.read(lambda sql: entries.at_seq(sql, line, handle))
    if entry is None:
        return None
    if entry.kind in ("summary", "eviction"):  # Formats 1 and 2 kept the summary in the eviction.
        return journal.database.read(lambda sql: summary_tree.opened(sql, line, handle))
    return text_of(entry) if entry.kind in entries.SEARCHED else None
