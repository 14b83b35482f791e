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
from unlost.request.formats import DICTS
from unlost.request.pending import AppRequest
from unlost.request.tags import written_history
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
    """One chat in a `Memory`: its stored messages, and the prompts that are built from them.

    Get one from `Memory.conversation`. The object is only a reference to the database, so it is cheap to make, and
    threads, tasks and processes may all use the same conversation.

    A message is a dict in OpenAI's chat format. Each stored message has a *handle*: a number that identifies it within
    the conversation and never changes. Handles rise, but they skip numbers.

    The methods that a turn usually calls have async forms. Run the others with `asyncio.to_thread`.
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
        """The id that the conversation was opened with."""
        return self._journal.name

    @property
    def user(self) -> str | None:
        """The user that the conversation belongs to, or None if no user has been named on it."""
        return self._journal.find_owner()

    @property
    def blocks(self) -> Blocks:
        """The labelled texts that stand in every prompt. See `Blocks`."""
        return Blocks(self._journal)

    @property
    def notes(self) -> Notes:
        """The user's standing instructions, preferences and lasting facts that memory has found. See `Notes`."""
        return Notes(self._journal)

    @property
    def archive(self) -> Archive:
        """The user's facts and documents, which stay outside the prompt until they are read. See `Archive`."""
        return Archive(self._services, self._journal)

    @property
    def instructions(self) -> str:
        """The text of the stored system messages, joined by blank lines. It opens every prompt.

        Assigning a text replaces all of them. No memory tool can change the instructions.
        """
        return "\n\n".join(message.text for message in self._journal.read().instructions)

    @instructions.setter
    def instructions(self, text: str) -> None:
        message = Message.parse({"role": "system", "content": text})
        if message.text != self.instructions:
            writing.add(self._journal, [message], keys=[REPLACES])

    def add(self, *messages: Mapping[str, Any], at: datetime | None = None) -> None:
        """Stores messages at the end of the conversation, in one transaction.

        Args:
            *messages: The messages, as separate arguments or as one list. Each comes back from `history` as it was
                given, with any extra fields. A system message joins the `instructions`.
            at: When the messages were written. The default is now. A time with no zone is taken as UTC. Prompts show
                the day that it was in the time's own zone.

        Raises:
            MessageError: One of the messages is malformed. None of them is stored then.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."})
        print(chat.history())
        ```

        ```output
        [{'role': 'user', 'content': 'Hi!'}, {'role': 'assistant', 'content': 'Hello.'}]
        ```
        """
        is_one_list = len(messages) == 1 and isinstance(messages[0], list | tuple)
        given = messages[0] if is_one_list else messages
        stamp = None if at is None else entries.to_stamp(at)
        utc_offset = at.utcoffset() if isinstance(at, datetime) else None
        seconds_east = int(utc_offset.total_seconds()) if utc_offset else None
        writing.add(self._journal, parse_all(given), at=stamp, offset=seconds_east)

    def context(
        self,
        query: str | None = None,
        *,
        system: str | None = None,
        tools: Iterable[Tool | Mapping[str, Any]] = (),
        max_tokens: int | None = None,
    ) -> Context:
        """Builds the prompt for the next call to the model.

        While the history fits the budget, the prompt holds all of it. When it no longer fits, this call evicts the
        oldest turns, has the summarizer summarize them, and recalls the old messages that bear on the question.

        Args:
            query: A question that is not stored yet. Memory recalls for it and leaves it room. Send `Context.query`
                after the messages. Leave this out if you have already added the question.
            system: System text for this prompt alone. It goes before the stored instructions.
            tools: The tools that you will send with the prompt, so that their schemas are counted. Each is a `Tool` or
                a schema. If the memory tools are among them, the model also gets a guide to its memory, and a warning
                before each eviction.
            max_tokens: A budget for this prompt alone. Turns that only a lower budget leaves out are not evicted, so
                the next prompt has them again.

        Returns:
            A `Context`. Its `messages` are the prompt, and printing it shows what each part takes.

        Raises:
            BudgetError: The system text, the tools and the blocks leave no room.

        ```python
        import unlost

        chat = unlost.Memory(max_tokens=2000).conversation("c1")
        chat.add({"role": "user", "content": "Suggest a snack."})
        print(chat.context(system="Be brief.").messages)
        ```

        ```output
        [{'role': 'system', 'content': 'Be brief.'}, {'role': 'user', 'content': 'Suggest a snack.'}]
        ```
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
        """Returns every stored message, oldest first, exactly as it was added.

        That includes system messages, messages that have left the prompt, and those from before a reset.

        Args:
            branches: Whether to include the messages that an edit or a retry replaced.
            phase: The number of one of the `phases`, to get only its messages.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "A table for two."})
        chat.sync([{"role": "user", "content": "A table for three."}], whole=True)
        print([message["content"] for message in chat.history()])
        print([message["content"] for message in chat.history(branches=True)])
        ```

        ```output
        ['A table for three.']
        ['A table for two.', 'A table for three.']
        ```
        """

        def read(sql: Sql) -> list[dict[str, Any]]:
            state = self._journal.state(sql)
            line = lineage.ancestry(sql, state.tape) if branches and state.tape else state.line
            if phase is not None:
                line = phases.line_of(phases.numbered(phases.listed(sql, state.line), phase), line)
            return [entry.value for entry in entries.read(sql, line, entries.MESSAGES)]

        return self._services.database.read(read)

    def phases(self) -> list[Phase]:
        """Returns the conversation's phases, oldest first. Each `handoff` and each `reset` begins a new one.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Plan the move."}, {"role": "assistant", "content": "Done."})
        chat.handoff("build", "The cutover is on 14 March.")
        print([(phase.number, phase.name) for phase in chat.phases()])
        ```

        ```output
        [(1, 'start'), (2, 'build')]
        ```
        """
        return reading.list_phases(self._journal)

    def messages(self, *, limit: int = 50, page: int = 1, newest_first: bool = False) -> list[StoredMessage]:
        """Returns one page of the history, with each message's handle and time. Use it to show a transcript.

        Args:
            limit: The number of messages on a page.
            page: The page to return, from 1. A page past the end is empty.
            newest_first: Whether to start from the newest message.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."})
        for row in chat.messages(newest_first=True):
            print(row.handle, row.message["content"])
        ```

        ```output
        2 Hello.
        1 Hi!
        ```
        """
        paging = Paging(limit=limit, page=page)
        return self._services.database.read(
            lambda sql: transcript.page(sql, self._journal.state(sql).line, paging, newest_first)
        )

    def recent(self, count: int = 40) -> list[dict[str, Any]]:
        """Returns the last messages of the current phase, oldest first, as they were added.

        System messages are left out. Unlike `context`, this never evicts, calls a model or writes.

        Args:
            count: The most messages to return.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."})
        print(chat.recent(1))
        ```

        ```output
        [{'role': 'assistant', 'content': 'Hello.'}]
        ```
        """
        if type(count) is not int or count < 0:
            raise ConfigurationError(f"count is {count!r:.20}. Pass a number of messages, 0 or more.")

        def read(sql: Sql) -> list[dict[str, Any]]:
            state = self._journal.state(sql)
            phase = entries.clipped(state.line, state.phase_start)
            newest_first = entries.read(sql, phase, entries.SPOKEN, newest_first=True)
            messages = [entry.value for entry in islice(newest_first, count)]
            return messages[::-1]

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
        """Finds stored messages and the states of handoffs, whether or not they are still in the prompt.

        It searches by words, and also by meaning if the `Memory` has an embedder. It covers what came before a reset,
        but not the messages that an edit replaced.

        Args:
            query: The words to look for. With None, every message that passes the filters is listed, oldest first.
            limit: The number of hits on a page, up to 1,000.
            page: The page to return, from 1.
            roles: A role such as `"user"`, or several, to search only those messages.
            since: The earliest day or time to include.
            until: The latest day or time to include.
            scope: `"conversation"` searches this conversation, and `"user"` all of its user's conversations.

        Returns:
            The hits, best first.

        Raises:
            ConfigurationError: The scope is `"user"` and the conversation has no user, or `since` is after `until`.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "My locker is 214."}, {"role": "assistant", "content": "Noted."})
        for hit in chat.search("locker"):
            print(hit.handle, hit.role, hit.text)
        ```

        ```output
        1 user My locker is 214.
        ```
        """
        roles = (roles,) if isinstance(roles, str) else roles
        search = Search(query=query, limit=limit, page=page, roles=roles, since=since, until=until, scope=scope)
        searched = SearchScope(self._services.database, self._journal.read(), "conversation")
        if scope == "user":
            user = self.user
            if user is None:
                raise ConfigurationError("scope='user' needs a user. Open the conversation with user=.")
            searched.add_conversations_of(user)
        return find_messages(self._services.finder, searched, search, skip=lambda passage: False)

    def read(self, handle: int, page: int = 1) -> Page:
        """Returns the text that a handle stands for, one page at a time.

        A message's handle gives its whole text, and a handoff's gives its state. A summary's handle gives what the
        summary was made from: lower summaries, or else messages.

        Args:
            handle: The handle of a `Hit`, a `StoredMessage`, a `Note` or a `Summary`. The marker in a result that was
                cut has one too.
            page: The page to return, from 1.

        Raises:
            ConfigurationError: Nothing has that handle, or there is no such page.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "My locker is 214."})
        print(chat.read(chat.search("locker")[0].handle))
        ```

        ```output
        Page(text='My locker is 214.', number=1, total=1)
        ```
        """
        return reading.read_page(self._journal, handle, page)

    def summaries(self, query: str | None = None) -> list[Summary]:
        """Returns the summaries that were written since the last reset. Only a `Memory` with a summarizer writes any.

        Args:
            query: Words to look for in the summaries.

        Returns:
            With no query, the summaries that have not been condensed, oldest first. Each has the ones that it
            condenses as its `children`. With a query, the summaries of any level that share words with it, best first.

        ```python
        import unlost

        chat = unlost.Memory(max_tokens=1000, summarizer=lambda prompt: "The user listed harbours.").conversation("c1")
        for number in range(100):
            chat.add({"role": "user", "content": f"Harbour {number} is open."}, {"role": "assistant", "content": "OK."})
            chat.context()
        print(chat.summaries()[0].text)
        ```

        ```output
        The user listed harbours.
        ```
        """
        query = Search(query=query, limit=1, page=1).query
        return reading.list_summaries(self._journal, query)

    def tools(self) -> list[Tool]:
        """Returns the tools with which a model edits its blocks, searches, reads, uses the archive and hands off.

        The tools are bound to this conversation, and no argument can point them at another. Pass them to `context`
        too, so that their schemas are counted.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        for tool in chat.tools():
            print(tool.name)
        ```

        ```output
        core_memory_append
        core_memory_replace
        conversation_search
        archival_memory_insert
        archival_memory_search
        read_result
        memory_handoff
        ```
        """
        return handlers.bind(self._services, self._journal)

    def sync(self, messages: Iterable[Mapping[str, Any]], *, whole: bool = False) -> None:
        """Brings the history since the last reset in line with a list, such as the one that a chat client sends.

        Messages that are already stored are not stored again, and new ones are added. Where the list differs from the
        history, as after an edit, the conversation goes on from the list. The replaced messages are kept as a branch,
        which `history(branches=True)` shows.

        Args:
            messages: The whole history, or its last messages. If the list could be just the last messages, the older
                ones stay.
            whole: Whether the list is certainly the whole history, so that no older message stays.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        sent = [{"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."}]
        chat.sync([*sent, {"role": "user", "content": "A table for two."}])
        chat.sync([*sent, {"role": "user", "content": "A table for three."}])
        print([message["content"] for message in chat.history()])
        ```

        ```output
        ['Hi!', 'Hello.', 'A table for three.']
        ```
        """
        extent = Extent.WHOLE if whole else Extent.REPLACEMENT
        writing.sync(self._journal, written_history(DICTS.checked(messages), DICTS), extent=extent)

    def handoff(self, name: str, state: str = "") -> None:
        """Begins a new phase. The prompt starts again from a short state, in place of the earlier turns.

        The instructions, the blocks, the notes and a question that has no answer yet all stay in the prompt. Older
        messages can still be searched and recalled.

        Args:
            name: A name for the new phase.
            state: What the model needs to know from the earlier phases. It may take a quarter of the budget.

        Raises:
            ConfigurationError: The state is not text, or is too long.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Plan the move."}, {"role": "assistant", "content": "Done."})
        chat.handoff("build", "The cutover is on 14 March.")
        chat.add({"role": "user", "content": "Start building."})
        print(chat.context().messages[0]["content"])
        ```

        ```output
        <handoff_state>
        Phase 'build' began on 2027-01-01. State carried over, for reference:
        The cutover is on 14 March.
        </handoff_state>

        Start building.
        ```
        """
        writing.handoff(self._journal, name, state)

    def reset(self) -> None:
        """Starts the conversation afresh. Only the instructions and the blocks stay in the prompt.

        Nothing from before the reset is recalled, and the memory tools cannot reach it. Nothing is deleted either, so
        `history` and `search` still find it. To delete messages, use `Memory.forget`.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "I am Ada."}, {"role": "assistant", "content": "Hello."})
        chat.reset()
        chat.add({"role": "user", "content": "Who am I?"})
        print(chat.context().messages)
        print(len(chat.history()))
        ```

        ```output
        [{'role': 'user', 'content': 'Who am I?'}]
        3
        ```
        """
        writing.reset(self._journal)

    def fork(self, at: int | None = None, *, id: str | None = None) -> "Conversation":
        """Returns a side conversation that starts from this one's history. End it with `merge` or `discard`.

        Args:
            at: The fork starts with `history()[:at]`. By default it starts with all of the history.
            id: An id for the fork, by which `Memory.conversation` opens it again. By default one is made up.

        Raises:
            ConfigurationError: The id is in use, or `at` is outside the history.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Plan a trip."}, {"role": "assistant", "content": "Try Porto."})
        side = chat.fork()
        side.add({"role": "user", "content": "What about Oslo?"})
        print(len(chat.history()), len(side.history()))
        ```

        ```output
        2 3
        ```
        """
        return Conversation(self._services, forks.fork(self._journal, at, id))

    def merge(self) -> None:
        """Appends all that this fork added to the conversation that it came from, and closes the fork.

        Its messages, handoffs and changes to blocks go over in one transaction.

        Raises:
            ConfigurationError: This conversation is not a fork, or it is closed already.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Plan a trip."})
        side = chat.fork()
        side.add({"role": "assistant", "content": "Try Porto."})
        side.merge()
        print([message["content"] for message in chat.history()])
        ```

        ```output
        ['Plan a trip.', 'Try Porto.']
        ```
        """
        forks.end(self._journal, merge=True)

    def discard(self) -> None:
        """Closes this fork, and leaves the conversation that it came from as it is.

        What the fork wrote to shared blocks and to its user's archive is not undone.

        Raises:
            ConfigurationError: This conversation is not a fork, or it is closed already.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        chat.add({"role": "user", "content": "Plan a trip."})
        side = chat.fork()
        side.add({"role": "assistant", "content": "Try Porto."})
        side.discard()
        print([message["content"] for message in chat.history()])
        ```

        ```output
        ['Plan a trip.']
        ```
        """
        forks.end(self._journal, merge=False)

    async def aadd(self, *messages: Mapping[str, Any], at: datetime | None = None) -> None:
        """The async form of `add`, with the same arguments.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        await chat.aadd({"role": "user", "content": "Hi!"})
        print(await chat.ahistory())
        ```

        ```output
        [{'role': 'user', 'content': 'Hi!'}]
        ```
        """
        await offload(self.add, *messages, at=at)

    async def acontext(
        self,
        query: str | None = None,
        *,
        system: str | None = None,
        tools: Iterable[Tool | Mapping[str, Any]] = (),
        max_tokens: int | None = None,
    ) -> Context:
        """The async form of `context`, with the same arguments.

        ```python
        import unlost

        chat = unlost.Memory(max_tokens=2000).conversation("c1")
        await chat.aadd({"role": "user", "content": "Suggest a snack."})
        context = await chat.acontext(system="Be brief.")
        print(context.messages)
        ```

        ```output
        [{'role': 'system', 'content': 'Be brief.'}, {'role': 'user', 'content': 'Suggest a snack.'}]
        ```
        """
        return await offload(self.context, query, system=system, tools=tools, max_tokens=max_tokens)

    async def ahistory(self, *, branches: bool = False, phase: int | None = None) -> list[dict[str, Any]]:
        """The async form of `history`, with the same arguments.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        await chat.aadd({"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."})
        print(await chat.ahistory())
        ```

        ```output
        [{'role': 'user', 'content': 'Hi!'}, {'role': 'assistant', 'content': 'Hello.'}]
        ```
        """
        return await offload(self.history, branches=branches, phase=phase)

    async def arecent(self, count: int = 40) -> list[dict[str, Any]]:
        """The async form of `recent`, with the same argument.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        await chat.aadd({"role": "user", "content": "Hi!"}, {"role": "assistant", "content": "Hello."})
        print(await chat.arecent(1))
        ```

        ```output
        [{'role': 'assistant', 'content': 'Hello.'}]
        ```
        """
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
        """The async form of `search`, with the same arguments.

        ```python
        import unlost

        chat = unlost.Memory().conversation("c1")
        await chat.aadd({"role": "user", "content": "My locker is 214."})
        hits = await chat.asearch("locker")
        print(hits[0].text)
        ```

        ```output
        My locker is 214.
        ```
        """
        return await offload(self.search, query, limit, page=page, roles=roles, since=since, until=until, scope=scope)
