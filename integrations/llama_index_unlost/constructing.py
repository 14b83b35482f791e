"""Makes ChatMessages as `model_construct` does, several times sooner. Validating would add legacy images again."""

from typing import Any

from llama_index.core.base.llms.types import ChatMessage, MessageRole, TextBlock
from llama_index.core.bridge.pydantic import BaseModel

_SLOTS = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")
_values, _given, _extra, _private = (vars(BaseModel)[slot].__set__ for slot in _SLOTS)
# Every field is given, so no assignment adds to the set of given fields, and one set serves a whole class.
_BLOCK_FIELDS, _MESSAGE_FIELDS = set(TextBlock.model_fields), set(ChatMessage.model_fields)


def chat_message(fields: dict[str, Any]) -> ChatMessage:
    message = object.__new__(ChatMessage)
    _values(message, fields)
    _given(message, _MESSAGE_FIELDS)
    _extra(message, None)
    _private(message, None)
    return message


def text_message(role: MessageRole, text: str) -> ChatMessage:
    block = object.__new__(TextBlock)
    _values(block, {"block_type": "text", "text": text})
    _given(block, _BLOCK_FIELDS)
    _extra(block, None)
    _private(block, None)
    return chat_message({"role": role, "additional_kwargs": {}, "blocks": [block]})
