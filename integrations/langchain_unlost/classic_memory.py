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
    """The `memory=` of a classic chain or an `AgentExecutor`. It replaces `ConversationBufferMemory` and its relatives.

    On LangChain 1.x it needs the `langchain-classic` package. It fits the history and the question to the budget, but
    does not see the rest of the prompt. To fit that too, give the chain `with_callbacks(model, budget=budget)`.

    Args:
        chat: The conversation, from `unlost.Memory.conversation`.
        settings: Any of the other attributes below, as keyword arguments.

    Attributes:
        chat: The conversation that this memory reads and writes.
        memory_key: The name of the prompt's variable for the history. The default is `"history"`.
        input_key: The question's key. By default it is the only input, or a usual one such as `"input"`.
        output_key: The reply's key. By default it is the only output, or a usual one such as `"answer"`.
        return_messages: Whether the history is a list of messages, for a `MessagesPlaceholder`. By default it is one
            string.

    ```python
    import unlost
    from langchain_unlost import TieredMemory

    memory = TieredMemory(unlost.Memory("chat.db", max_tokens=8000).conversation("c1"))
    memory.save_context({"input": "I am Ada."}, {"output": "Hello, Ada."})
    print(memory.load_memory_variables({"input": "Who am I?"})["history"])
    ```

    ```output
    Human: I am Ada.
    AI: Hello, Ada.
    ```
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
        """The same conversation as a `TieredChatMessageHistory`, for code that adds or reads messages itself."""
        if self._history is None or self._history.chat.id != self.chat.id:
            self._history = TieredChatMessageHistory(self.chat)
        return self._history

    @property
    def memory_variables(self) -> list[str]:
        return [self.memory_key]

    def load_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        question = to_core(self._question(inputs)).text if inputs else None
        messages = self.chat_memory._history_for(question)
        return {self.memory_key: messages if self.return_messages else get_buffer_string(messages)}

    def save_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        self.chat_memory.add_messages([self._question(inputs), *reply_in(outputs, self.output_key)])

    def clear(self) -> None:
        """Starts the prompt afresh. Nothing is deleted."""
        self.chat.reset()

    async def aload_memory_variables(self, inputs: dict[str, Any]) -> dict[str, Any]:
        return await offload(self.load_memory_variables, inputs)

    async def asave_context(self, inputs: dict[str, Any], outputs: dict[str, Any]) -> None:
        await shielded(self.save_context, inputs, outputs)

    def _question(self, inputs: dict[str, Any]) -> Any:
        question = question_in(inputs, self.input_key or self._guess_input_key(inputs))
        return HumanMessage(question) if isinstance(question, list) else question  # A list holds content blocks.

    def _guess_input_key(self, inputs: dict[str, Any]) -> str:
        names = [name for name in inputs if name not in (self.memory_key, "stop")]
        if len(names) == 1:
            return names[0]
        return next((name for name in QUESTION_KEYS if name in names), "input")
