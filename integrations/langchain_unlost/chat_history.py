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
    """A chat history for `RunnableWithMessageHistory`, whose `messages` always fit the memory's budget.

    The history is read before the new question is known. So it keeps a tenth of the budget free for the question, and
    cannot recall old messages that bear on it. `with_memory` has neither limit.

    `clear()` starts the prompt afresh, but deletes nothing. `chat.history()` has every message.

    Args:
        chat: The conversation, from `unlost.Memory.conversation`.

    ```python
    import unlost
    from langchain_unlost import TieredChatMessageHistory

    memory = unlost.Memory("chat.db", max_tokens=8000)
    history = TieredChatMessageHistory(memory.conversation("c1"))
    history.add_user_message("I am Ada.")
    history.add_ai_message("Hello, Ada.")
    print([message.content for message in history.messages])
    ```

    ```output
    ['I am Ada.', 'Hello, Ada.']
    ```
    """

    def __init__(self, chat: Conversation) -> None:
        self.chat = chats.checked_chat(chat, "TieredChatMessageHistory")
        self._turn: MemoryTurn | None = None

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        """The history to put in the next prompt. Once the budget is full, the oldest turns are left out or quoted."""
        return self._history_for(None)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        if self._turn:
            self._turn.settle()
        chats.add(self.chat, all_to_core(messages))

    def clear(self) -> None:
        """Starts the prompt afresh. Nothing is deleted."""
        self.chat.reset()

    async def aget_messages(self) -> list[BaseMessage]:
        return await offload(self._history_for, None)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await shielded(self.add_messages, messages)

    def _history_for(self, question: str | None) -> list[BaseMessage]:
        """Returns the history for a template that adds its own system message and the question.

        `question` is None if the caller does not know it.
        """
        reserve = 0
        if question is None and chats.unanswered(self.chat) is None:  # The question is not stored either.
            question = ""
            reserve = int(chats.options_of(self.chat).max_tokens * QUESTION_SHARE)
        self._turn = turn = chats.begin_turn(self.chat, TurnSettings(question, has_own_system=True, reserve=reserve))
        built = turn.hand_out(MESSAGES)
        report_context(turn.context(built.pending.prompt), ensure_config())
        return built.messages
