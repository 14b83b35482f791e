"""Tiered memory for apps on RunnableWithMessageHistory."""

from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import all_from_core, all_to_core
from langchain_unlost.retrying import shielded
from langchain_unlost.threads import checked_chat
from langchain_unlost.tracing import report_context
from unlost import Conversation
from unlost.budget.shares import QUESTION_SHARE
from unlost.calls import offload
from unlost.memory import hosting


class TieredChatMessageHistory(BaseChatMessageHistory):
    """A chat history whose `messages` are a prompt that fits. `chat.history()` has every message.

    It is not told the incoming question, so it keeps a tenth of the budget free for one and recalls nothing for it.
    `with_memory` does better on both.
    """

    def __init__(self, chat: Conversation) -> None:
        self.chat = checked_chat(chat, "TieredChatMessageHistory")

    @property
    def messages(self) -> list[BaseMessage]:  # type: ignore[override]
        return prompt_before(self.chat, None)

    def add_messages(self, messages: Sequence[BaseMessage]) -> None:
        hosting.add(self.chat, all_to_core(messages))

    def clear(self) -> None:
        """Start afresh. Nothing is deleted."""
        self.chat.reset()

    async def aget_messages(self) -> list[BaseMessage]:
        return await offload(prompt_before, self.chat, None)

    async def aadd_messages(self, messages: Sequence[BaseMessage]) -> None:
        await shielded(self.add_messages, messages)


def prompt_before(chat: Conversation, question: str | None) -> list[BaseMessage]:
    """The history for a template that adds its own system message and the question, if that is not stored yet."""
    reserve = 0
    if question is None and hosting.unanswered(chat) is None:
        question, reserve = "", int(hosting.options_of(chat).max_tokens * QUESTION_SHARE)
    context = hosting.assemble(chat, hosting.Request(query=question, reserve=reserve, inline_system=True))
    report_context(context, ensure_config())
    return all_from_core(hosting.typed_messages(context))
