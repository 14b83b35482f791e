"""One conversation of a Memory."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from itertools import islice
from typing import Any

from pydantic import Field, InstanceOf

from unlost.errors import ConfigurationError
from unlost.memory import writing
from unlost.memory.archive import Archive
from unlost.memory.lookup import reading
from unlost.memory.lookup.message_search import Hit, Search, SearchScope, find_messages
from unlost.memory.lookup.pages import Page
from unlost.memory.options import Scope
from unlost.memory.services import Services
from unlost.memory.summaries.summary_tree import Summary
from unlost.memory.sync.reconciliation import Extent
from unlost.memory.tape import forks, phases, transcript
from unlost.memory.tape.journal import Journal
from unlost.memory.tape.phases import Phase
from unlost.memory.tape.state import REPLACES
from unlost.memory.tape.transcript import Paging, StoredMessage
from unlost.memory.tools import handlers
from unlost.memory.tools.tool import Tool
from unlost.memory.turn.memory_turn import MemoryTurn
from unlost.memory.turn.settings import TurnSettings
from unlost.memory.window.context import Context
from unlost.memory.working.blocks import Blocks
from unlost.memory.working.notes import Notes
from unlost.memory.wrong_memory_hint import NoFrameworkMemory
from unlost.messages.message import Message, parse_all
from unlost.prompt.framing import Frame
from unlost.prompt.prompt import RoleOrder
from unlost.request.formats import DICTS, written_history
from unlost.request.pending import AppRequest
from unlost.storage import entries, lineage
from unlost.storage.database import Sql
from unlost.support.calls import offload
from unlost.support.settings import Settings


class _ContextArguments(Settings, title="context"):
    query: InstanceOf[str] | None
    system: InstanceOf[str] | None
    tools: list[InstanceOf[Tool] | Mapping[str, Any]]
    max_tokens: int | None = Field(gt=0)


class Conversation(NoFrameworkMemory):
    """Get one from `Memory.conversation`. It is a light handle: threads, tasks and processes may share a conversation.

    The calls that every turn makes have async forms. Run the others with `asyncio.to_thread`.
    """

    def __init__(self, services: Services, journal: Journal) -> None:
        self._services = services
        self._journal = journal

    def __repr__(self) -> str:
        return f"<Conversation {self.id!r}>"

    def __deepcopy__(self, memo: object) -> "Conversation":
        return self  # Frameworks copy the objects that hold one, and a copy is the same conversation.

    @property
    def id(self) -> str:
        return self._journal.name

    @property
    def user(self) -> str | None:
        return self._journal.owner or (tape.owner if (tape := self._journal.read().tape) else None)

    @property
    def blocks(self) -> Blocks:
        """The working context."""
        return Blocks(self._journal)

    @property
    def notes(self) -> Notes:
        """The user's standing instructions and lasting facts, which memory finds by itself and keeps in view."""
        return Notes(self._journal)

    @property
    def archive(self) -> Archive:
        return Archive(self._services, self._journal)

    @property
    def instructions(self) -> str:
        """The stored system messages, joined. Setting it puts a new one in their place. No tool can change it."""
        return "\n\n".join(message.text for message in self._journal.read().instructions)

    @instructions.setter
    def instructions(self, text: str) -> None:
        message = Message.parse({"role": "system", "content": text})
        if message.text != self.instructions:
            writing.add(self._journal, [message], keys=[REPLACES])

    def add(self, *messages: Mapping[str, Any], at: datetime | None = None) -> None:
        """Store messages, all or none. `at` dates them, by its own day; with no time zone it is taken as UTC."""
        given = messages[0] if len(messages) == 1 and isinstance(messages[0], list | tuple) else messages
        stamp, zone = None if at is None else entries.to_stamp(at), at.utcoffset() if isinstance(at, datetime) else None
        writing.add(self._journal, parse_all(given), at=stamp, offset=int(zone.total_seconds()) if zone else None)

    def context(
        self,
        query: str | None = None,
        *,
        system: str | None = None,
        tools: Iterable[Tool | Mapping[str, Any]] = (),
        max_tokens: int | None = None,
    ) -> Context:
        """Assemble the prompt, evicting and summarizing if it is full.

        Args:
            query: an incoming question that is not stored yet. It steers recall and gets room; send `Context.query`
                after the messages.
            system: system text for this prompt alone. It goes before the stored instructions.
            tools: the tools that will be sent, so that their schemas are counted. If the memory tools are among
                them, the model also gets a guide to its memory, and a warning before each eviction.
            max_tokens: a budget for this prompt alone. A lower one evicts nothing.
        """
        given = _ContextArguments(query=query, system=system, tools=tools, max_tokens=max_tokens)
        schemas = [tool.schema if isinstance(tool, Tool) else tool for tool in given.tools]
        settings = TurnSettings(given.query, RoleOrder.ALTERNATING, max_tokens=given.max_tokens, is_final=True)
        turn = MemoryTurn(self._services, self._journal, settings)
        frame = Frame(system=Message.of("system", system) if system else None)
        built = turn.hand_out(DICTS, AppRequest(tools=schemas, frame=frame))
        context = turn.context(built.pending.prompt)
        context.messages = built.messages
        return context

    def history(self, *, branches: bool = False, phase: int | None = None) -> list[dict[str, Any]]:
        """Every message, exactly as it was added.

        Args:
            branches: also give those that an edit or a retry replaced.
            phase: give only those of the phase with this number. See `phases`.
        """

        def read(sql: Sql) -> list[dict[str, Any]]:
            state = self._journal.state(sql)
            line = lineage.ancestry(sql, state.tape) if branches and state.tape else state.line
            if phase is not None:
                line = phases.line_of(phases.numbered(phases.listed(sql, state.line), phase), line)
            return [entry.value for entry in entries.read(sql, line, entries.MESSAGES)]

        return self._services.database.read(read)

    def phases(self) -> list[Phase]:
        """The stretches of the conversation between its anchors, oldest first. Each handoff and reset begins one."""
        return reading.list_phases(self._journal)

    def messages(self, *, limit: int = 50, page: int = 1, newest_first: bool = False) -> list[StoredMessage]:
        """A page of the history, with each message's time and handle."""
        paging = Paging(limit=limit, page=page)
        return self._services.database.read(
            lambda sql: transcript.page(sql, self._journal.state(sql).line, paging, newest_first)
        )

    def recent(self, count: int = 40) -> list[dict[str, Any]]:
        """The last messages since the last handoff or reset, as they were added. It writes nothing."""
        if type(count) is not int or count < 0:
            raise ConfigurationError(f"count is {count!r:.20}. Pass a number of messages, 0 or more.")

        def read(sql: Sql) -> list[dict[str, Any]]:
            state = self._journal.state(sql)
            newest = entries.read(
                sql, entries.clipped(state.line, state.phase_start), entries.SPOKEN, newest_first=True
            )
            return [entry.value for entry in islice(newest, count)][::-1]

        return self._services.database.read(read)

    def search(
        self,
        query: str | None = None,
        limit: int = 5,
        *,
        page: int = 1,
        roles: str | Sequence[str] = (),
        since: datetime | date | None = None,
        until: datetime | date | None = None,
        scope: Scope = "conversation",
    ) -> list[Hit]:
        """Find messages and the states of handoffs, best first. With no query, list them oldest first.

        `since` and `until` are inclusive. `scope="user"` covers all of this user's conversations.
        """
        roles = (roles,) if isinstance(roles, str) else roles
        search = Search(query=query, limit=limit, page=page, roles=roles, since=since, until=until, scope=scope)
        reach = SearchScope(self._services.database, self._journal.read(), "conversation")
        if scope == "user":
            if (user := self.user) is None:
                raise ConfigurationError("scope='user' needs a user. Open the conversation with user=.")
            reach.add_conversations_of(user)
        return find_messages(self._services.finder, reach, search, lambda passage: False)

    def read(self, handle: int, page: int = 1) -> Page:
        """One page of a stored message, of a handoff's state, or of what a summary was made from, by its handle."""
        return reading.read_page(self._journal, handle, page)

    def summaries(self, query: str | None = None) -> list[Summary]:
        """The summaries since the last reset, oldest first, each with the lower ones that it condenses.

        With a query, those of any level that share words with it, best first.
        """
        query = Search(query=query, limit=1, page=1).query
        return reading.list_summaries(self._journal, query)

    def tools(self) -> list[Tool]:
        """The tools by which a model edits its blocks, searches, reads and hands off, in this conversation only."""
        return handlers.bind(self._services, self._journal)

    def sync(self, messages: Iterable[Mapping[str, Any]], *, whole: bool = False) -> None:
        """Make `messages` the history since the last reset. What is new is added; an edit starts a branch.

        A list that can be the history's last messages, as a prompt is, leaves the older ones in place. With `whole`,
        the list is all there is, and no older message stays.
        """
        extent = Extent.WHOLE if whole else Extent.REPLACEMENT
        writing.sync(self._journal, written_history(DICTS.checked(messages), DICTS), extent=extent)

    def handoff(self, name: str, state: str = "") -> None:
        """Start the prompt afresh, showing `state`. A turn that is still running stays; older ones stay searchable."""
        writing.handoff(self._journal, name, state)

    def reset(self) -> None:
        """Start the prompt empty but for instructions and blocks. Nothing older is recalled, and nothing is deleted."""
        writing.reset(self._journal)

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Conversation":
        """A side conversation that starts with `history()[:at]`."""
        return Conversation(self._services, forks.fork(self._journal, at, id))

    def merge(self) -> None:
        """Append all that this fork added to the conversation it came from, atomically, and close the fork."""
        forks.end(self._journal, merge=True)

    def discard(self) -> None:
        """Close this fork, leaving the conversation it came from as it is."""
        forks.end(self._journal, merge=False)

    async def aadd(self, *messages: Mapping[str, Any], at: datetime | None = None) -> None:
        await offload(self.add, *messages, at=at)

    async def acontext(
        self,
        query: str | None = None,
        *,
        system: str | None = None,
        tools: Iterable[Tool | Mapping[str, Any]] = (),
        max_tokens: int | None = None,
    ) -> Context:
        return await offload(self.context, query, system=system, tools=tools, max_tokens=max_tokens)

    async def ahistory(self, *, branches: bool = False, phase: int | None = None) -> list[dict[str, Any]]:
        return await offload(self.history, branches=branches, phase=phase)

    async def arecent(self, count: int = 40) -> list[dict[str, Any]]:
        return await offload(self.recent, count)

    async def asearch(
        self,
        query: str | None = None,
        limit: int = 5,
        *,
        page: int = 1,
        roles: str | Sequence[str] = (),
        since: datetime | date | None = None,
        until: datetime | date | None = None,
        scope: Scope = "conversation",
    ) -> list[Hit]:
        return await offload(self.search, query, limit, page=page, roles=roles, since=since, until=until, scope=scope)
