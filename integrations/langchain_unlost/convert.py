"""LangChain messages to the core's and back, with nothing lost.

The dict holds what an OpenAI-style API knows. Every other field that is set goes under `NATIVE`, by its own name.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from langchain_core import messages as lc
from langchain_core.messages import BaseMessage

from langchain_unlost.tool_calls import calls_from_core, calls_to_core
from unlost.api.adapters import ConversionCache, PendingRequest, TaggedDict
from unlost.errors import MessageError
from unlost.messages.content import REASONING_FIELDS
from unlost.messages.message import NATIVE, Message, copied

FRAMEWORK = "langchain"

_CLASSES: dict[str, tuple[type[BaseMessage], type[BaseMessage]]] = {
    "user": (lc.HumanMessage, lc.HumanMessageChunk),
    "assistant": (lc.AIMessage, lc.AIMessageChunk),
    "tool": (lc.ToolMessage, lc.ToolMessageChunk),
    "system": (lc.SystemMessage, lc.SystemMessageChunk),
    "function": (lc.FunctionMessage, lc.FunctionMessageChunk),
    "chat": (lc.ChatMessage, lc.ChatMessageChunk),
}
_CHAT_ROLES = {"human": "user", **{role: role for role in ("user", "system", "developer", "tool", "function")}}
_OPENAI_ROLE = "__openai_role__"
_SUMMARY_OPENING = "Here is a summary of the conversation to date:\n\n"
_REPLY_FIELDS = (*REASONING_FIELDS, "refusal", "function_call")
_CARRIED = {"content", "type", "name", "tool_call_id", "tool_calls", "invalid_tool_calls"}
_DEFAULTS = {"status": "success", "example": False, "additional_kwargs": {}, "response_metadata": {}}
# From langchain-core 1.x on, a message that is given no id makes one up, and leaves it out of comparisons.
_MADE_UP_ID = re.compile(r"lc_[0-9a-f-]{36}" if lc.HumanMessage("").id else r"(?!)")


def to_core(message: object) -> Message:
    """Convert a message, or anything that LangChain takes for one: a string, a (role, text) pair or a dict."""
    if not isinstance(message, BaseMessage):
        message = _coerced(message)
    kind = _kind(message)
    data: dict[str, Any] = {"role": kind, "content": copied(message.content)}
    native = _set_fields(message)
    if message.name is not None:
        data["name"] = message.name
    if isinstance(message, lc.BaseMessageChunk):
        native["chunk"] = True

    kwargs = native.get("additional_kwargs", {})
    if isinstance(message, lc.AIMessage):
        calls_to_core(message, data, native)
        _lift(kwargs, data, _REPLY_FIELDS[:-1] if "tool_calls" in data else _REPLY_FIELDS)
    elif isinstance(message, lc.ToolMessage):
        data["tool_call_id"] = message.tool_call_id
    elif isinstance(message, lc.ChatMessage):
        # A speaker of unknown standing is not taken for the user.
        data["role"] = _CHAT_ROLES.get(message.role.lower(), "assistant")
        _lift(kwargs, data, (*_REPLY_FIELDS, "tool_calls", "tool_call_id"))
    elif kind == "system" and kwargs.get(_OPENAI_ROLE) == "developer":
        data["role"] = kwargs.pop(_OPENAI_ROLE)
    if not kwargs:
        native.pop("additional_kwargs", None)
    if native:
        data[NATIVE] = {FRAMEWORK: native}
    return Message.parse(data)


def from_core(message: Message | Mapping[str, Any]) -> BaseMessage:
    """Build a new LangChain message. Fields of the dict that LangChain has no place for go to `additional_kwargs`."""
    message = Message.parse(message)
    rest = message.to_dict()
    fields = copied(dict(message.native(FRAMEWORK)))
    kind, content, name = rest.pop("role"), rest.pop("content", None) or "", rest.pop("name", None)
    if isinstance(message.data.get("content"), list | tuple):
        content = list(content)
    chunk = fields.pop("chunk", False)

    required: dict[str, Any] = {}
    if "role" in fields and _CHAT_ROLES.get(str(fields["role"]).lower(), "assistant") == kind:
        kind, required["role"] = "chat", fields.pop("role")
    elif kind == "assistant":
        rest.pop("tool_calls", None)
        content = calls_from_core(message, content, fields)
    elif kind == "tool":
        required["tool_call_id"] = str(rest.pop("tool_call_id", None) or "")
    elif kind == "function":
        name = name or ""
    elif kind == "developer":
        kind, rest[_OPENAI_ROLE] = "system", "developer"
    if rest := {key: value for key, value in rest.items() if value is not None}:
        fields["additional_kwargs"] = {**fields.get("additional_kwargs", {}), **rest}

    built = _CLASSES[kind][chunk](content=content, name=None if name is None else str(name), **required)
    # Not through the constructor, whose validators would derive the calls anew from a provider's copy of them.
    return built.model_copy(update=fields) if fields else built


def all_to_core(messages: Iterable[object]) -> list[Message]:
    return [to_core(message) for message in messages]


class _Made(NamedTuple):
    """The object that was made of a stored message. It serves every prompt until an app changes it."""

    message: BaseMessage
    fields: dict[str, Any]
    """As they were when it was made."""


class _Messages:
    """The core's `Format` for LangChain."""

    def to_core(self, message: BaseMessage) -> Message:
        return _converted(message) if isinstance(message, BaseMessage) else to_core(message)

    def from_core(self, message: Message) -> BaseMessage:
        made: _Made | None = message.derived.get(FRAMEWORK)
        if made is None or vars(made.message) != made.fields:
            built = from_core(message)
            made = message.derived[FRAMEWORK] = _Made(built, copied(vars(built)))
        return made.message

    def is_unchanged(self, given: BaseMessage, made_from: Message) -> bool:
        made: _Made | None = made_from.derived.get(FRAMEWORK)
        if made and getattr(given, "__dict__", None) == made.fields:
            return True
        return self.to_core(given).to_dict() == to_core(self.from_core(made_from)).to_dict()

    def fields(self, message: BaseMessage) -> object:
        return getattr(message, "additional_kwargs", None)

    def tagged(self, message: BaseMessage, tag: PendingRequest) -> BaseMessage:
        message = message if isinstance(message, BaseMessage) else _coerced(message)
        return message.model_copy(update={"additional_kwargs": TaggedDict(message.additional_kwargs, tag)})

    def is_summary(self, message: BaseMessage) -> bool:
        return is_summary(message)


MESSAGES = _Messages()
_converted: ConversionCache[BaseMessage] = ConversionCache(to_core, vars)


def is_summary(message: BaseMessage) -> bool:
    """Whether SummarizationMiddleware wrote it. It does so as a user turn, which langchain 1.0 does not mark."""
    return isinstance(message, lc.HumanMessage) and (
        message.additional_kwargs.get("lc_source") == "summarization"
        or (isinstance(message.content, str) and message.content.startswith(_SUMMARY_OPENING))
    )


def _coerced(message: Any) -> BaseMessage:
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


def _set_fields(message: BaseMessage) -> dict[str, Any]:
    fields = {}
    for key, value in (*vars(message).items(), *(message.model_extra or {}).items()):
        if key in _CARRIED or value is None or (key in _DEFAULTS and value == _DEFAULTS[key]):
            continue
        if not (key == "id" and _MADE_UP_ID.fullmatch(str(value))):
            fields[key] = copied(value)
    return fields


def _lift(kwargs: dict[str, Any], data: dict[str, Any], keys: Iterable[str]) -> None:
    """Move fields that are sent to the model into the dict, where they are counted."""
    for key in keys:
        if kwargs.get(key):
            data[key] = kwargs.pop(key)
