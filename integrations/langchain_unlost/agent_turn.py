"""One model call of an agent with memory. Importing this module needs langchain 1.x."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest
from langchain_core.documents import Document
from langchain_core.runnables import RunnableConfig

from langchain_unlost.agent_frame import frame_of
from langchain_unlost.agent_requests import (
    describe,
    oversized,
    waiting_policies,
    with_built_prompt,
    with_waiting_policies,
)
from langchain_unlost.convert import MESSAGES
from langchain_unlost.graph_config import CHECKPOINTER, UNKNOWN_CHECKPOINTER
from langchain_unlost.providers import read_reply
from langchain_unlost.source_search import conversation_for_search
from langchain_unlost.tracing import report_context
from unlost import BudgetError, Conversation
from unlost.api.adapters import (
    MemoryTurn,
    RetryingCall,
    RetryState,
    RoleOrder,
    State,
    TurnSettings,
    build_request,
    chats,
)
from unlost.messages.message import Message


class StoredRun(NamedTuple):
    """The conversation after an agent's messages have been stored in it."""

    chat: Conversation
    state: State
    keys: Sequence[str]
    """The ids that tell this run's messages from other runs'. Empty if a checkpointer holds the whole history."""


class AgentTurn:
    """Builds the request of one model call from the stored conversation. Every method but the constructor may block.

    Args:
        store: Stores the agent's messages. It is called once, when the conversation is first needed.
    """

    def __init__(self, request: ModelRequest, config: RunnableConfig, store: Callable[[], StoredRun]) -> None:
        self._request = request
        self.config = config
        self._store = store
        self._begun: tuple[MemoryTurn, StoredRun] | None = None
        self.call = RetryingCall(RetryState(), self._build, read_reply)

    def conversation_for_search(self) -> list[Any]:
        """Returns the latest messages up to the question, which is worded as the outer middleware has left it."""
        _, run = self._begin()
        stored_question = _last_question(self._request.state["messages"])
        sent_question = _last_question(self._request.messages)
        if stored_question is None or sent_question is None:
            return []
        return conversation_for_search(run.chat, [sent_question], replacing=stored_question)

    def use_passages(self, texts: Sequence[str]) -> None:
        turn, _ = self._begin()
        turn.use_passages(texts)

    def sources(self, found: Sequence[Document]) -> list[Document]:
        """Returns those of the documents that the model was sent."""
        turn, _ = self._begin()
        return turn.sources(found)

    def settle(self) -> None:
        """Does the work that a build on the event loop has put off, such as summarizing."""
        if self._begun:
            turn, _ = self._begun
            turn.settle()

    def _build(self) -> ModelRequest:
        try:
            return self._fit(self._request)
        except BudgetError as error:
            if not self._request.tools or self.call.attempts.retries:
                raise
            return oversized(self._request, error, self._fit)  # An inner middleware may yet drop some of the tools.

    def _fit(self, request: ModelRequest) -> ModelRequest:
        turn, run = self._begin()
        app_request = describe(request, waiting_policies(request) or (), self.call.attempts)
        app_request = replace(app_request, memory=turn, frame=frame_of(request, run.state))
        built = build_request([], MESSAGES, app_request)
        report_context(turn.context(built.pending.prompt), self.config)
        return with_built_prompt(with_waiting_policies(request, None), built)

    def _begin(self) -> tuple[MemoryTurn, StoredRun]:
        """Stores the agent's messages and opens memory's turn, unless that has been done."""
        if self._begun:
            return self._begun
        run = self._store()
        settings = TurnSettings(
            role_order=RoleOrder.AS_GIVEN if self._app_holds_history(run) else RoleOrder.AS_WRITTEN,
            run=run.keys,
            is_whole_request=True,
            never_blocks_loop=True,
        )
        self._begun = chats.begin_turn(run.chat, settings, run.state), run
        return self._begun

    def _app_holds_history(self, run: StoredRun) -> bool:
        """Whether the history is the app's own, and so is sent as it is. One that memory supplies is made valid."""
        messages = self._request.state["messages"]
        if run.keys:
            return any(message.type == "ai" for message in messages[: -len(run.keys)])
        if self.config.get("configurable", {}).get(CHECKPOINTER) is UNKNOWN_CHECKPOINTER:
            return sum(message.type == "human" for message in messages) > 1
        return True


def _last_question(messages: Sequence[Any]) -> Message | None:
    newest_first = map(MESSAGES.to_core, reversed(messages))
    return next((message for message in newest_first if message.role == "user"), None)
