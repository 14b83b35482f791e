"""Converts LlamaIndex's content blocks to OpenAI-style blocks and back. `convert` keeps whatever this loses."""

import base64
import copy
import mimetypes
from collections.abc import Mapping
from io import IOBase
from pathlib import Path
from typing import Any

from llama_index.core.base.llms import types
from llama_index.core.bridge.pydantic import AnyUrl, BaseModel

from unlost.messages.content import Media, Part, Reasoning, Text, as_json

CLASSES: dict[str, Any] = {
    cls.model_fields["block_type"].default: cls
    for cls in vars(types).values()
    if isinstance(cls, type) and issubclass(cls, BaseModel) and "block_type" in cls.model_fields
}
"""The class of each kind of block that the installed version has."""

_PAYLOADS = {"image": "image", "audio": "audio", "video": "video", "document": "data"}
_MIME_FIELDS = {"image": "image_mimetype", "video": "video_mimetype", "document": "document_mimetype"}
_UNKNOWN_MIME = "application/octet-stream"


def fields_of(block: Any) -> dict[str, Any]:
    """Returns a copy of a block's fields that can be stored. An open file is read, and a URL becomes a string."""
    fields: dict[str, Any] = {}
    for name, value in vars(block).items():
        if isinstance(value, IOBase):
            position = value.tell()
            value.seek(0)
            fields[name] = base64.b64encode(value.read())
            value.seek(position)
        elif name in ("content", "cited_content") and block.block_type in ("citable", "citation"):
            fields[name] = [fields_of(inner) for inner in value] if isinstance(value, list) else fields_of(value)
        else:
            fields[name] = str(value) if name == "url" and value else copy.deepcopy(value)
    if block.block_type == "cache":
        fields["cache_control"] = dict(vars(block.cache_control))
    return fields


def build(fields: Mapping[str, Any]) -> Any:
    """Returns the block with these fields. It is not validated, since a file that it names may have gone."""
    kind = fields["block_type"]
    values = copy.deepcopy(dict(fields))
    if kind == "citable":
        values["content"] = [build(inner) for inner in values["content"]]
    elif kind == "citation":
        values["cited_content"] = build(values["cited_content"])
    elif kind == "cache":
        values["cache_control"] = types.CacheControl(**values["cache_control"])
    elif values.get("url") and kind != "document":
        values["url"] = _as_url(values["url"])
    return CLASSES[kind].model_construct(**values)


def to_openai(fields: Mapping[str, Any], role: str) -> dict[str, Any] | None:
    """Returns the OpenAI-style block that stands for a block, or None if it is not content that a model reads."""
    kind = fields["block_type"]
    if kind == "text":
        return {"type": "text", "text": fields["text"]}
    if kind == "image":
        detail = {"detail": fields["detail"]} if fields.get("detail") else {}
        return {"type": "image_url", "image_url": {"url": _url_of(fields), **detail}}
    if kind == "video":
        return {"type": "video_url", "video_url": {"url": _url_of(fields)}}
    if kind == "audio":
        source = {"data": _base64(fields["audio"])} if fields.get("audio") else {"url": _url_of(fields)}
        return {"type": "input_audio", "input_audio": {**source, "format": fields.get("format")}}
    if kind == "document":
        source = {"file_data" if fields.get("data") else "file_url": _url_of(fields)}
        return {"type": "file", "file": {"filename": fields.get("title"), **source}}
    if kind == "citable":
        texts = [inner["text"] for inner in fields["content"] if "text" in inner]
        text = "\n".join([fields["title"], fields["source"], *texts])
        # As text, a tool's result can be cut and searched. As a document, a source is not taken for the user's words.
        if role == "tool":
            return {"type": "text", "text": text}
        return {"type": "document", "source": {"type": "text", "media_type": "text/plain", "data": text}}
    return None


def thinking_to_openai(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {**(fields.get("additional_information") or {}), "type": "thinking", "thinking": fields.get("content")}


def from_part(part: Part) -> dict[str, Any] | None:
    """Returns the fields of the block that best stands for a part, whoever stored it, or None if there is none."""
    if isinstance(part, Text):
        return _text(part.text)
    if isinstance(part, Media):
        return _media(part)
    if isinstance(part, Reasoning):
        return _thinking(part.value)
    return _text(as_json(part.block))


def _text(text: str) -> dict[str, Any]:
    return {"block_type": "text", "text": text}


def _thinking(block: Any) -> dict[str, Any] | None:
    if "thinking" not in CLASSES or not isinstance(block, Mapping):
        return None
    rest = {key: value for key, value in block.items() if key not in ("type", "thinking", "reasoning")}
    content = block.get("thinking", block.get("reasoning"))
    return {"block_type": "thinking", "content": content, "additional_information": rest}


def _media(media: Media) -> dict[str, Any]:
    """Reads the shapes of OpenAI's two APIs, Anthropic and LangChain."""
    flat = _flattened(media.block)
    if flat.get("type") == "text" or isinstance(flat.get("text"), str):
        return _text(as_json(flat.get("text") or flat.get("data", "")))

    url = flat.get("url") or flat.get("file_url") or flat.get("image_url")
    data = flat.get("file_data") or flat.get("base64") or flat.get("data")
    mime = flat.get("mime_type") or flat.get("media_type")
    source = data or url
    if isinstance(source, str) and source.startswith("data:") and ";base64," in source:
        mime, data = source.removeprefix("data:").split(";base64,", 1)
        url = None

    kind = _media_kind(media)
    if kind not in CLASSES or not isinstance(data or url, str | bytes):
        return _text(f"({kind} left out)")
    fields: dict[str, Any] = {"block_type": kind}
    if data:
        fields[_PAYLOADS[kind]] = data.encode() if isinstance(data, str) else base64.b64encode(data)
    else:
        fields["url"] = url
        mime = mime or mimetypes.guess_type(str(url))[0]
    if kind == "audio":
        fields["format"] = flat.get("format") or (mime and mime.rpartition("/")[2])
    else:
        fields[_MIME_FIELDS[kind]] = None if mime == _UNKNOWN_MIME else mime
    if kind == "image":
        fields["detail"] = flat.get("detail")
    if kind == "document":
        fields["title"] = flat.get("filename") or flat.get("title") or "input_document"
    return fields


def _flattened(block: Mapping[str, Any]) -> dict[str, Any]:
    """A block may keep its source under its type's name or under "source". Returns it with those fields on top."""
    inner = block.get(str(block.get("type")), block.get("source"))
    if isinstance(inner, Mapping):
        return {**block, **inner}
    return {"url": inner, **block}


def _media_kind(media: Media) -> str:
    if media.kind == "image":
        return "image"
    block_type = str(media.block.get("type"))
    return next((kind for kind in ("audio", "video") if kind in block_type), "document")


def _url_of(fields: Mapping[str, Any]) -> str:
    kind = fields["block_type"]
    if payload := fields.get(_PAYLOADS[kind]):
        mime = fields.get(_MIME_FIELDS[kind]) if kind in _MIME_FIELDS else None
        return f"data:{mime or _UNKNOWN_MIME};base64,{_base64(payload)}"
    if fields.get("url"):
        return str(fields["url"])
    return Path(fields["path"]).absolute().as_uri() if fields.get("path") else ""


def _base64(payload: bytes | str) -> str:
    """A block holds base64, unless its payload was assigned after it was built."""
    if isinstance(payload, str):
        return payload
    return (payload if payload.isascii() else base64.b64encode(payload)).decode()


def _as_url(url: str) -> Any:
    try:
        return AnyUrl(url)
    except ValueError:
        return url
