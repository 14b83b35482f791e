"""Finds the conversation of a run. It comes from the run's config alone, never from its messages or a model."""

from typing import Any
from uuid import UUID

from langchain_core.runnables import RunnableConfig

from unlost import ConfigurationError, Conversation, Memory


def checked(memory: object, taker: str) -> Memory:
    if not isinstance(memory, Memory):
        raise ConfigurationError(
            f"{taker} takes an unlost.Memory, not a {type(memory).__name__}. Pass the Memory itself, and name the "
            "conversation in each call's config: {'configurable': {'thread_id': ...}}."
        )
    return memory


def checked_chat(chat: object, taker: str) -> Conversation:
    if not isinstance(chat, Conversation):
        raise ConfigurationError(
            f"{taker} takes a conversation, not a {type(chat).__name__}. Get one with memory.conversation(session_id)."
        )
    return chat


def conversation_of(memory: Memory, config: RunnableConfig) -> Conversation:
    """It may block."""
    configurable = config.get("configurable") or {}
    thread, user = (_name(configurable.get(key)) for key in ("thread_id", "user_id"))
    if thread is None:
        raise ConfigurationError(
            "Memory needs to know the conversation, and the config has no thread_id. Pass "
            "{'configurable': {'thread_id': '...'}} as the call's config."
        )
    return memory.conversation(thread, user)


def _name(value: Any) -> Any:
    return str(value) if isinstance(value, UUID) or type(value) is int else value
