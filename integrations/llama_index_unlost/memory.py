"""A conversation as a LlamaIndex memory."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from llama_index.core.bridge.pydantic import PrivateAttr, model_serializer
from llama_index.core.llms import ChatMessage
from llama_index.core.memory.types import BaseMemory
from llama_index.core.tools import BaseTool, FunctionTool

from llama_index_unlost.convert import all_to_core, from_core, to_core
from llama_index_unlost.memory_session import MemorySession
from llama_index_unlost.message_format import MESSAGES
from llama_index_unlost.tools import schema_of
from unlost import ConfigurationError, Conversation
from unlost.api.adapters import chats, written_history
from unlost.support.calls import offload


class TieredMemory(BaseMemory):
    """A conversation as a LlamaIndex memory. Pass it as `memory=` to any chat engine or agent.

    It stores every message, and hands out a history that fits the budget. It is cheap to make, so you may make one for
    each request. Runs that overlap must each have their own.

    It sees only the history. To keep the whole request within the budget, wrap the LLM with `with_callbacks`, or use
    `as_chat_engine`.

    Args:
        chat: The conversation, from `unlost.Memory.conversation`. If it has an owner, open it with that `user=`.
        tools: The agent's tools. Their schemas are counted toward the budget. If the memory tools are among them, the
            model also gets a guide to those, and a warning before old messages leave the prompt. A function-calling
            agent whose LLM is wrapped by `with_callbacks` does not need this argument.
        whole_history: Whether a `chat_history` that you pass is always the whole conversation. If so, stored messages
            that are missing from it leave the history. By default memory assumes that the list may hold only the latest
            messages, and keeps the older ones.

    ```python
    from llama_index.core.chat_engine import SimpleChatEngine

    import unlost
    from llama_index_unlost import TieredMemory

    chat = unlost.Memory("chat.db", max_tokens=8000).conversation("c1")
    engine = SimpleChatEngine.from_defaults(llm=llm, memory=TieredMemory(chat))
    engine.chat("I am Ada.")
    engine.chat("Who am I?")
    print([message["role"] for message in chat.history()])
    ```

    ```output
    ['user', 'assistant', 'user', 'assistant']
    ```
    """

    _saved: dict[str, Any] = PrivateAttr(default_factory=dict)
    """What a serialized workflow context holds of the conversation. Workflows serialize theirs between runs."""

    def __init__(
        self, chat: Conversation, *, tools: Sequence[BaseTool | Callable[..., Any]] = (), whole_history: bool = False
    ) -> None:
        chat = chats.checked_chat(chat, "TieredMemory")
        schemas = [schema_of(tool) for tool in _checked_tools(tools)]
        super().__init__()
        self._saved = {"reference": chats.reference(chat), "schemas": schemas, "whole_history": whole_history}
        # This fills the cached property, which is much quicker to read than one of pydantic's private attributes.
        vars(self)["_session"] = MemorySession(chat, schemas, whole_history)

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
        """Restores a serialized memory. Its conversation is looked up when it is first used."""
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
        return self._session.chat

    def tokenizer_fn(self, text: str) -> Sequence[int]:
        """Returns a sequence whose length is the number of tokens that a system message with this text takes.

        `SimpleChatEngine` measures its system prompt with this method, so that `get` can leave room for it. The items
        of the sequence are not token ids.

        Args:
            text: The system prompt.

        ```python
        import unlost
        from llama_index_unlost import TieredMemory

        memory = TieredMemory(unlost.Memory().conversation("c1"))
        print(len(memory.tokenizer_fn("Be brief.")))
        ```

        ```output
        7
        ```
        """
        counter = chats.options_of(self._session.chat).counter
        return range(counter.message({"role": "system", "content": text}) if text else 0)

    def get(self, input: str | None = None, initial_token_count: int = 0, **kwargs: Any) -> list[ChatMessage]:
        """Returns the history for the next prompt. It holds no system message, since engines and agents add their own.

        If a message contains text such as `{context_str}`, an engine's template leaves that text as it was written.
        """
        return self._session.get(None if input is None else str(input), initial_token_count)

    def get_all(self) -> list[ChatMessage]:
        """Returns every message since the last reset, as it was stored."""
        return [from_core(message) for message in chats.since_reset(self._session.chat)]

    def put(self, message: ChatMessage) -> None:
        self._session.put([to_core(message)])

    def put_messages(self, messages: list[ChatMessage]) -> None:
        """Stores all of the messages or none."""
        self._session.put(all_to_core(messages))

    def set(self, messages: list[ChatMessage]) -> None:
        """Makes these messages the history. What is new is added, and an edit starts a branch. See `whole_history`."""
        all_to_core(messages)  # Refuses what is not a list of messages.
        self._session.set(written_history(list(messages), MESSAGES))

    def reset(self) -> None:
        """Starts the prompt afresh. Nothing is deleted."""
        self._session.reset()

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

    @cached_property
    def _session(self) -> MemorySession:
        """Opens the conversation of a restored memory. Any other memory has had its session from the start."""
        # An agent keeps the memory of a restored context and ignores `memory=`. But making that argument has opened
        # the database in this process, so the conversation can be found.
        reference = self._saved["reference"]
        chat = chats.resolve(reference)
        if chat is None:
            user = f", user={reference['user']!r}" if reference["user"] else ""
            raise ConfigurationError(
                "This TieredMemory was restored from a serialized context, and its database is not open in this "
                f"process. Open it, and pass memory=TieredMemory(memory.conversation({reference['id']!r}{user}))."
            )
        return MemorySession(chat, self._saved["schemas"], self._saved["whole_history"])


def unstored_question(memory: TieredMemory) -> str | None:
    """Returns the question that an engine has fetched the history for, and has not stored yet."""
    is_open = "_session" in vars(memory)
    return memory._session.unstored_question if is_open else None


def _checked_tools(tools: Sequence[BaseTool | Callable[..., Any]]) -> list[BaseTool]:
    if not isinstance(tools, list | tuple) or not all(isinstance(tool, BaseTool) or callable(tool) for tool in tools):
        raise ConfigurationError(
            f"TieredMemory: tools is {tools!r:.40}. Pass the agent's list of tools, such as memory_tools(chat)."
        )
    return [tool if isinstance(tool, BaseTool) else FunctionTool.from_defaults(tool) for tool in tools]


def _is_agents_system_prompt(messages: object) -> bool:
    """Late releases of 0.12 start each run by setting the history to the system prompt alone, which would empty it."""
    if not (isinstance(messages, list) and len(messages) == 1 and getattr(messages[0], "role", None) == "system"):
        return False
    # This module is slow to import, but is loaded already if an agent is calling.
    from llama_index.core.agent.workflow import workflow_events

    # The releases that do so are those whose start event turns a system prompt into a history.
    start_event = getattr(workflow_events, "AgentWorkflowStartEvent", None)
    return bool(start_event and start_event(system_prompt="probe", chat_history=None).get("chat_history"))
