"""The entry point: a database of conversations, and the settings that their prompts are built to."""

import logging
from typing import Any

from unlost.budget.shares import Budget, checked_budget, counter_of
from unlost.calls import offload
from unlost.data import exporting, forgetting, importing, indexes
from unlost.data.files import FilePath
from unlost.data.indexes import default_folder
from unlost.data.report import DataReport
from unlost.errors import ConfigurationError
from unlost.memory.archive import Archive
from unlost.memory.conversation import Conversation
from unlost.memory.misplaced import NoFrameworkMemory
from unlost.memory.options import Options, Scope, Summarizer
from unlost.memory.services import Services
from unlost.search import qdrant as qdrant_access
from unlost.search.embedding import Embedder
from unlost.search.vectors import Vectors
from unlost.storage import tapes
from unlost.storage.database import Database, Location
from unlost.storage.migrations import open_database
from unlost.tokens import Tokenizer

logger = logging.getLogger("unlost")

DEFAULT_MAX_TOKENS = 4000


class Memory(NoFrameworkMemory):
    """Conversations on an append-only tape, each of which can be turned into a prompt that fits.

    Args:
        database: a SQLite file's path, or a SQLAlchemy URL for SQLite or PostgreSQL. Left out, nothing outlives
            the process.
        max_tokens: the whole prompt that unlost returns. 4000 unless it or `budget` is given.
        summarizer: `(prompt) -> str`, sync or async. None makes an extractive summary, with no model.
        embedder: `(texts) -> vectors`, sync or async, indexed in Qdrant. None searches by words alone.
        recall: the share of the free budget for recalled older messages. 0 is off.
        recall_scope: "user" lets recall and the search tool reach the user's other conversations.
        system: instructions for every conversation. They are not stored as messages.
        budget: one Budget shared with the other plugins, in place of `max_tokens` and `tokenizer`.
        tokenizer: how tokens are counted; see TokenCounter.
        summarizer_tokens: the largest prompt that the summarizer is sent. By default `max_tokens`.
        result_tokens: a tool result above this is cut in the prompt. By default a third of `max_tokens`.
        keep_tool_traffic: False leaves the calls and results of finished turns out of the prompt.
        background: prepare summaries and embeddings in threads, before a turn needs them.
        timeout: the seconds that a summarizer or embedder call may take. None waits for ever.
        qdrant: a server's URL, a QdrantClient or a folder. By default a folder beside the SQLite file.
    """

    def __init__(
        self,
        database: Location = None,
        *,
        max_tokens: int | None = None,
        summarizer: Summarizer | None = None,
        embedder: Embedder | None = None,
        recall: float = 0.25,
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
    ) -> None:
        if checked_budget(budget) and max_tokens is not None:
            raise ConfigurationError("Memory: pass either budget= or max_tokens=, and not both.")
        limit = budget.max_tokens if budget else DEFAULT_MAX_TOKENS if max_tokens is None else max_tokens
        options = Options(
            max_tokens=limit,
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
            background=background,
            timeout=timeout,
        )
        options.check_sizes()
        if embedder is not None or qdrant is not None:
            qdrant_access.library()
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
        """Open a conversation, new or stored. One that has a user cannot be opened for another.

        With a `user` this reads the database, and the first time writes to it.
        """
        owner = None if user is None else tapes.checked_name(user, "The user")
        journal = self._services.journal("conversation", tapes.checked_name(id, "The conversation's id"), owner)
        if owner is not None and journal.read().tape is None:
            journal.write(lambda sql, state: [])
        return Conversation(self._services, journal)

    def conversations(self, user: str | None = None) -> list[str]:
        """The ids of all conversations, or of one user's, oldest first."""
        owner = None if user is None else tapes.checked_name(user, "The user")
        listed = self._services.database.read(
            lambda sql: tapes.every(sql) if owner is None else tapes.owned_by(sql, owner)
        )
        return [tape.name for tape in listed if tape.kind == "conversation"]

    def archive(self, user: str) -> Archive:
        """A user's archive, outside any conversation."""
        user = tapes.checked_name(user, "The user")
        return Archive(self._services, self._services.journal("user", user, user))

    def export(self, path: FilePath, *, conversation: str | None = None, user: str | None = None) -> DataReport:
        """Write everything, or one conversation's or user's data, to a JSON Lines file. Others may go on writing."""
        return exporting.export(self._services.database, path, conversation, user)

    def import_(self, path: FilePath, *, conversation: str | None = None, user: str | None = None) -> DataReport:
        """Read an export, or a dump of OpenAI-style, LangChain or LlamaIndex messages, whole or not at all.

        What is stored already is skipped, and nothing is overwritten. `conversation` and `user` are for a dump's
        messages. The conversation's id is otherwise the one in the file, or the file's name.
        """
        return importing.import_file(self._services.database, self._services.options, path, conversation, user)

    def forget(self, *, conversation: str | None = None, user: str | None = None) -> DataReport:
        """Erase a conversation, with its forks and what it saved for its user, or all of a user's data, for good.

        Given both, it erases the conversation if it is that user's. What is left is logged, and is in the `notes`.
        """
        report = forgetting.forget(self._services, conversation, user)
        for note in report.notes:
            logger.warning("%s", note)
        return report

    def reindex(self) -> DataReport:
        """Rebuild the text index and the vectors from the tape. With no embedder the vectors are only dropped."""
        return indexes.reindex(self._services)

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


def _vectors(database: Database, options: Options, place: Any) -> Vectors | None:
    if options.embedder is None and place is None:
        return None
    if place is None and database.postgres:
        logger.warning(
            "With PostgreSQL and no qdrant=, vectors are kept in this process and made again after a restart."
        )
    return Vectors(database, options.embedder, default_folder(database) if place is None else place, options.timeout)
