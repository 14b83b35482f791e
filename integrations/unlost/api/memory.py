"""The entry point: a database of conversations, and the settings that their prompts are built to."""

import logging
from collections.abc import Iterable, Sequence
from datetime import date, timedelta
from typing import Any

from unlost.data import conversation_list, exporting, forgetting, importing, reindexing, selection
from unlost.data.conversation_list import ConversationInfo
from unlost.data.files import FilePath
from unlost.data.reindexing import default_folder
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
    """Conversations on an append-only tape, each of which can be turned into a prompt that fits.

    Args:
        database: a SQLite file's path, or a SQLAlchemy URL for SQLite or PostgreSQL. Left out, nothing outlives
            the process.
        max_tokens: the whole prompt that unlost returns. Without it or `budget`, it is the window that the model
            declares, or else 4,000.
        summarizer: `(prompt) -> str`, sync or async. With None there are no summaries, and no model is called.
        embedder: `(texts) -> vectors`, sync or async, indexed in Qdrant. None searches by words alone. If it
            has an `embed_query` attribute, `(text) -> vector`, that embeds the queries.
        recall: the share of the free budget for recalled older messages. 0 is off. By default a third, and what
            the queue leaves free, up to 2,000 tokens, or 1,200 from a `max_tokens` of 8,000.
        recall_scope: "user" lets recall and the search tool reach the user's other conversations.
        system: instructions for every conversation. They are not stored as messages.
        budget: one Budget shared with the other plugins, in place of `max_tokens` and `tokenizer`.
        tokenizer: how tokens are counted; see TokenCounter.
        summarizer_tokens: the largest prompt that the summarizer is sent. By default `max_tokens`, at least 300, or
            4,000 if no size is given.
        result_tokens: a tool result above this is cut. By default a third of `max_tokens`, and only in a full prompt.
        keep_tool_traffic: False leaves the calls and results of finished turns out of the prompt.
        background: prepare summaries and embeddings in threads, once the queue is 70% full.
        timeout: the seconds that a summarizer, embedder or scorer call may take. None waits for ever.
        qdrant: a server's URL or "host:port", a QdrantClient (which is left open) or a folder. By default a folder
            beside the SQLite file. A server gets QDRANT_API_KEY if that is set, and "host:port" then means HTTPS.
        recall_roles: whose messages are recalled. Add "tool" for every tool's results, which may be stale.
        recall_tools: the tools whose results are recalled all the same.
        recall_age: how far back recall reaches.
        scorer: `(question, texts) -> scores`, sync or async, to rerank the best 100 that recall finds.
        notes: keep the user's standing instructions and lasting facts in view; see `Conversation.notes`.
        keep_results: mask all but the newest this many, to twice this many, tool results, even while there is room.
        timezone: whose days messages are dated by: a tzinfo, a name, or a function of the user that gives one.
        wording: other words around memory's sections, and for the summarizer.
        cache_breakpoints: mark the prompt's stable prefix for a model whose cache needs that, such as Claude.
        select: "recent" sends the latest turns. "relevant" sends the thread that the question is in and the last few
            turns, even when everything would fit.
        passage_layout: where the passages of an adapter's `retriever=` stand. "tail" is just before the question, the
            best nearest. "head-and-tail" puts the best before the history, the second best after it, and the others
            in its middle, which defeats a provider's cache.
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
        limit = budget.max_tokens if budget else DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens
        options = Options(
            max_tokens=limit,
            has_size=budget is not None or max_tokens is not None,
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
            require_qdrant()
        opened = open_database(database)
        try:
            self._services = Services(opened, options, _vectors(opened, options, qdrant))
        except BaseException:
            opened.close()
            raise

    def __repr__(self) -> str:
        return f"<Memory {self._services.database.name}>"

    def __deepcopy__(self, memo: object) -> "Memory":
        return self

    def conversation(self, id: str, user: str | None = None) -> Conversation:
        """Open a conversation, new or stored. It belongs to the first user named on it, and opens for no other.

        With a `user` this reads the database, and the first time writes to it. With none it is the operator's way
        into anybody's conversation, but an adapter that is given it refuses one that has a user.
        """
        owner = None if user is None else tapes.checked_name(user, "The user")
        journal = self._services.journal("conversation", tapes.checked_name(id, "The conversation's id"), owner)
        if owner is not None:
            journal.open()
        return Conversation(self._services, journal)

    def conversations(self, user: str | None = None) -> list[str]:
        """The ids of all conversations, or of one user's, oldest first."""
        owner = None if user is None else tapes.checked_name(user, "The user")
        listed = self._services.database.read(
            lambda sql: tapes.every(sql) if owner is None else tapes.owned_by(sql, owner)
        )
        return [tape.name for tape in listed if tape.kind == "conversation"]

    def list_conversations(self, user: str | None = None, *, limit: int = 20, page: int = 1) -> list[ConversationInfo]:
        """A page of all conversations, or of one user's, with the most recently active first. No subagent's."""
        owner, paging = None if user is None else tapes.checked_name(user, "The user"), Paging(limit=limit, page=page)
        return self._services.database.read(lambda sql: conversation_list.conversations(sql, owner, paging))

    def archive(self, user: str) -> Archive:
        """A user's archive, outside any conversation."""
        user = tapes.checked_name(user, "The user")
        return Archive(self._services, self._services.journal("user", user, user))

    def export(self, path: FilePath, *, conversation: str | None = None, user: str | None = None) -> DataReport:
        """Write everything, or one conversation's or user's data, to a JSON Lines file. Others may go on writing.

        A conversation comes with its forks and bases, and what these saved for their user. A SQLite database at
        `path` is never overwritten.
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
        """Read an export, or another program's history from a file or a database, whole or not at all.

        What is stored already is skipped, and nothing is overwritten. The keywords say what the source does not: an
        error names the one that is needed. The conversation's id is otherwise the source's, or the file's name.
        A message that names a file on this machine is sent to models without it, unless you trust the source and
        pass `local_files`.
        """
        names = selection.checked(conversation, user)
        hints = Hints(*names, table, conversation_field, user_field, time_field, time_format, time_zone)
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
        """Erase for good a conversation, with its forks and what it saved for its user, or all of a user's data.

        Given both, it erases the conversation if it is that user's. What is left is logged, and is in the `notes`.
        An unknown name is an error, and an erased conversation's id is free again. A checkpointer or a client that
        sends erased messages again does not bring them back.

        Args:
            message: erase only the conversation's message with this handle, or several. A placeholder stays.
            document: erase only this archived document.
            block: erase only this block, with its history. With `keep_current`, only its earlier versions.
            before: erase only what is older than this; with no conversation and no user, everybody's. Instructions and
                read-only blocks stay in a conversation that goes on. A date with no zone is UTC.
        """
        parts = {"message": message, "document": document, "block": block, "before": before}
        report = forgetting.forget(self._services, conversation, user, **parts, keep_current=keep_current)
        for note in report.notes:
            logger.warning("%s", note)
        return report

    def reindex(self) -> DataReport:
        """Rebuild the text index and the vectors from the tape. With no embedder the vectors are only dropped.

        Unlike in a turn, a failure of the embedder or Qdrant raises StorageError.
        """
        return reindexing.reindex(self._services)

    def close(self) -> None:
        """Finish the background work, then release the database and the vector index."""
        self._services.close()

    async def aclose(self) -> None:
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
    return VectorSearch(
        database, options.embedder, default_folder(database) if place is None else place, options.timeout
    )
