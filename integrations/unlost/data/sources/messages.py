"""Takes the message out of a record, and leaves the columns that are not part of it."""

from typing import Any, NamedTuple

from unlost.data.sources import frameworks
from unlost.data.sources.fields import CONVERSATION, USER, Record, decoded, pick, plain
from unlost.errors import MessageError
from unlost.messages.content import REASONING_FIELDS
from unlost.messages.message import NATIVE, Message

ROLE = ("role", "from", "sender", "speaker", "author", "sendertype", "messagetype", "type")
CONTENT = ("content", "text", "value", "message", "body", "parts")
WRAPPERS = ("message", "data", "history", "payload")
"""Columns that hold a whole message."""

_ROLES = {
    **dict.fromkeys(("human", "customer"), "user"),
    **dict.fromkeys(("ai", "gpt", "chatgpt", "bot", "chatbot", "model", "agent", "bard", "bing"), "assistant"),
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
}
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal")
_SENT = {
    plain(field): field
    for field in (
        *(*_INSTEAD_OF_CONTENT, "name", "tool_call_id", "audio", "cache_control"),
        *REASONING_FIELDS,
    )
}
_LANGCHAIN = {"type", "data", "lc", "kwargs", "content", "additional_kwargs", "response_metadata", "usage_metadata"}
_LANGCHAIN |= {"name", "id", "role", "tool_calls", "invalid_tool_calls", "tool_call_id", "artifact", "status"}


class Found(NamedTuple):
    message: Message
    id: str | None
    columns: Record
    """The rest of the record."""


def is_message(record: Record) -> bool:
    return "role" in record or bool(frameworks.langchain_fields(record)) or _role_field(record) is not None


def message_of(record: Any) -> Found:
    record = decoded(record)
    if not isinstance(record, dict):
        raise unknown()
    if dumped := frameworks.langchain_fields(record):
        kind, fields = dumped
        id = fields.get("id")
        return Found(
            frameworks.from_langchain(kind, fields), id if isinstance(id, str) else None, _but(record, *_LANGCHAIN)
        )
    if "role" in record and record.keys() & {"blocks", "additional_kwargs"}:
        message = frameworks.from_llama_index({**record, "role": str(record["role"]).lower()})
        return Found(message, None, _but(record, "role", "content", "blocks", "additional_kwargs"))
    for field in () if "content" in record else pick(record, WRAPPERS):
        if isinstance(inner := decoded(record[field]), dict) and is_message(inner):
            found = message_of(inner)
            return found._replace(columns={**found.columns, **_but(record, field, "role")})
    return _plain_message(record)


def ids_inside(message: Message) -> Record:
    """Ids that an app has put in a framework's message. They may mean anything, so they are only asked about."""
    kwargs = {
        **message.native("langchain").get("additional_kwargs", {}),
        **message.native("llama_index").get("kwargs", {}),
    }
    ids = {key: kwargs[key] for key in pick(kwargs, (*CONVERSATION, *USER)) if kwargs[key] not in (None, "")}
    return {f"additional_kwargs.{key}": value for key, value in ids.items()}


def keeping(message: Message, columns: Record) -> Message:
    """Put columns where they are stored, and never sent."""
    if not columns:
        return message
    native = message.data.get(NATIVE)
    return message.replace(**{NATIVE: {**(native if isinstance(native, dict) else {}), "import": dict(columns)}})


def unknown() -> MessageError:
    return MessageError(
        'this is not a message that unlost knows. Give {"role": ..., "content": ...}, {"messages": [...]}, a LangChain '
        "or LlamaIndex dump, or an unlost export with its first line."
    )


def _plain_message(record: Record) -> Found:
    role_field = _role_field(record) or next(pick(record, ROLE[:-1]), None)
    content_field = next(pick(record, CONTENT), None)
    sent = {_SENT[plain(field)]: field for field in record if plain(field) in _SENT}
    if role_field is None or not (content_field or sent.keys() & _INSTEAD_OF_CONTENT):
        raise unknown()
    data = {"role": _role(record[role_field]) or record[role_field]}
    if content_field:
        data["content"] = _content(record[content_field])
    for name, field in sent.items():
        value = decoded(record[field]) if name in ("tool_calls", "function_call") else record[field]
        if value not in (None, "", []) or name == "refusal":  # A table has every column in every row.
            data[name] = value
    if NATIVE in record:
        data[NATIVE] = record[NATIVE]
    return Found(Message.parse(data), None, _but(record, role_field, content_field, NATIVE, *sent.values()))


def _role_field(record: Record) -> str | None:
    return next((field for field in pick(record, ROLE) if _role(record[field]) or field == "role"), None)


def _role(given: object) -> str | None:
    return _ROLES.get(given.strip().lower()) if isinstance(given, str) else None


def _content(content: Any) -> Any:
    if isinstance(content, int | float) and not isinstance(content, bool):  # A spreadsheet's or a table's "42".
        return str(content)
    return [_block(block) for block in content] if isinstance(content, list) else content


def _block(block: Any) -> Any:
    """Text as the Assistants API and Gemini write it."""
    if isinstance(block, dict) and isinstance(text := block.get("text"), dict) and "value" in text:
        return {"type": "text", "text": text["value"]}
    return {"type": "text", **block} if isinstance(block, dict) and block.keys() == {"text"} else block


def _but(record: Record, *fields: str | None) -> Record:
    return {key: value for key, value in record.items() if key not in fields}
