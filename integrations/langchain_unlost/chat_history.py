"""Tiered memory for apps on RunnableWithMessageHistory."""

from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES, all_to_core
from langchain_unlost.tracing import report_context
from unlost import Conversation
from unlost.api.adapters import QUESTION_SHARE, MemoryTurn, TurnSettings, chats
from unlost.support.calls import offload, shielded


class TieredChatMessageHistory(BaseChatMessageHistory):
    """A chat history whose `messages` are a prompt that fits. `chat.history()` has every message.

    It is not told the incoming question, so it keeps a tenth of the budget free for one and recalls nothing for it.
    `with_memory` does better on both.
    """

    def __init__(self, chat: Conversation) -> None:
        self.chat = chats.checked_chat(chat, "TieredChatMessageHistory")
        self._turn: MemoryTurn | None = None

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return self._before(None)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        if self._turn:
            self._turn.settle()
        chats.add(self.chat, all_to_core(messages))

    def clear(self) -> None:
        """Start afresh. Nothing is deleted."""
        self.chat.reset()

    async def aget_messages(self) -> list[BaseMessage]:
        return await offload(self._before, None)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await shielded(self.add_messages, messages)

    def _before(self, question: str | None) -> list[BaseMessage]:
        """The history for a template that adds its own system message and the question, if that is not stored yet."""
        reserve = 0
        if question is None and chats.unanswered(self.chat) is None:
            question, reserve = "", int(chats.options_of(self.chat).max_tokens * QUESTION_SHARE)
        self._turn = turn = chats.begin_turn(self.chat, TurnSettings(question, has_own_system=True, reserve=reserve))
        built = turn.hand_out(MESSAGES)
        report_context(turn.context(built.pending.prompt), ensure_config())
        return built.messages
