"""Tiered memory for apps on RunnableWithMessageHistory."""

from collections.abc import Sequence

from langchain_core.chat_history import BaseChatMessageHistory
from langchain_core.messages import BaseMessage
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES, all_to_core
from langchain_unlost.tracing import report_context
from unlost import Conversation
from unlost.calls import offload, shielded
from unlost.memory import hosting
from unlost.memory.hosting import checked_chat
from unlost.memory.window.assembly import Inputs
from unlost.memory.window.context import prompt_of
from unlost.prompt.transit import hand_over
from unlost.providers.rules import for_any_model
from unlost.tokens.budget import QUESTION_SHARE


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
    context = hosting.assemble(chat, Inputs(query=question, reserve=reserve, inline_system=True))
    report_context(context, ensure_config())
    return hand_over(prompt := prompt_of(context), MESSAGES, for_any_model(prompt))
