"""Reads LlamaIndex's dump of a message, for `unlost import`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from llama_index.core.base.llms.types import ChatMessage

from llama_index_unlost.convert import to_core
from unlost.messages.message import Message


def read_message(record: Mapping[str, Any]) -> Message:
    blocks = record.get("blocks") or []
    content = record.get("content")
    if not blocks and content is not None:
        blocks = [{"block_type": "text", "text": content}]
    # Validation would refuse a file that is not on this machine, and add legacy images a second time.
    without_paths = [{key: value for key, value in block.items() if key != "path"} for block in blocks]
    built: Any = ChatMessage(role=record["role"], blocks=without_paths)
    built.additional_kwargs = dict(record.get("additional_kwargs") or {})
    for block, dumped in zip(built.blocks, blocks, strict=True):
        if dumped.get("path"):
            block.path = Path(dumped["path"])
    return to_core(built)
