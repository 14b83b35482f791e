"""Tiered memory for classic chains and AgentExecutor."""

from typing import TYPE_CHECKING, Any

from langchain_core.messages import HumanMessage, get_buffer_string
from pydantic import ConfigDict, PrivateAttr

from langchain_unlost.chain_io import question_in, reply_in
from langchain_unlost.chat_history import TieredChatMessageHistory
from langchain_unlost.convert import to_core
from langchain_unlost.template_run import QUESTION_KEYS
from unlost import Conversation
from unlost.api.adapters import chats
from unlost.support.calls import offload, shielded
from unlost.support.settings import validating

if TYPE_CHECKING:
    from langchain_classic.base_memory import BaseMemory
else:
    try:
        from langchain_core.memory import BaseMemory  # Until langchain-core 1.0.
    except ImportError:
        from langchain_classic.base_memory import BaseMemory


class TieredMemory(BaseMemory):
    """The `memory=` of a classic chain. The settings are those of ConversationBufferMemory.

    Args:
        chat: the conversation.
        memory_key: the prompt's variable for the history.
        input_key: the question's key. By default the only input, or a usual one such as "input" or "question".
        output_key: the reply's key. By default the only output, or a usual one such as "answer" or "output".
        return_messages: give messages, for a MessagesPlaceholder, rather than one string.
    """

    model_config = ConfigDict(extra="forbid")

    chat: Conversation
    memory_key: str = "history"
    input_key: str | None = None
    output_key: str | None = None
    return_messages: bool = False
    _history: TieredChatMessageHistory | None = PrivateAttr(default=None)

    def __init__(self, chat: Conversation, **settings: Any) -> None:
        chat = chats.checked_chat(chat, "TieredMemory")
        with validating("TieredMemory"):
            super().__init__(**{"chat": chat, **settings})

    @property
    def chat_memory(self) -> TieredChatMessageHistory:
        if self._history is None or self._history.chat.id != self.chat.id:
            self._history = TieredChatMessageHistory(self.chat)
        return self._history

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        messages = self.chat_memory._before(to_core(self._question(inputs)).text if inputs else None)
        return {self.memory_key: messages if self.return_messages else get_buffer_string(messages)}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self.chat_memory.add_messages([self._question(inputs), *reply_in(outputs, self.output_key, {})])

    def clear(self) -> None:
        """Start afresh. Nothing is deleted."""
        self.chat.reset()

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return await offload(self.load_memory_variables, inputs)

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        await shielded(self.save_context, inputs, outputs)

    def _question(self, inputs: dict[str, Any]) -> Any:
        names = [name for name in inputs if name not in (self.memory_key, "stop")]
        usual = names if len(names) == 1 else [name for name in QUESTION_KEYS if name in names]
        question = question_in(inputs, self.input_key or next(iter(usual), "input"))
        return HumanMessage(question) if isinstance(question, list) else question
