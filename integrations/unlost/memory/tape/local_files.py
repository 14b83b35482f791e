"""Keeps an imported message from making the app read one of its own files and send it to a model.

The tape holds such a message whole, with IMPORTED as its source. Only what a prompt or a framework gets lacks the file.
"""

import re
from collections.abc import Mapping
from typing import Any

from unlost.messages.content import Media, as_blocks, part_of
from unlost.messages.message import NATIVE, Message
from unlost.storage import entries
from unlost.storage.entries import Entry

IMPORTED = "import"

_LEFT_OUT = {"type": "text", "text": "(file left out)"}
_ADDRESS_FIELDS = ("path", "image_path", "url", "image_url", "file_url", "file_uri")
_REMOTE = re.compile(r"data:|(?!file:)[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_LONGEST_PATH = 4096
"""Some clients take bare base64 as an image's address. A text that is longer than this is no path."""


def marked(entry: Entry) -> Entry:
    """An entry as an import stores it."""
    if entry.kind in entries.MESSAGES:
        message = Message.parse(entry.value)
        if _without_local_files(message) is not message:
            return entry._replace(source=IMPORTED)
    return entry


def sendable(entry: Entry) -> Message:
    """An entry's message, as a prompt or a framework may get it."""
    message = Message.parse(entry.value)
    return _without_local_files(message) if entry.source == IMPORTED else message


def _without_local_files(message: Message) -> Message:
    blocks = as_blocks(message.data.get("content"))
    kept = [_LEFT_OUT if _is_local_media(block) else block for block in blocks]
    if kept == blocks and not _restores_local_file(message):
        return message
    # A framework's own fields would put the file back.
    fields = {name: value for name, value in message.data.items() if name != NATIVE}
    return Message.parse({**fields, "content": kept})


def _is_local_media(block: Any) -> bool:
    if not isinstance(part_of(block, has_calls=False), Media):
        return False
    bare_addresses = [block.get("source"), block.get(str(block.get("type")))]
    return any(map(_is_local, bare_addresses)) or _names_local_file(block)


def _restores_local_file(message: Message) -> bool:
    """Whether the fields from which LlamaIndex's blocks are rebuilt name a local file."""
    native = message.native("llama_index")
    if not isinstance(native, Mapping):
        return False
    kwargs = native.get("kwargs")
    images = kwargs.get("images") if isinstance(kwargs, Mapping) else None
    return _names_local_file([native.get("layout"), images])


def _names_local_file(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(_names_local_file, value))
    if not isinstance(value, Mapping):
        return False
    addresses = [value.get(name) for name in _ADDRESS_FIELDS]
    inner = [item for name, item in value.items() if name != "tool_kwargs"]
    return bool(value.get("path")) or any(map(_is_local, addresses)) or _names_local_file(inner)


def _is_local(address: Any) -> bool:
    if not address or isinstance(address, Mapping | list | tuple):
        return False
    text = str(address).strip()
    return not _REMOTE.match(text) and (len(text) <= _LONGEST_PATH or text.lower().startswith("file:"))
