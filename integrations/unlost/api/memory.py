"""The public `Memory`: a database of conversations, and the settings for their prompts."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from unlost.data import conversation_list, exporting, forgetting, importing, reindexing, selection
from unlost.data.conversation_list import ConversationInfo
from unlost.data.files import FilePath
from unlost.data.report import DataReport
from unlost.data.sources.history import Hints
from unlost.errors import ConfigurationError
from unlost.memory.archive import Archive
from unlost.memory.conversation import Conversation
from unlost.memory.options import Options, Scope, Selection, Speaker, Summarizer, Zone
from unlost.memory.services import Services
from unlost.memory.tape.transcript import Paging
from unlost.memory.wording import MemoryWording
from unlost.memory.wrong_memory_hint import NoFrameworkMemory
from unlost.placement.ranking import Scorer
from unlost.prompt.passages import PassageLayout
from unlost.search.embedding import Embedder
from unlost.search.qdrant.connection import require_qdrant
from unlost.search.vector_search import VectorSearch
from unlost.storage import tapes
from unlost.storage.database import Database, Location
from unlost.storage.migrations import open_database
from unlost.support.calls import offload
from unlost.tokens import Tokenizer
from unlost.tokens.budget import Budget, checked_budget, counter_of

logger = logging.getLogger("unlost")

DEFAULT_MAX_TOKENS = 4000


class Memory(NoFrameworkMemory):
    """Stores conversations whole, and builds from each a prompt that fits the model's window.

    While a conversation fits, the prompt holds all of it. After that the oldest turns leave the prompt, but they stay
    in the database, and the parts that match a new question are quoted back. That is called recall. `Memory` calls no
    model unless you give it one.

    Make one `Memory` for each process, and share it between threads and tasks. Close it at shutdown, or use it in a
    `with` or `async with` statement. Most apps set only `database` and `budget`, and perhaps `summarizer`.

    Args:
        database: The path of a SQLite file, or a SQLAlchemy URL for SQLite or PostgreSQL. A missing file and missing
            tables are created. If you leave it out, conversations are kept in memory and end with the process.
        max_tokens: The largest prompt to build, in tokens. The reply is not counted, so choose less than the model's
            window. If you give neither this nor `budget`, the size comes from the window that the adapter's model
            declares, and is 4,000 where none is declared.
        summarizer: A function that takes a prompt and returns a model's reply as a string. It may be async. Memory
            calls it to summarize the turns that leave the prompt. An adapter's `summarizer_from(model)` makes one.
            Without it there are no summaries.
        embedder: A function that takes a list of texts and returns a vector for each. It may be async. With it, recall
            and search match by meaning as well as by words. An adapter's `embedder_from` makes one, and it needs the
            `qdrant` extra. If the function has an `embed_query` attribute, that is called with each query's text and
            returns one vector.
        recall: The share of the prompt's free room that is reserved for recalled messages, from 0 to 0.95. The value 0
            turns recall off. By default a third is reserved, and recall may take up to three fifths while the recent
            turns do not need it. The default is also capped at 2,000 tokens, or at 1,200 when the prompt may have 8,000
            or more.
        recall_scope: Where recall and the model's search tool look. `"conversation"` is this conversation alone.
            `"user"` adds the other conversations of the same user.
        system: Instructions that open the prompt of every conversation. They are not stored as messages.
        budget: A `Budget`, which gives the model's window, the room for its reply and the tokenizer. Pass it in place
            of `max_tokens` and `tokenizer`, and give the same one to the other plugins.
        tokenizer: How tokens are counted. It takes the same values as `TokenCounter` does.
        summarizer_tokens: The largest prompt that the summarizer is sent, in tokens. Set it when the summarizer has a
            smaller window than the chat model. By default it equals the chat prompt's size, and is at least 300. It is
            4,000 if you gave neither `max_tokens` nor `budget`.
        result_tokens: The size in tokens above which a tool result is cut in the prompt. The stored result stays whole.
            By default results are cut only when the prompt is full, and then to a third of its size.
        keep_tool_traffic: Whether the tool calls and results of finished turns stay in the prompt. With `False`, a
            finished turn shows only what the user and the assistant said.
        background: Whether summaries and embeddings are prepared ahead of time in threads, so that a turn need not wait
            for them. The work starts once the recent turns fill 70% of their room.
        timeout: The seconds that one call of the summarizer, the embedder or the scorer may take. After that the turn
            goes on without its result. `None` sets no limit.
        qdrant: Where the embedder's vectors are kept: a Qdrant server's URL or `"host:port"`, a `QdrantClient`, or a
            folder. The default is a folder beside the SQLite file. With any other database the default keeps them in
            this process only. A client that you pass is left open. If `QDRANT_API_KEY` is set, a server is sent that
            key, and `"host:port"` then means HTTPS.
        recall_roles: The roles whose messages can be recalled. Add `"tool"` to recall the results of every tool. They
            are left out by default because an old result may no longer be true.
        recall_tools: The names of tools whose results can be recalled even though `recall_roles` lacks `"tool"`.
        recall_age: The age beyond which a message is no longer recalled. By default there is no limit.
        scorer: A function that takes the question and a list of texts, and returns a score for each text. It may be
            async. It reranks the best 100 matches that recall finds. `CrossEncoderScorer()` is such a function.
        notes: Whether the user's standing instructions and lasting facts, such as "I am allergic to peanuts", stay in
            the prompt after their turn has left it. `Conversation.notes` lists them.
        keep_results: How many of the newest tool results to show in full. Older ones are masked even while the prompt
            has room. They are masked in batches, so up to twice this many are shown. By default none is masked.
        timezone: The time zone that decides which day a message is dated with. Give a `tzinfo`, a name such as
            `"Europe/Madrid"`, or a function that takes the user's id and returns either. The default is UTC.
        wording: A `MemoryWording` that replaces the words which memory adds to a prompt, and its instructions to the
            summarizer. Use it to translate them.
        cache_breakpoints: Whether to mark the unchanging start of the prompt for models that cache only what is marked,
            such as Claude.
        select: Which turns the prompt holds. `"recent"` sends the latest turns that fit. `"relevant"` sends the turns
            on the question's topic and the last few turns, even when the whole conversation would fit.
        passage_layout: Where the passages from an adapter's `retriever=` are placed. `"tail"` puts them just before the
            question, with the best one nearest to it. `"head-and-tail"` puts the best before the history, the second
            best after it and the others in its middle. That changes the start of every prompt, so a provider cannot
            cache it.

    Raises:
        ConfigurationError: A setting is not valid, or both `budget` and `max_tokens` were given.
        BudgetError: `system` alone is too large for the prompt.
        StorageError: The database cannot be opened, or was written by a newer version of unlost.
        MissingExtraError: PostgreSQL or Qdrant is asked for, and its extra is not installed.

    ```python
    import unlost

    with unlost.Memory("chat.db", budget=unlost.Budget(8192, reply=1024)) as memory:
        chat = memory.conversation("c1", user="ada")
        chat.add({"role": "user", "content": "I am allergic to peanuts."})
        chat.add({"role": "assistant", "content": "I will keep that in mind."})
        chat.add({"role": "user", "content": "Suggest a snack."})

        for message in chat.context(system="Be brief.").messages:  # Send these to your model.
            print(f"{message['role']}: {message['content']}")
    ```

    ```output
    system: Be brief.
    user: I am allergic to peanuts.
    assistant: I will keep that in mind.
    user: Suggest a snack.
    ```
    """

    def __init__(
        self,
        database: Location = None,
        *,
        max_tokens: int | None = None,
        summarizer: Summarizer | None = None,
        embedder: Embedder | None = None,
        recall: float | None = None,
        recall_scope: Scope = "conversation",
        system: str | None = None,
        budget: Budget | None = None,
        tokenizer: Tokenizer = None,
        summarizer_tokens: int | None = None,
        result_tokens: int | None = None,
        keep_tool_traffic: bool = True,
        background: bool = False,
        timeout: float | None = 60.0,
        qdrant: Any = None,
        recall_roles: Speaker | Sequence[Speaker] = ("user", "assistant"),
        recall_tools: str | Sequence[str] = (),
        recall_age: timedelta | None = None,
        scorer: Scorer | None = None,
        notes: bool = True,
        keep_results: int | None = None,
        timezone: Zone | None = None,
        wording: MemoryWording | None = None,
        cache_breakpoints: bool = True,
        select: Selection = "recent",
        passage_layout: PassageLayout = "tail",
    ) -> None:
        if checked_budget(budget) and max_tokens is not None:
            raise ConfigurationError("Memory: pass either budget= or max_tokens=, and not both.")
        if budget is not None:
            max_tokens = budget.max_tokens
        options = Options(
            max_tokens=DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens,
            has_size=max_tokens is not None,
            budget=budget,
            counter=counter_of(budget, tokenizer),
            summarizer=summarizer,
            embedder=embedder,
            recall=recall,
            recall_scope=recall_scope,
            system=system,
            summarizer_tokens=summarizer_tokens,
            result_tokens=result_tokens,
            keep_tool_traffic=keep_tool_traffic,
            cache_breakpoints=cache_breakpoints,
            select=select,
            passage_layout=passage_layout,
            background=background,
            timeout=timeout,
            recall_roles=recall_roles,
            recall_tools=recall_tools,
            recall_age=recall_age,
            scorer=scorer,
            notes=notes,
            keep_results=keep_results,
            timezone=timezone,
            wording=MemoryWording() if wording is None else wording,
        )
        options.check_sizes()
        if embedder is not None or qdrant is not None:
            require_qdrant()  # A missing extra is reported before a database file is made.
        opened = open_database(database)
        try:
            self._services = Services(opened, options, _vectors(opened, options, qdrant))
        except BaseException:
            opened.close()
            raise

    def __repr__(self) -> str:
        return f"<Memory {self._services.database.name}>"

    def __deepcopy__(self, memo: object) -> "Memory":
        """Frameworks copy their settings deeply, and the copies must share one database."""
        return self

    def conversation(self, id: str, user: str | None = None) -> Conversation:
        """Returns the conversation with this id. An id that is not stored yet starts a new one.

        A conversation belongs to the first user who is named on it, and it does not open for another user.

        Args:
            id: The conversation's id, of 1 to 256 characters.
            user: The id of the user whose conversation it is. Passing it reads the database to check the owner, and
                the first time writes to it. Without it you can open anybody's conversation, which is meant for
                operators. An adapter refuses a conversation that was opened in that way if it has an owner.

        Raises:
            ConfigurationError: The conversation belongs to another user, or an id is not valid.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("c1", user="ada").add({"role": "user", "content": "Hello."})
        print(memory.conversation("c1", user="ada").history())
        ```

        ```output
        [{'role': 'user', 'content': 'Hello.'}]
        ```
        """
        owner = selection.checked_user(user)
        name = tapes.checked_name(id, "The conversation's id")
        journal = self._services.journal("conversation", name, owner)
        if owner is not None:
            journal.open()
        return Conversation(self._services, journal)

    def conversations(self, user: str | None = None) -> list[str]:
        """Returns the ids of the stored conversations, oldest first.

        Args:
            user: Lists only this user's conversations. By default everybody's are listed.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("trip", user="ada")
        memory.conversation("taxes", user="bob")
        print(memory.conversations())
        print(memory.conversations("ada"))
        ```

        ```output
        ['trip', 'taxes']
        ['trip']
        ```
        """
        owner = selection.checked_user(user)
        return self._services.database.read(lambda sql: conversation_list.ids(sql, owner))

    def list_conversations(self, user: str | None = None, *, limit: int = 20, page: int = 1) -> list[ConversationInfo]:
        """Returns one page of conversations for a sidebar, with the most recently active first.

        Forks that start with none of their base's messages, as a subagent's do, are not listed.

        Args:
            user: Lists only this user's conversations. By default everybody's are listed.
            limit: The number of conversations on a page.
            page: The number of the page, from 1. A page past the end is empty.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("trip", user="ada").add({"role": "user", "content": "Plan a week in Oslo."})
        memory.conversation("taxes", user="ada").add({"role": "user", "content": "When is my return due?"})
        for info in memory.list_conversations("ada"):
            print(info.id, info.messages, info.opening)
        ```

        ```output
        taxes 1 When is my return due?
        trip 1 Plan a week in Oslo.
        ```
        """
        owner = selection.checked_user(user)
        paging = Paging(limit=limit, page=page)
        return self._services.database.read(lambda sql: conversation_list.page(sql, owner, paging))

    def archive(self, user: str) -> Archive:
        """Returns a user's archive: the documents that all of that user's conversations can search.

        Args:
            user: The user's id.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.archive("ada").add("The cabin's door code is 4711.", name="cabin")
        chat = memory.conversation("c1", user="ada")
        print(chat.archive.search("door code")[0].text)
        ```

        ```output
        The cabin's door code is 4711.
        ```
        """
        user = tapes.checked_name(user, "The user")
        return Archive(self._services, self._services.journal("user", user, user))

    def export(self, path: FilePath, *, conversation: str | None = None, user: str | None = None) -> DataReport:
        """Writes stored data to a JSON Lines file, which `import_` can read into any database.

        The file shows the data as it stood at one moment, and the app may go on writing meanwhile.

        Args:
            path: The file to write. A file that is already there is replaced, unless it is a SQLite database.
            conversation: Exports only this conversation. Its forks and the conversations that it was forked from come
                with it, and so do the shared blocks and documents that any of them saved.
            user: Exports only this user's conversations, shared blocks and archive. Together with `conversation`, it
                checks that the conversation is this user's.

        Returns:
            A report of the conversations and the number of messages that were written.

        Raises:
            ConfigurationError: Nothing is stored for that conversation or user, or `path` is a database.
            StorageError: The file cannot be written.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("c1", user="ada").add({"role": "user", "content": "Hello."})
        print(memory.export("ada.jsonl", user="ada"))
        ```

        ```output
        DataReport(conversations=('c1',), messages=1, skipped=0, notes=())
        ```
        """
        return exporting.export(self._services.database, path, conversation, user)

    def import_(
        self,
        path: FilePath,
        *,
        conversation: str | None = None,
        user: str | None = None,
        table: str | None = None,
        conversation_field: str | None = None,
        user_field: str | None = None,
        time_field: str | None = None,
        time_format: str | None = None,
        time_zone: str | None = None,
        local_files: bool = False,
    ) -> DataReport:
        """Reads an unlost export, or the chat history that another program kept.

        The import is one transaction, so an error stores nothing. Messages that are stored already are skipped, and
        nothing is overwritten. Try it first with `path` alone: if the source needs another argument, the error names
        it. An unlost export takes no other argument than `local_files`.

        Args:
            path: A JSON or JSON Lines file, ChatGPT's zip, a SQLite file or a `postgresql://` URL. It is only read.
            conversation: The id to store the messages under. By default it is the id in the source, or else the file's
                name.
            user: The user whom the conversations belong to, if the source names none.
            table: The table or view that holds the messages, if the database has several.
            conversation_field: The field that holds the conversation's id. `"a.b"` names a nested field, `"a,b"` joins
                two fields into one id, and `"none"` says that there is no such field.
            user_field: The field that holds the user's id. It takes the same forms as `conversation_field`.
            time_field: The field that holds a message's time. It takes the same forms as `conversation_field`.
            time_format: How times are written: a `strptime` pattern, or one of `"seconds"`, `"milliseconds"`,
                `"microseconds"` and `"nanoseconds"` for a number that counts from 1970.
            time_zone: The zone of times that have no offset, such as `"Europe/Oslo"`. The default is UTC.
            local_files: Whether a message that names a file on this machine may be sent to a model with that file. By
                default the message is sent without it. Pass `True` only for a source that you trust.

        Returns:
            A report of the conversations, the messages that were added and those that were skipped.

        Raises:
            MessageError: The source cannot be read, can be read in two ways, or differs from what is stored.
            ConfigurationError: An argument is not valid, or does not apply to this source.

        ```python
        import json
        from pathlib import Path

        import unlost

        messages = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": "Hi!"}]
        Path("old.json").write_text(json.dumps(messages))

        memory = unlost.Memory()
        print(memory.import_("old.json", conversation="c1", user="ada"))
        ```

        ```output
        DataReport(conversations=('c1',), messages=2, skipped=0, notes=())
        ```
        """
        hints = Hints(
            conversation=selection.checked_conversation(conversation),
            user=selection.checked_user(user),
            table=table,
            conversation_field=conversation_field,
            user_field=user_field,
            time_field=time_field,
            time_format=time_format,
            time_zone=time_zone,
        )
        return importing.import_file(self._services.database, self._services.options, path, hints, local_files)

    def forget(
        self,
        *,
        conversation: str | None = None,
        user: str | None = None,
        message: int | Iterable[int] | None = None,
        document: str | None = None,
        block: str | None = None,
        keep_current: bool = False,
        before: date | None = None,
    ) -> DataReport:
        """Erases a user, a conversation, a part of either, or everything before a date. It cannot be undone.

        Name whose data it is with `conversation` or `user`. To erase only a part of it, add one of `message`,
        `document`, `block` and `before`. A checkpointer or a client that sends erased messages again does not bring
        them back.

        Args:
            conversation: The id of the conversation. When it is erased whole, its forks and the shared blocks and
                documents that they saved go with it, and its id can be used again.
            user: The id of the user. Alone, it erases all of that user's data. Together with `conversation`, it checks
                that the conversation is this user's.
            message: The handle of a message in `conversation`, or several handles. `Conversation.messages` and `search`
                give handles. The text `[forgotten]` takes the message's place.
            document: The name of an archived document.
            block: The label of a block. It is erased with all of its earlier versions.
            keep_current: With `block`, keeps the block's current version and erases only the earlier ones.
            before: Erases what is older than this date or time, which is in UTC unless it has a zone. With neither
                `conversation` nor `user`, it applies to everybody. A conversation that has newer messages keeps its
                instructions and its read-only blocks.

        Returns:
            A report of what was erased. Its `notes` say what may remain, and each is also logged as a warning.

        Raises:
            ConfigurationError: What you named is not stored, or the arguments do not go together.

        ```python
        import unlost

        memory = unlost.Memory()
        chat = memory.conversation("c1", user="ada")
        chat.add({"role": "user", "content": "My card is 4111111111111111."})

        memory.forget(conversation="c1", message=chat.messages()[0].handle)
        print(chat.history())

        memory.forget(user="ada")
        print(memory.conversations())
        ```

        ```output
        [{'role': 'user', 'content': '[forgotten]'}]
        []
        ```
        """
        target = forgetting.Target(
            conversation=conversation,
            user=user,
            message=message,
            document=document,
            block=block,
            keep_current=keep_current,
            before=before,
        )
        report = forgetting.forget(self._services, target)
        for note in report.notes:
            logger.warning("%s", note)
        return report

    def reindex(self) -> DataReport:
        """Rebuilds the word index and the vectors from the stored messages and documents.

        The indexes keep up by themselves. Call this to repair one, to drop an old embedder's vectors, or to do the work
        ahead of time after an import. If this `Memory` has no embedder, the vectors are dropped and not made again.

        Returns:
            A report of the conversations and the number of messages that were indexed.

        Raises:
            StorageError: The embedder or Qdrant failed. During a turn the same failure is only logged.

        ```python
        import unlost

        memory = unlost.Memory()
        memory.conversation("c1").add({"role": "user", "content": "Hello."})
        print(memory.reindex())
        ```

        ```output
        DataReport(conversations=('c1',), messages=1, skipped=0, notes=())
        ```
        """
        return reindexing.reindex(self._services)

    def close(self) -> None:
        """Waits for background work, and then releases the database and the vector index.

        Leaving a `with` statement calls it. In async code use `aclose`.

        ```python
        import unlost

        memory = unlost.Memory("chat.db")
        try:
            memory.conversation("c1").add({"role": "user", "content": "Hello."})
        finally:
            memory.close()
        ```
        """
        self._services.close()

    async def aclose(self) -> None:
        """Does what `close` does without blocking the event loop.

        Leaving an `async with` statement calls it. Unlike `close`, it can wait for the background work of an async
        summarizer or embedder.

        ```python
        import unlost

        memory = unlost.Memory("chat.db")
        try:
            await memory.conversation("c1").aadd({"role": "user", "content": "Hello."})
        finally:
            await memory.aclose()
        ```
        """
        await offload(self.close)

    def __enter__(self) -> "Memory":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> "Memory":
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()


def _vectors(database: Database, options: Options, place: Any) -> VectorSearch | None:
    if options.embedder is None and place is None:
        return None
    if place is None and database.postgres:
        logger.warning(
            "With PostgreSQL and no qdrant=, vectors are kept in this process and made again after a restart."
        )
    if place is None:
        place = reindexing.default_folder(database)
    return VectorSearch(database, options.embedder, place, options.timeout)
