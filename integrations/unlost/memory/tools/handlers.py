"""The tools by which a model manages its own memory, defined once for every framework."""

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

_TOKENS_A_HIT = 110
_MOST_HITS = 5
_PHASE = re.compile(r"phases|phase-(\d{1,9})")


def bind(services: Services, journal: Journal) -> list[Tool]:
    actions = _Actions(services, journal)
    return [Tool(spec, getattr(actions, spec.tool)) for spec in tool_specs.SPECS]


class _Actions:
    def __init__(self, services: Services, journal: Journal) -> None:
        self._archive = Archive(services, journal)
        self._services = services
        self._journal = journal
        self._blocks = Blocks(journal, by_model=True)
        self._options = journal.options
        self._hits = max(1, min(_MOST_HITS, page_tokens(self._options) // _TOKENS_A_HIT))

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
        handle, archive = asked.handle.strip(), self._archive
        is_message = handle.isdecimal() and len(handle) < 18 and handle not in archive.names()
        if is_message and int(handle) <= self._journal.read().reset_at:
            raise ConfigurationError(f"No message has the handle {handle}. Use one from a search or from a cut.")
        if (phase := _PHASE.fullmatch(handle)) and handle not in archive.names():
            page = self._phase(int(phase[1]) if phase[1] else None, asked.page)
        else:
            page = (
                reading.read_page(self._journal, int(handle), asked.page)
                if is_message
                else archive.read(handle, asked.page)
            )
        return f"{quote('memory_data', page.text)}\nPage {page.number} of {page.total}."

    def conversation_search(self, asked: tool_specs.SearchConversation) -> str:
        if not (asked.query.strip() or asked.start_date or asked.end_date):
            raise ConfigurationError("Give a query, a date, or both.")
        state = self._journal.read()
        reach = SearchScope(self._services.database, state, self._options.recall_scope, since_reset=True)
        own, running = state.tape, state.running

        def skip(passage: Passage) -> bool:
            """The running turn holds the query itself."""
            return bool(own and running and passage.tape == own.id and passage.seq >= running.seq)

        search = Search(
            query=asked.query.strip() or None,
            limit=self._hits,
            page=asked.page,
            since=asked.start_date,
            until=asked.end_date,
        )
        hits = find_messages(self._services.finder, reach, search, skip)
        lines = []
        for hit in sorted(hits, key=lambda hit: (hit.at, hit.conversation, hit.handle)):
            readable = hit.excerpt != hit.text or len(hit.text) > 200
            handle = f" (handle {hit.handle})" if readable and hit.conversation == self._journal.name else ""
            lines.append((f"[{hit.at:%Y-%m-%d %H:%M}] {label(hit.role, hit.name)}{handle}: ", hit.excerpt))
        is_plain_search = search.query and asked.page == 1 and not (asked.start_date or asked.end_date)
        best_summaries = reading.list_summaries(self._journal, search.query)[:1] if is_plain_search else []
        summaries = [(f"summary {heading(summary)}: ", summary.text) for summary in best_summaries]
        return self._listing([*summaries, *lines], asked.page, asked.query, is_full=len(lines) == self._hits)

    def archival_memory_search(self, asked: tool_specs.SearchArchive) -> str:
        hits = self._archive.search(asked.query, limit=self._hits, page=asked.page, tags=asked.tags)
        lines = [(f"[{hit.at:%Y-%m-%d}] {hit.name[:60]}, page {hit.page}: ", hit.text) for hit in hits]
        return self._listing(lines, asked.page, asked.query, is_full=len(lines) == self._hits)

    def _phase(self, number: int | None, page: int) -> Page:
        """With no number, the list of phases."""
        readable = phases.since_reset(reading.list_phases(self._journal))
        if number is None:
            text = "\n".join(f"[{one.at:%Y-%m-%d}] {one.name} (handle phase-{one.number})" for one in readable)
        else:
            phase, line = phases.numbered(readable, number), self._journal.read().line
            text = self._services.database.read(lambda sql: phases.as_text(sql, phase, line))
        return page_of(text, page, self._options)

    def _listing(self, lines: list[tuple[str, str]], page: int, query: str, *, is_full: bool) -> str:
        if not lines:
            return (
                "No matches. Try other words."
                if page == 1
                else f"There is no page {page}. Ask for an earlier page, or try other words."
            )
        counter, room, shown = self._options.counter, page_tokens(self._options), {}
        # Short lines first, so that what they do not need goes to the long ones.
        for left, index in enumerate(sorted(range(len(lines)), key=lambda i: len(lines[i][1]))):
            prefix, text = lines[index]
            share = room // (len(lines) - left) - counter.text(prefix) - 1
            shown[index] = prefix + excerpt_around(text.strip(), query, share, counter)
            room -= counter.text(shown[index]) + 1
        more = f"Page {page}. There may be more on page {page + 1}." if is_full else f"Page {page}, the last."
        return "\n".join((quote("memory_data", "\n".join(shown[index] for index in sorted(shown))), more))
