"""Converts LangChain messages to the core's and back, with nothing lost.

A core message is a dict of the fields that an OpenAI-style API knows. Every other field that is set on the LangChain
message is kept under the dict's `NATIVE` key, by its own name.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core import messages as lc
from langchain_core.messages import BaseMessage

from langchain_unlost.tool_calls import calls_from_core, calls_to_core
from unlost.api.adapters import ConversionCache, PendingRequest, TaggedDict
from unlost.errors import MessageError
from unlost.messages.content import REASONING_FIELDS
from unlost.messages.message import NATIVE, Message, copied

FRAMEWORK = "langchain"

# For each kind of message, its class and the class of its chunks.
_CLASSES: dict[str, tuple[type[BaseMessage], type[BaseMessage]]] = {
    "user": (lc.HumanMessage, lc.HumanMessageChunk),
    "assistant": (lc.AIMessage, lc.AIMessageChunk),
    "tool": (lc.ToolMessage, lc.ToolMessageChunk),
    "system": (lc.SystemMessage, lc.SystemMessageChunk),
    "function": (lc.FunctionMessage, lc.FunctionMessageChunk),
    "chat": (lc.ChatMessage, lc.ChatMessageChunk),
}
# The core's role for each role that a ChatMessage may have. Any other role counts as the assistant's.
_CHAT_ROLES = {
    "human": "user",
    "user": "user",
    "system": "system",
    "developer": "developer",
    "tool": "tool",
    "function": "function",
}
_OPENAI_ROLE = "__openai_role__"
_SUMMARY_OPENING = "Here is a summary of the conversation to date:\n\n"
_REPLY_FIELDS = (*REASONING_FIELDS, "refusal")
_CONVERTED_FIELDS = {"content", "type", "name", "tool_call_id", "tool_calls", "invalid_tool_calls"}
_DEFAULTS = {"status": "success", "example": False, "additional_kwargs": {}, "response_metadata": {}}
# From langchain-core 1.x on, a message that is given no id makes one up, and leaves it out of comparisons.
_MAKES_UP_IDS = bool(lc.HumanMessage("").id)
_MADE_UP_ID = re.compile(r"lc_[0-9a-f-]{36}")


def to_core(message: object) -> Message:
    """Converts a message, or anything that LangChain takes for one: a string, a (role, text) pair or a dict."""
    if not isinstance(message, BaseMessage):
        message = _as_message(message)
    kind = _kind(message)
    data: dict[str, Any] = {"role": kind, "content": copied(message.content)}
    native = _native_fields(message)
    if message.name is not None:
        data["name"] = message.name
    if isinstance(message, lc.BaseMessageChunk):
        native["chunk"] = True

    kwargs = native.get("additional_kwargs", {})
    if isinstance(message, lc.AIMessage):
        calls_to_core(message, data, native)
        _move_fields(kwargs, data, _REPLY_FIELDS)
        if "tool_calls" not in data:  # Otherwise `function_call` is only a provider's copy of a call.
            _move_fields(kwargs, data, ("function_call",))
    elif isinstance(message, lc.ToolMessage):
        data["tool_call_id"] = message.tool_call_id
    elif isinstance(message, lc.ChatMessage):
        # A speaker of unknown standing is not taken for the user.
        data["role"] = _CHAT_ROLES.get(message.role.lower(), "assistant")
        _move_fields(kwargs, data, (*_REPLY_FIELDS, "function_call", "tool_calls", "tool_call_id"))
    elif kind == "system" and kwargs.get(_OPENAI_ROLE) == "developer":
        data["role"] = kwargs.pop(_OPENAI_ROLE)
    if not kwargs:
        native.pop("additional_kwargs", None)
    if native:
        data[NATIVE] = {FRAMEWORK: native}
    return Message.parse(data)


def from_core(message: Message | Mapping[str, Any]) -> BaseMessage:
    """Builds a new LangChain message. Fields of the dict that LangChain has no place for go to `additional_kwargs`."""
    message = Message.parse(message)
    rest = message.to_dict()
    fields = copied(dict(message.native(FRAMEWORK)))
    kind = rest.pop("role")
    content = rest.pop("content", None) or ""
    name = rest.pop("name", None)
    if isinstance(message.data.get("content"), list | tuple):
        content = list(content)
    is_chunk = fields.pop("chunk", False)

    required: dict[str, Any] = {}
    if "role" in fields and _CHAT_ROLES.get(str(fields["role"]).lower(), "assistant") == kind:
        kind = "chat"
        required["role"] = fields.pop("role")
    elif kind == "assistant":
        rest.pop("tool_calls", None)
        content = calls_from_core(message, content, fields)
    elif kind == "tool":
        required["tool_call_id"] = str(rest.pop("tool_call_id", None) or "")
    elif kind == "function":
        name = name or ""
    elif kind == "developer":
        kind = "system"
        rest[_OPENAI_ROLE] = "developer"
    rest = {key: value for key, value in rest.items() if value is not None}
    if rest:
        fields["additional_kwargs"] = {**fields.get("additional_kwargs", {}), **rest}

    whole_class, chunk_class = _CLASSES[kind]
    message_class = chunk_class if is_chunk else whole_class
    built = message_class(content=content, name=None if name is None else str(name), **required)
    # The fields bypass the constructor, whose validators would derive the calls anew from a provider's copy of them.
    return built.model_copy(update=fields) if fields else built


def all_to_core(messages: Iterable[object]) -> list[Message]:
    return [to_core(message) for message in messages]


@dataclass(slots=True)
class _CachedMessage:
    """The LangChain message for a stored message. The same object goes in every prompt until an app changes it."""

    message: BaseMessage
    fields: dict[str, Any]
    """The message's fields when it was cached, to tell whether an app has changed it since."""


