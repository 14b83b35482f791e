"""One model call of an agent with memory. Importing this needs langchain 1.x."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_
from typing import Any, NamedTuple

from langchain.agents.middleware import ModelRequest
from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from langchain_unlost.agent_requests import described, sendable, system_of, unfitted, waiting, with_waiting
from langchain_unlost.convert import MESSAGES
from langchain_unlost.providers import read
from langchain_unlost.tracing import report_context
from unlost import BudgetError, Conversation
from unlost.api.adapters import (
    Frame,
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
    chat: Conversation
    state: State
    keys: Sequence[str]
    """The ids that tell this run's messages from other runs'. Empty if a checkpointer holds the whole history."""


class AgentTurn:
    """`store` puts the agent's messages on the tape. Every method but the constructor may block."""

    def __init__(self, request: ModelRequest, config: RunnableConfig, store: Callable[[], StoredRun]) -> None:
        self._request = request
        self.config = config
        self._store = store
        self._begun: tuple[MemoryTurn, StoredRun] | None = None
        self.call = RetryingCall(RetryState(), self._build, read)

    def conversation_so_far(self) -> list[Any]:
        """The latest messages up to the question, which is as a middleware further out has left it."""
        recent = self._begin()[1].chat.recent()
        stored, sent = (
            _last_question(messages) for messages in (self._request.state["messages"], self._request.messages)
        )
        if stored is None or sent is None:
            return []
        own = (
            index
            for index, one in enumerate(recent)
            if one["role"] == "user" and Message.parse(one).text == stored.text
        )
        return [*recent[: max(own, default=len(recent))], sent.to_dict()]

    def use_passages(self, texts: Sequence[str]) -> None:
        self._begin()[0].use_passages(texts)

    def sources(self, found: Sequence[Document]) -> list[Document]:
        return self._begin()[0].sources(found)

    def settle(self) -> None:
        if self._begun:
            self._begun[0].settle()

    def _build(self) -> ModelRequest:
        try:
            return self._built(self._request)
        except BudgetError as error:
            if not self._request.tools or self.call.attempts.retries:
                raise
            return unfitted(self._request, error, self._built)

    def _built(self, request: ModelRequest) -> ModelRequest:
        turn, run = self._begin()
        known = described(request, waiting(request) or (), self.call.attempts)
        built = build_request([], MESSAGES, replace(known, memory=turn, frame=_frame(request, run.state)))
        report_context(turn.context(built.pending.prompt), self.config)
        return sendable(with_waiting(request, None), built)

    def _begin(self) -> tuple[MemoryTurn, StoredRun]:
        if self._begun:
            return self._begun
        chat, state, keys = run = self._store()
        earlier = self._request.state["messages"][: -len(keys)]
        holds_history = not keys or any(message.type == "ai" for message in earlier)
        settings = TurnSettings(
            role_order=RoleOrder.AS_GIVEN if holds_history else RoleOrder.AS_WRITTEN,
            run=keys,
            is_whole_request=True,
            never_blocks_loop=True,
        )
        self._begun = chats.begin_turn(chat, settings, state), run
        return self._begun


def _last_question(messages: Sequence[Any]) -> Message | None:
    return next((one for one in map(MESSAGES.to_core, reversed(messages)) if one.role == "user"), None)


def _frame(request: ModelRequest, state: State) -> Frame:
    """The request's system messages, and what a middleware further out has edited, removed and added."""
    stored: Sequence[BaseMessage] = request.state["messages"]
    system = [MESSAGES.to_core(message) for message in system_of(request)]
    is_unchanged = len(stored) == len(request.messages) and all(map(is_, stored, request.messages))
    if is_unchanged and all(message.type != "system" for message in stored):
        return Frame.around_history(system)

    by_id = {message.id: message for message in stored}
    sent = _with_own_question(convert_to_messages(request.messages), stored)
    sent = [one for one in sent if by_id.get(one.id) != one or chats.may_send(state, MESSAGES.to_core(one))]
    edits = _edits(stored, sent)

    spoken = [index for index, one in enumerate(sent) if one.id in by_id and one.type != "system"]
    first, last = (spoken[0], spoken[-1]) if spoken else (len(sent), len(sent))
    body: list[Message] = []
    placed: list[int] = []
    end = 0  # Of the history, in the body.
    for index, one in enumerate(sent[first:], first):
        message = MESSAGES.to_core(one)
        is_added = one.id not in by_id
        if is_added and index < last and message.call_id in _calls_in(stored):
            edits[chats.stand_in_key(message.call_id)] = message  # The agent's own result for an invalid call.
        elif is_added and (index < last or all(later.type == "human" for later in sent[last : index + 1])):
            placed.append(len(body))
        body.append(message)
        end = len(body) if index <= last else end
    opening = [*system, *map(MESSAGES.to_core, sent[:first])]
    return replace(Frame.of(opening, body, stored=end, placed=placed), edits=edits)


def _with_own_question(sent: list[BaseMessage], stored: Sequence[BaseMessage]) -> list[BaseMessage]:
    """A new message that takes the question's place is an edit of the question."""
    asked, now = ([one for one in messages if one.type == "human"][-1:] for messages in (stored, sent))
    ids = {message.id for message in stored}
    if not asked or not now or now[0].id in ids or any(one.id == asked[0].id for one in sent):
        return sent
    return [one.model_copy(update={"id": asked[0].id}) if one is now[0] else one for one in sent]


def _edits(stored: Sequence[BaseMessage], sent: Sequence[BaseMessage]) -> dict[str, Message | None]:
    now = {message.id: message for message in sent}
    changed = [one.id for one in stored if one.id and one.type != "system" and now.get(one.id) != one]
    return {chats.stored_key(key): MESSAGES.to_core(now[key]) if key in now else None for key in changed}


def _calls_in(stored: Sequence[BaseMessage]) -> set[str]:
    return {call.id for message in stored for call in MESSAGES.to_core(message).calls if call.id}
