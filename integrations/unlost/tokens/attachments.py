"""Reads what decides the price of an attachment or of hidden reasoning, in each provider's and framework's shape."""

import base64
import io
import mimetypes
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from unlost.messages.message import Message

_WRAPPERS = ("file", "document", "source", "image_url")
_PAYLOADS = ("base64", "data", "file_data", "bytes", "url", "file_url", "document_url", "image_url")
_TEXT_TYPES = ("text/", "json", "xml", "yaml", "csv", "javascript")
_TEXT_FORMATS = ("txt", "md", "csv", "html")  # Bedrock's names.
_SEALED = {"signature", "thought_signature", "encrypted_content", "data", "redacted_content", "redactedContent"}
_ENVELOPE_BYTES = 650
_BYTES_A_TOKEN = 4


def is_pdf(image: Mapping[str, Any]) -> bool:
    """Gemini's clients and some gateways take a PDF in an image's block."""
    inner = image.get("image_url")
    url = inner.get("url") if isinstance(inner, Mapping) else inner
    return isinstance(url, str) and url.startswith("data:application/pdf")


def contents(block: Mapping[str, Any], message: Message) -> str | list[Any] | int | None:
    """A file's text, its content blocks, or the number of its pages. None if it is elsewhere, or of another kind."""
    fields = dict(block)
    for name in _WRAPPERS:
        if isinstance(inner := fields.get(name), Mapping):
            fields.update(inner)
    plain = fields.get("data") if fields.get("type") == "text" else fields.get("text", fields.get("content"))
    if isinstance(plain, str | list):
        return plain
    kind = str(fields.get("mime_type") or fields.get("media_type") or "")
    payload = next((fields[name] for name in _PAYLOADS[:4] if fields.get(name)), None)
    address = payload or next((fields[name] for name in _PAYLOADS[4:] if fields.get(name)), None)
    if isinstance(address, str) and address.startswith("data:"):
        kind, _, payload = address.partition(",")
    elif isinstance(address, str) and address.startswith("file:"):
        kind, payload = _local(address, message)
    try:
        data = base64.b64decode(payload) if isinstance(payload, str) else payload
    except ValueError:
        return None
    if not isinstance(data, bytes):
        return None
    if data.startswith(b"%PDF"):
        return _pages(data)
    textual = fields.get("format") in _TEXT_FORMATS or fields.get("type") == "text-plain" or _is_text(kind)
    return data.decode(errors="replace") if textual else None


def _is_text(kind: str) -> bool:
    return any(sign in kind for sign in _TEXT_TYPES) and "officedocument" not in kind


def _local(address: str, message: Message) -> tuple[str, bytes | None]:
    """The type and bytes of a file that LlamaIndex will read and send. No other address is ever opened."""
    for entry in message.native("llama_index").get("layout", ()):
        fields = entry.get("fields") or {}
        if fields.get("path") and (path := Path(fields["path"]).absolute()).as_uri() == address:
            kind = fields.get("document_mimetype") or mimetypes.guess_type(path)[0] or ""
            with suppress(OSError):
                return kind, path.read_bytes() if path.is_file() and ("pdf" in kind or _is_text(kind)) else None
    return "", None


def readable(reasoning: Any) -> Any:
    """Reasoning without its encrypted fields."""
    if isinstance(reasoning, list):
        return [readable(item) for item in reasoning]
    if isinstance(reasoning, Mapping):
        return {key: readable(item) for key, item in reasoning.items() if key not in _SEALED}
    return reasoning


def sealed_tokens(reasoning: Any) -> int:
    """An estimate of the reasoning inside the encrypted fields. A provider decrypts it, and counts that."""
    return sum(max(0, size - _ENVELOPE_BYTES) // _BYTES_A_TOKEN for size in _sealed_bytes(reasoning))


def _sealed_bytes(value: Any) -> Iterator[int]:
    if isinstance(value, list):
        for item in value:
            yield from _sealed_bytes(item)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if key in _SEALED and isinstance(item, str | bytes):
                yield len(item) if isinstance(item, bytes) else len(item) * 3 // 4
            else:
                yield from _sealed_bytes(item)


def _pages(data: bytes) -> int | None:
    from pypdf import PdfReader  # Slow to import.

    try:
        return len(PdfReader(io.BytesIO(data)).pages)
    except Exception:  # A damaged or locked file is the provider's to refuse.
        return None