class _LangChainFormat:
    """The core's `Format` for LangChain."""

    def to_core(self, message: BaseMessage) -> Message:
        return _cached_to_core(message) if isinstance(message, BaseMessage) else to_core(message)

    def from_core(self, message: Message) -> BaseMessage:
        cached: _CachedMessage | None = message.derived.get(FRAMEWORK)
        if cached is None or cached.message.__dict__ != cached.fields:
            built = from_core(message)
            cached = message.derived[FRAMEWORK] = _CachedMessage(built, copied(vars(built)))
        return cached.message

    def is_unchanged(self, given: BaseMessage, made_from: Message) -> bool:
        cached: _CachedMessage | None = made_from.derived.get(FRAMEWORK)
        if cached and getattr(given, "__dict__", None) == cached.fields:
            return True
        return self.to_core(given).to_dict() == to_core(self.from_core(made_from)).to_dict()

    def fields(self, message: BaseMessage) -> object:
        return getattr(message, "additional_kwargs", None)

    def tagged(self, message: BaseMessage, tag: PendingRequest) -> BaseMessage:
        message = message if isinstance(message, BaseMessage) else _as_message(message)
        return message.model_copy(update={"additional_kwargs": TaggedDict(message.additional_kwargs, tag)})

    def is_summary(self, message: BaseMessage) -> bool:
        return is_summary(message)


MESSAGES = _LangChainFormat()
_cached_to_core: ConversionCache[BaseMessage] = ConversionCache(to_core, vars)


def is_summary(message: BaseMessage) -> bool:
    """Whether SummarizationMiddleware wrote it. That writes a user message, which langchain 1.0 does not mark."""
    if not isinstance(message, lc.HumanMessage):
        return False
    if message.additional_kwargs.get("lc_source") == "summarization":
        return True
    return isinstance(message.content, str) and message.content.startswith(_SUMMARY_OPENING)


def _as_message(message: Any) -> BaseMessage:
    try:
        return lc.convert_to_messages([message])[0]
    except (ValueError, KeyError, TypeError, NotImplementedError) as error:
        raise MessageError(
            f"LangChain cannot read this {type(message).__name__} as a message. Pass a message object, a string, or "
            "a dict with content and one of the roles system, developer, user, assistant, tool, function."
        ) from error


def _kind(message: BaseMessage) -> str:
    for kind, (whole, _) in _CLASSES.items():
        if isinstance(message, whole):
            return kind
    raise MessageError(
        f"A {type(message).__name__} has no role in a conversation. Use a HumanMessage, AIMessage, SystemMessage, "
        "ToolMessage, FunctionMessage or ChatMessage."
    )


def _native_fields(message: BaseMessage) -> dict[str, Any]:
    """Returns the fields that are set and have no place in the core's dict."""
    fields = {}
    for key, value in (*vars(message).items(), *(message.model_extra or {}).items()):
        if key in _CONVERTED_FIELDS or value is None or (key in _DEFAULTS and value == _DEFAULTS[key]):
            continue
        if key == "id" and _MAKES_UP_IDS and _MADE_UP_ID.fullmatch(str(value)):
            continue
        fields[key] = copied(value)
    return fields


def _move_fields(kwargs: dict[str, Any], data: dict[str, Any], keys: Iterable[str]) -> None:
    """Moves fields that are sent to the model into the dict, where they are counted."""
    for key in keys:
        if kwargs.get(key):
            data[key] = kwargs.pop(key)
