"""Plays one conversation, and builds each of its requests with trimming and with a real Memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone

from unlost.api.memory import Memory
from unlost.data.sources.history import Row
from unlost.errors import BudgetError
from unlost.memory import adapter_calls
from unlost.memory.conversation import Conversation
from unlost.memory.turn.settings import TurnSettings
from unlost.messages.message import Message
from unlost.prompt.framing import Frame
from unlost.prompt.parts import CountedMessage
from unlost.prompt.prompt import RoleOrder
from unlost.reports.replay.app import App
from unlost.reports.replay.app_text import AppText
from unlost.reports.replay.sources import Recording
from unlost.reports.replay.trimming import Trimmer
from unlost.request.building import build_request
from unlost.request.formats import DICTS
from unlost.request.pending import AppRequest, PendingRequest
from unlost.storage import entries

WAYS = ("whole", "trimmed", "batched", "unlost")
"""The ways in which a history is sent: all of it, trimmed in each turn, trimmed in batches, and through unlost."""

_BATCH_REFILL = 0.5


@dataclass(frozen=True)
class PlayedTurn:
    """One call of the model."""

    number: int
    at: int | None
    """When the call was made, in microseconds, if the history has times."""
    app_text: AppText
    question: Message
    """The user's newest message, without the app's text."""
    whole: list[CountedMessage]
    """The request with nothing dropped. Its system messages have no seq."""
    requests: dict[str, list[CountedMessage]]
    """The messages that each of the WAYS sends. A way that cannot make the turn fit is missing."""
    built: PendingRequest | None
    """unlost's request, with the record of what went into it."""
    error: str | None
    """Why unlost could not build one."""
    reply: Message | None
    """The recorded reply. A history's last question has none."""

    @property
    def is_comparable(self) -> bool:
        """Whether both trimming and unlost can send the turn."""
        return "trimmed" in self.requests and "unlost" in self.requests


def play(recording: Recording, app: App) -> Iterator[PlayedTurn]:
    """Yields each call of the model. The conversation always goes on with the recorded reply."""
    history = recording.history
    messages = [row.message for row in history.rows]
    with Memory(budget=app.budget, **app.memory_settings) as memory:
        player = _Player(memory.conversation(history.name, history.user), app)
        for position, row in enumerate(history.rows, 1):
            player.add(row)
            following = messages[position] if position < len(messages) else None
            if player.has_question and _calls_model(row.message, following):
                yield player.call_model(row.at, recording.app_texts.get(position, AppText()), following)


def _calls_model(message: Message, following: Message | None) -> bool:
    """The model is called before each reply, and after a last question or tool result."""
    if following is None:
        return message.role in ("user", "tool")
    return message.role != "assistant" and following.role == "assistant"


class _Player:
    """Keeps a conversation both as a plain list, as an app without unlost does, and in memory."""

    def __init__(self, chat: Conversation, app: App) -> None:
        self._chat = chat
        self._app = app
        self._history: list[CountedMessage] = []
        self._question: CountedMessage | None = None
        self._turns = 0

        room = app.budget.max_tokens - app.tokens_outside_messages
        self._trimmers = {"trimmed": Trimmer(room), "batched": Trimmer(room, _BATCH_REFILL)}
        self._given_system = Message.of("system", app.system) if app.system else None

    @property
    def has_question(self) -> bool:
        return self._question is not None

    def add(self, row: Row) -> None:
        self._chat.add(row.message.data, at=_local_time(row))
        item = self._counted(row.message)
        if row.message.role != "system":
            item = item._replace(seq=adapter_calls.state_of(self._chat).queue[-1].seq)
        if row.message.role == "user":
            self._question = item
        self._history.append(item)

    def call_model(self, at: int | None, app_text: AppText, reply: Message | None) -> PlayedTurn:
        assert self._question is not None
        self._turns += 1
        if self._given_system:
            app_text = app_text._replace(system=self._given_system, has_passages_in_system=False)
        if not app_text.may_hold_passages:
            app_text = app_text._replace(before_question=self._app.placeholder_passages)

        whole = self._whole_request(app_text)
        requests = {"whole": whole}
        for way, trimmer in self._trimmers.items():
            trimmed = trimmer.trim(whole)
            if trimmed is not None:
                requests[way] = trimmed

        built = error = None
        try:
            built = self._build_with_unlost(app_text)
            requests["unlost"] = [self._counted(message) for message in built.messages]
        except BudgetError as no_room:
            error = str(no_room)
        return PlayedTurn(self._turns, at, app_text, self._question.message, whole, requests, built, error, reply)

    def _whole_request(self, app_text: AppText) -> list[CountedMessage]:
        request = self._history
        if app_text.surrounds_question:
            request = [self._with_app_text(item, app_text) if item is self._question else item for item in request]
        if app_text.system is None:
            return list(request)
        return [self._counted(app_text.system), *_without_repeats(request, app_text.system)]

    def _with_app_text(self, question: CountedMessage, app_text: AppText) -> CountedMessage:
        passages = "".join(f"{passage}\n\n" for passage in app_text.passages)
        end = len(question.message.text)
        message = question.message.spliced(end, end, app_text.after_question)
        message = message.spliced(0, 0, passages + app_text.before_question)
        return self._counted(message)._replace(seq=question.seq)

    def _build_with_unlost(self, app_text: AppText) -> PendingRequest:
        turn = adapter_calls.begin_turn(self._chat, TurnSettings(role_order=RoleOrder.AS_GIVEN))
        turn.use_passages(app_text.passages)
        request = AppRequest(
            self._app.consolidators,
            tools=self._app.tools,
            passages_in_system=app_text.has_passages_in_system,
            memory=turn,
            frame=Frame(app_text.system, around=(app_text.before_question, app_text.after_question)),
        )
        return build_request([], DICTS, request).pending

    def _counted(self, message: Message) -> CountedMessage:
        return CountedMessage.of(message, self._app.budget.counter)


def _without_repeats(history: Sequence[CountedMessage], system: Message) -> list[CountedMessage]:
    """The history without those of its system messages that `system` already holds."""
    return [item for item in history if item.message.role != "system" or item.message.text not in system.text]


def _local_time(row: Row) -> datetime | None:
    if row.at is None:
        return None
    zone = timezone(timedelta(seconds=row.offset or 0))
    return entries.from_stamp(row.at).astimezone(zone)
