"""Reads LangChain's dump of a message, for `unlost import`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import messages_from_dict

from langchain_unlost.convert import to_core
from unlost.messages.message import Message


def read_message(kind: str, fields: Mapping[str, Any]) -> Message:
    return to_core(messages_from_dict([{"type": kind, "data": dict(fields)}])[0])
