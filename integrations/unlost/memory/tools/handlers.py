"""What each memory tool does when a model calls it. `tool_specs` has their names and arguments."""

import re

from unlost.errors import ConfigurationError
from unlost.memory import tool_specs, writing
from unlost.memory.archive import Archive
from unlost.memory.lookup import reading
from unlost.memory.lookup.message_search import Search, SearchScope, find_messages
from unlost.memory.lookup.pages import Page, page_of, page_tokens
from unlost.memory.services import Services
from unlost.memory.summaries.summary_tree import heading
from unlost.memory.tape import phases
from unlost.memory.tape.journal import Journal
from unlost.memory.tools.tool import Tool
from unlost.memory.working.blocks import Blocks
from unlost.prompt.quotes import label
from unlost.search.excerpts import excerpt_around
from unlost.storage.passages import Passage
from unlost.text.quoting import quote

_TOKENS_PER_HIT = 110
_MOST_HITS = 5
_SHORT_MESSAGE = 200
"""A hit of up to this many characters is shown whole, so it needs no handle."""
_LONGEST_HANDLE = 17
_PHASE = re.compile(r"phases|phase-(\d{1,9})")


def bind(services: Services, journal: Journal) -> list[Tool]:
    handlers = _Handlers(services, journal)
    return [Tool(spec, getattr(handlers, spec.tool)) for spec in tool_specs.SPECS]


class _Handlers:
    """Each public method is the tool of the same name, and returns the text that the model gets."""

    def __init__(self, services: Services, journal: Journal) -> None:
        self._archive = Archive(services, journal)
        self._services = services
        self._journal = journal
        self._blocks = Blocks(journal, by_model=True)
        self._options = journal.options
        self._hits_per_page = max(1, min(_MOST_HITS, page_tokens(self._options) // _TOKENS_PER_HIT))

    def core_memory_append(self, asked: tool_specs.Append) -> str:
        self._blocks.append(asked.label, asked.content)
        return "Saved."

    def core_memory_replace(self, asked: tool_specs.Replace) -> str:
        self._blocks.replace(asked.label, asked.old_content, asked.new_content)
        return "Replaced."

    def archival_memory_insert(self, asked: tool_specs.Insert) -> str:
        return f"Saved as {self._archive.add(asked.content, tags=asked.tags)}."

    def memory_handoff(self, asked: tool_specs.Handoff) -> str:
        writing.handoff(self._journal, asked.name, asked.state)
        return "Handed off. Go on with the current message."

    def read_result(self, asked: tool_specs.Read) -> str:
        page = self._read(asked.handle.strip(), asked.page)
        return f"{quote('memory_data', page.text)}\nPage {page.number} of {page.total}."

    def conversation_search(self, asked: tool_specs.SearchConversation) -> str:
        query = asked.query.strip() or None
        has_dates = asked.start_date or asked.end_date
        if not query and not has_dates:
            raise ConfigurationError("Give a query, a date, or both.")
        state = self._journal.read()
        searched = SearchScope(self._services.database, state, self._options.recall_scope, since_reset=True)
        tape, running = state.tape, state.running

        def is_in_running_turn(passage: Passage) -> bool:
            """That turn holds the query itself, so it would always match."""
            return bool(tape and running and passage.tape == tape.id and passage.seq >= running.seq)

        search = Search(
            query=query, limit=self._hits_per_page, page=asked.page, since=asked.start_date, until=asked.end_date
        )
        hits = find_messages(self._services.finder, searched, search, skip=is_in_running_turn)

        lines = []
        if query and asked.page == 1 and not has_dates:
            best_summaries = reading.list_summaries(self._journal, query)[:1]
            lines += [(f"summary {heading(summary)}: ", summary.text) for summary in best_summaries]
        for hit in sorted(hits, key=lambda hit: (hit.at, hit.conversation, hit.handle)):
            has_more_to_read = hit.excerpt != hit.text or len(hit.text) > _SHORT_MESSAGE
            handle = f" (handle {hit.handle})" if has_more_to_read and hit.conversation == self._journal.name else ""
            lines.append((f"[{hit.at:%Y-%m-%d %H:%M}] {label(hit.role, hit.name)}{handle}: ", hit.excerpt))
        return self._listing(lines, asked.page, asked.query, is_full=len(hits) == self._hits_per_page)

    def archival_memory_search(self, asked: tool_specs.SearchArchive) -> str:
        hits = self._archive.search(asked.query, limit=self._hits_per_page, page=asked.page, tags=asked.tags)
        lines = [(f"[{hit.at:%Y-%m-%d}] {hit.name[:60]}, page {hit.page}: ", hit.text) for hit in hits]
        return self._listing(lines, asked.page, asked.query, is_full=len(lines) == self._hits_per_page)

    def _read(self, handle: str, page: int) -> Page:
        """A handle is a document's name, a phase, or the number of a message or a summary. A document's name wins."""
        phase = _PHASE.fullmatch(handle)
        is_number = handle.isdecimal() and len(handle) <= _LONGEST_HANDLE
        if not (phase or is_number) or handle in self._archive.names():
            return self._archive.read(handle, page)
        if phase:
            return self._read_phase(int(phase[1]) if phase[1] else None, page)
        if int(handle) <= self._journal.read().reset_at:
            raise ConfigurationError(f"No message has the handle {handle}. Use one from a search or from a cut.")
        return reading.read_page(self._journal, int(handle), page)

    def _read_phase(self, number: int | None, page: int) -> Page:
        """With no number, it returns the list of phases."""
        readable = phases.since_reset(reading.list_phases(self._journal))
        if number is None:
            text = "\n".join(f"[{one.at:%Y-%m-%d}] {one.name} (handle phase-{one.number})" for one in readable)
        else:
            phase = phases.numbered(readable, number)
            line = self._journal.read().line
            text = self._services.database.read(lambda sql: phases.as_text(sql, phase, line))
        return page_of(text, page, self._options)

    def _listing(self, lines: list[tuple[str, str]], page: int, query: str, *, is_full: bool) -> str:
        """Fits the hits of a search, each a prefix and a text, into one page."""
        if not lines and page == 1:
            return "No matches. Try other words."
        if not lines:
            return f"There is no page {page}. Ask for an earlier page, or try other words."

        counter = self._options.counter
        room = page_tokens(self._options)
        shown = [""] * len(lines)
        # The short texts go first, so that the room that they do not need goes to the long ones.
        shortest_first = sorted(range(len(lines)), key=lambda index: len(lines[index][1]))
        for done, index in enumerate(shortest_first):
            prefix, text = lines[index]
            share = room // (len(lines) - done) - counter.text(prefix) - 1
            shown[index] = prefix + excerpt_around(text.strip(), query, share, counter)
            room -= counter.text(shown[index]) + 1
        footer = f"Page {page}. There may be more on page {page + 1}." if is_full else f"Page {page}, the last."
        return quote("memory_data", "\n".join(shown)) + "\n" + footer
