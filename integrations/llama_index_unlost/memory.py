"""A conversation as a LlamaIndex memory."""

from collections.abc import Callable, Sequence
from typing import Any

from llama_index.core.bridge.pydantic import PrivateAttr, model_serializer
from llama_index.core.llms import ChatMessage
from llama_index.core.memory.types import BaseMemory
from llama_index.core.tools import BaseTool, FunctionTool

from llama_index_unlost.convert import all_to_core, from_core, to_core
from llama_index_unlost.memory_session import Session
from llama_index_unlost.message_format import MESSAGES
from llama_index_unlost.tools import schema_of
from unlost import ConfigurationError, Conversation
from unlost.api.adapters import chats, written_history
from unlost.support.calls import offload


class TieredMemory(BaseMemory):
    """Pass it as `memory=` to any chat engine or agent. It is light: make one for each request if you like.

    Args:
        chat: the conversation, from `unlost.Memory.conversation`. Open it for its user, if it has one.
        tools: the agent's tools, so that they are counted, and so that the model gets a guide and warnings if the
            memory tools are among them. A function-calling agent whose LLM is wrapped by `with_callbacks` needs none.
        whole_history: a `chat_history` that a call passes is all of the conversation, so stored messages that it
            lacks leave the history. By default it may be only the last few, and older ones stay.
    """

    _saved: dict[str, Any] = PrivateAttr(default_factory=dict)
    """What a serialized workflow context holds of the conversation. Workflows serialize theirs between runs."""
    _session: Session | None = PrivateAttr(default=None)

    def __init__(
        self, chat: Conversation, *, tools: Sequence[BaseTool | Callable[..., Any]] = (), whole_history: bool = False
    ) -> None:
        chat = chats.checked_chat(chat, "TieredMemory")
        if not isinstance(tools, list | tuple) or not all(isinstance(t, BaseTool) or callable(t) for t in tools):
            raise ConfigurationError(
                f"TieredMemory: tools is {tools!r:.40}. Pass the agent's list of tools, such as memory_tools(chat)."
            )
        schemas = [schema_of(t if isinstance(t, BaseTool) else FunctionTool.from_defaults(t)) for t in tools]
        super().__init__()
        self._saved = {"reference": chats.reference(chat), "schemas": schemas, "whole_history": whole_history}
        self._session = Session(chat, schemas, whole_history)

    @classmethod
    def class_name(cls) -> str:
        return "TieredMemory"

    @classmethod
    def from_defaults(cls, **kwargs: Any) -> "TieredMemory":
        if "chat" not in kwargs or not set(kwargs) <= {"chat", "tools", "whole_history"}:
            raise ConfigurationError(
                "TieredMemory takes its settings from unlost.Memory. Pass memory=TieredMemory(chat), not memory_cls=."
            )
        return cls(**kwargs)

    @classmethod
    def from_dict(cls, data: dict[str, Any], **kwargs: Any) -> "TieredMemory":
        """The same conversation, which is looked up when it is first used."""
        memory = cls.model_construct()
        memory._saved = {name: data[name] for name in ("reference", "schemas")}
        memory._saved["whole_history"] = data.get("whole_history", False)
        return memory

    @model_serializer(mode="wrap")
    def custom_model_dump(self, handler: Any, info: Any) -> dict[str, Any]:
        return {**handler(self), **self._saved, "class_name": self.class_name()}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def __deepcopy__(self, memo: object = None) -> "TieredMemory":
        return self  # Workflows copy their state, and a copy is the same conversation.

    @property
    def chat(self) -> Conversation:
        """The conversation that this memory reads and writes."""
        return self._live.chat

    def tokenizer_fn(self, text: str) -> Sequence[int]:
        """SimpleChatEngine measures its system prompt with this, and passes the length to `get`."""
        counter = chats.options_of(self._live.chat).counter
        return range(counter.message({"role": "system", "content": text}) if text else 0)

    def get(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        """The prompt. It holds no system message, since engines and agents add their own.

        A literal `{context_str}` in it stays as it was written.
        """
        return self._live.get(None if input is None else str(input), initial_token_count)

    def get_all(self) -> list[ChatMessage]:
        """Every message since the last reset, as it was stored."""
        return [from_core(message) for message in chats.since_reset(self._live.chat)]

    def put(self, message: ChatMessage) -> None:
        self._live.put([to_core(message)])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Store all of the messages or none."""
        self._live.put(all_to_core(messages))

    def set(self, messages: list[ChatMessage]) -> None:
        """Make these the history. What is new is added, and an edit starts a branch. See `whole_history`."""
        all_to_core(messages)  # Refuses what is not a list of messages.
        self._live.set(written_history(list(messages), MESSAGES))

    def reset(self) -> None:
        """Start the prompt afresh. Nothing is deleted."""
        self._live.reset()

    async def aget(self, input: str | None = None, **kwargs: Any) -> list[ChatMessage]:
        return await offload(self.get, input, **kwargs)

    async def aget_all(self) -> list[ChatMessage]:
        return await offload(self.get_all)

    async def aput(self, message: ChatMessage) -> None:
        await offload(self.put, message)

    async def aput_messages(self, messages: list[ChatMessage]) -> None:
        await offload(self.put_messages, messages)

    async def aset(self, messages: list[ChatMessage]) -> None:
        if not _is_agents_system_prompt(messages):
            await offload(self.set, messages)

    async def areset(self) -> None:
        await offload(self.reset)

    @property
    def _live(self) -> Session:
        if session := self._session:
            return session
        # An agent keeps the memory of a restored context and ignores `memory=`, but that has opened the database here.
        reference = self._saved["reference"]
        if (chat := chats.resolve(reference)) is None:
            user = f", user={reference['user']!r}" if reference["user"] else ""
            raise ConfigurationError(
                "This TieredMemory was restored from a serialized context, and its database is not open in this "
                f"process. Open it, and pass memory=TieredMemory(memory.conversation({reference['id']!r}{user}))."
            )
        self._session = Session(chat, self._saved["schemas"], self._saved["whole_history"])
        return self._session


def question_in_hand(memory: TieredMemory) -> str | None:
    """The user's message that an engine has fetched the history for, and has not stored yet."""
    return memory._session.incoming if memory._session else None


def _is_agents_system_prompt(messages: object) -> bool:
    """Late releases of 0.12 start each run by setting the history to the system prompt alone, which would empty it."""
    if not (isinstance(messages, list) and len(messages) == 1 and getattr(messages[0], "role", None) == "system"):
        return False
    # Slow to import, and loaded already if an agent is calling.
    from llama_index.core.agent.workflow import workflow_events

    start = getattr(workflow_events, "AgentWorkflowStartEvent", None)
    return bool(start and start(system_prompt="probe", chat_history=None).get("chat_history"))
