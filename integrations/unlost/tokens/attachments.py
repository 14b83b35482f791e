"""Reads what decides the price of an attachment or of hidden reasoning, in each provider's and framework's shape."""

import base64
import io
import mimetypes
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from unlost.messages.message import Message

_WRAPPER_FIELDS = ("file", "document", "source", "image_url")
_DATA_FIELDS = ("base64", "data", "file_data", "bytes")
_URL_FIELDS = ("url", "file_url", "document_url", "image_url")
_TEXT_MIME_TYPES = ("text/", "json", "xml", "yaml", "csv", "javascript")
_BEDROCK_TEXT_FORMATS = ("txt", "md", "csv", "html")

_ENCRYPTED_FIELDS = {
    "signature",
    "thought_signature",
    "encrypted_content",
    "data",
    "redacted_content",
    "redactedContent",
}
_ENVELOPE_BYTES = 650  # This much of an encrypted field holds no reasoning.
_BYTES_PER_TOKEN = 4


def is_pdf(image: Mapping[str, Any]) -> bool:
    """Says whether an image block holds a PDF, which Gemini's clients and some gateways allow."""
    inner = image.get("image_url")
    url = inner.get("url") if isinstance(inner, Mapping) else inner
    return isinstance(url, str) and url.startswith("data:application/pdf")


def file_contents(block: Mapping[str, Any], message: Message) -> str | list[Any] | int | None:
    """Returns a file's text, its content blocks, or its number of pages if it is a PDF.

    Returns None if the file is stored elsewhere, or is of another kind.
    """
    fields = _unwrapped(block)
    plain = fields.get("text", fields.get("content"))
    if fields.get("type") == "text":  # Anthropic's text source keeps it in another field.
        plain = fields.get("data")
    if isinstance(plain, str | list):
        return plain

    mime_type, data = _file_bytes(fields, message)
    if data is None:
        return None
    if data.startswith(b"%PDF"):
        return _page_count(data)
    if fields.get("format") in _BEDROCK_TEXT_FORMATS or fields.get("type") == "text-plain" or _is_text(mime_type):
        return data.decode(errors="replace")
    return None


def without_encrypted_fields(reasoning: Any) -> Any:
    """Returns the part of a reasoning block that can be read."""
    if isinstance(reasoning, list):
        return [without_encrypted_fields(item) for item in reasoning]
    if isinstance(reasoning, Mapping):
        return {key: without_encrypted_fields(item) for key, item in reasoning.items() if key not in _ENCRYPTED_FIELDS}
    return reasoning


def encrypted_tokens(reasoning: Any) -> int:
    """Estimates the reasoning inside the encrypted fields. A provider decrypts it, and counts it as input."""
    return sum(max(0, size - _ENVELOPE_BYTES) // _BYTES_PER_TOKEN for size in _encrypted_sizes(reasoning))


def _unwrapped(block: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a block's fields with the nested ones lifted to the top, since each provider nests them differently."""
    fields = dict(block)
    for name in _WRAPPER_FIELDS:
        inner = fields.get(name)
        if isinstance(inner, Mapping):
            fields.update(inner)
    return fields


def _file_bytes(fields: Mapping[str, Any], message: Message) -> tuple[str, bytes | None]:
    """Returns a file's MIME type, and its bytes if they are at hand."""
    mime_type = str(fields.get("mime_type") or fields.get("media_type") or "")
    payload = _first_value(fields, _DATA_FIELDS)
    url = payload or _first_value(fields, _URL_FIELDS)  # A data field may hold a URL too.
    if isinstance(url, str) and url.startswith("data:"):
        mime_type, _, payload = url.partition(",")
    elif isinstance(url, str) and url.startswith("file:"):
        return _local_file(url, message)

    if isinstance(payload, str):
        with suppress(ValueError):
            payload = base64.b64decode(payload)
    return mime_type, payload if isinstance(payload, bytes) else None


def _first_value(fields: Mapping[str, Any], names: Sequence[str]) -> Any:
    return next((fields[name] for name in names if fields.get(name)), None)


def _is_text(mime_type: str) -> bool:
    # The type of an Office document has "xml" in it.
    return any(sign in mime_type for sign in _TEXT_MIME_TYPES) and "officedocument" not in mime_type


def _local_file(url: str, message: Message) -> tuple[str, bytes | None]:
    """Returns the type and bytes of a file that LlamaIndex will read and send. No other URL is ever opened."""
    for entry in message.native("llama_index").get("layout", ()):
        fields = entry.get("fields") or {}
        if not fields.get("path"):
            continue
        path = Path(fields["path"]).absolute()
        if path.as_uri() != url:
            continue
        mime_type = fields.get("document_mimetype") or mimetypes.guess_type(path)[0] or ""
        with suppress(OSError):
            if path.is_file() and ("pdf" in mime_type or _is_text(mime_type)):
                return mime_type, path.read_bytes()
    return "", None


def _page_count(pdf: bytes) -> int | None:
    from pypdf import PdfReader  # It is slow to import.

    try:
        return len(PdfReader(io.BytesIO(pdf)).pages)
    except Exception:  # A damaged or locked file is left for the provider to refuse.
        return None


def _encrypted_sizes(value: Any) -> Iterator[int]:
    """Yields the size in bytes of each encrypted field, at any depth."""
    if isinstance(value, list):
        for item in value:
            yield from _encrypted_sizes(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key in _ENCRYPTED_FIELDS and isinstance(item, bytes):
                yield len(item)
            elif key in _ENCRYPTED_FIELDS and isinstance(item, str):
                yield len(item) * 3 // 4  # Four characters of base64 hold three bytes.
            else:
                yield from _encrypted_sizes(item)
