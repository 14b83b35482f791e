"""Plays one conversation through a real Memory and the same build as an app's requests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta, timezone
from functools import cached_property
from typing import Any

from unlost.api.memory import Memory
from unlost.consolidation.policy import Consolidator
from unlost.data.sources.history import History
from unlost.errors import BudgetError
from unlost.memory import adapter_calls
from unlost.memory.conversation import Conversation
from unlost.memory.turn.settings import TurnSettings
from unlost.messages.message import Message
from unlost.prompt.framing import Frame
from unlost.prompt.parts import CountedMessage, total_tokens
from unlost.prompt.prompt import RoleOrder
from unlost.request.building import build_request
from unlost.request.formats import DICTS
from unlost.request.pending import AppRequest, PendingRequest
from unlost.storage import entries
from unlost.tokens.budget import Budget


@dataclass(frozen=True)
class App:
    """The app that the conversations are played in."""

    budget: Budget
    system: str | None
    tools: Sequence[Mapping[str, Any]]
    consolidators: Sequence[Consolidator]
    memory: Mapping[str, Any]
    """Memory's other settings."""

    @cached_property
    def outside(self) -> int:
        """The tokens of a request that are in no message."""
        return self.budget.counter.prompt([], self.tools)


@dataclass
class Call:
    """One request to the model, with and without unlost."""

    number: int
    at: int | None
    whole: list[CountedMessage]
    """The history, as the app without unlost sends it. Those with no seq are instructions."""
    tokens: int
    trimmed: list[CountedMessage]
    """The same, less the oldest turns that do not fit."""
    reply: Message | None
    sent: PendingRequest | None = None
    error: str | None = None
    cut: list[CountedMessage] = field(default_factory=list)
    left_out: int = 0


def play(history: History, app: App) -> Iterator[Call]:
    """The model is called before each reply, and after a last question. Its replies are the recorded ones."""
    counter, rows = app.budget.counter, history.rows
    system = Message.of("system", app.system) if app.system else None
    whole = [CountedMessage.of(system, counter)] if system else []
    number, asked = 0, False
    with Memory(budget=app.budget, **app.memory) as memory:
        chat = memory.conversation(history.name, history.user)
        for index, row in enumerate(rows):
            message = row.message
            zone = timezone(timedelta(seconds=row.offset or 0))
            chat.add(message.data, at=None if row.at is None else entries.from_stamp(row.at).astimezone(zone))
            stored = None if message.role == "system" else chat._journal.read().queue[-1]
            whole.append(stored._replace(message=message) if stored else CountedMessage.of(message, counter))
            asked = asked or message.role == "user"
            following = rows[index + 1].message if index + 1 < len(rows) else None
            answered = following.role == "assistant" if following else message.role != "system"
            if asked and answered and message.role != "assistant":
                number += 1
                call = Call(
                    number, row.at, [*whole], app.outside + total_tokens(whole), _trimmed(whole, app), following
                )
                _send(call, chat, system, app)
                yield call


def _send(call: Call, chat: Conversation, system: Message | None, app: App) -> None:
    request = AppRequest(
        tuple(app.consolidators),
        tools=app.tools,
        passages_in_system=False,
        memory=adapter_calls.begin_turn(chat, TurnSettings(role_order=RoleOrder.ALTERNATING)),
        frame=Frame(system),
    )
    try:
        call.sent = build_request([], DICTS, request).pending
    except BudgetError as error:
        call.error = str(error)
        return
    turns = call.sent.prompt.turns
    shown = [item for turn in turns for item in turn.items if item.seq]
    call.cut = [item for item in shown if item.trim]
    call.cut += [turn.user for turn in turns if turn.user and not turn.user.trim and any(turn.edits.cuts)]
    call.left_out = sum(bool(item.seq) for item in call.whole) - len(shown)


def _trimmed(whole: list[CountedMessage], app: App) -> list[CountedMessage]:
    """What `trim_messages` leaves: the instructions, and the newest turns that fit. The last stays in any case."""
    excess, start = app.outside + total_tokens(whole) - app.budget.max_tokens, 0
    for index, item in enumerate(whole if excess > 0 else ()):
        if item.message.role == "user":
            start = index
            if excess <= 0:
                break
        excess -= item.tokens if item.seq else 0
    return [item for item in whole[:start] if not item.seq] + whole[start:]
