"""Takes the message out of a record, and sets aside the columns that are not part of it."""

from typing import Any, NamedTuple

from unlost.data.sources import frameworks
from unlost.data.sources.fields import CONVERSATION, USER, Record, best_field, decoded, matching_fields, normalized
from unlost.errors import MessageError
from unlost.messages.content import REASONING_FIELDS
from unlost.messages.message import NATIVE, Message

ROLE = ("role", "from", "sender", "speaker", "author", "sendertype", "messagetype")
CONTENT = ("content", "text", "value", "message", "body", "parts")
WRAPPERS = ("message", "data", "history", "payload")
"""The names of columns that hold a whole message."""

_ROLE_OR_TYPE = (*ROLE, "type")
"""A field called `type` is taken for the role only if its value is a known role."""
_ROLES = {
    **dict.fromkeys(("human", "customer"), "user"),
    **dict.fromkeys(("ai", "gpt", "chatgpt", "bot", "chatbot", "model", "agent", "bard", "bing"), "assistant"),
    **{role: role for role in ("system", "developer", "user", "assistant", "tool", "function")},
}
_INSTEAD_OF_CONTENT = ("tool_calls", "function_call", "refusal")
_OPTIONAL_FIELDS = (*_INSTEAD_OF_CONTENT, "name", "tool_call_id", "audio", "cache_control", *REASONING_FIELDS)
"""What a message may send to a model besides its role and its content."""
_OPTIONAL_BY_SPELLING = {normalized(field): field for field in _OPTIONAL_FIELDS}
_LANGCHAIN_FIELDS = (
    *("type", "data", "lc", "kwargs", "content", "additional_kwargs", "response_metadata", "usage_metadata"),
    *("name", "id", "role", "tool_calls", "invalid_tool_calls", "tool_call_id", "artifact", "status"),
)


class FoundMessage(NamedTuple):
    message: Message
    id: str | None
    columns: Record
    """The rest of the record."""


def is_message(record: Record) -> bool:
    return "role" in record or bool(frameworks.langchain_fields(record)) or _field_with_role(record) is not None


def message_of(record: Any) -> FoundMessage:
    record = decoded(record)
    if not isinstance(record, dict):
        raise not_a_message()

    if dumped := frameworks.langchain_fields(record):
        kind, fields = dumped
        message_id = fields["id"] if isinstance(fields.get("id"), str) else None
        return FoundMessage(frameworks.from_langchain(kind, fields), message_id, _without(record, *_LANGCHAIN_FIELDS))

    if "role" in record and ("blocks" in record or "additional_kwargs" in record):
        message = frameworks.from_llama_index({**record, "role": str(record["role"]).lower()})
        return FoundMessage(message, None, _without(record, "role", "content", "blocks", "additional_kwargs"))

    if "content" not in record:
        for field in matching_fields(record, WRAPPERS):
            inner = decoded(record[field])
            if isinstance(inner, dict) and is_message(inner):
                found = message_of(inner)
                return found._replace(columns={**found.columns, **_without(record, field, "role")})

    return _plain_message(record)


def ids_inside(message: Message) -> Record:
    """Returns the ids that an app has put in a framework's message.

    They may mean anything, so an import uses one only if a hint names it, and otherwise asks about it.
    """
    kwargs = {
        **message.native("langchain").get("additional_kwargs", {}),
        **message.native("llama_index").get("kwargs", {}),
    }
    fields = matching_fields(kwargs, (*CONVERSATION, *USER))
    return {f"additional_kwargs.{field}": kwargs[field] for field in fields if kwargs[field] not in (None, "")}


def with_columns(message: Message, columns: Record) -> Message:
    """Adds columns to the part of a message that is stored and never sent to a model."""
    if not columns:
        return message
    native = message.data.get(NATIVE)
    if not isinstance(native, dict):
        native = {}
    return message.replace(**{NATIVE: {**native, "import": dict(columns)}})


def not_a_message() -> MessageError:
    return MessageError(
        'this is not a message that unlost knows. Give {"role": ..., "content": ...}, {"messages": [...]}, a LangChain '
        "or LlamaIndex dump, or an unlost export with its first line."
    )


def _plain_message(record: Record) -> FoundMessage:
    """Reads a message that no framework wrote, whatever its fields are called."""
    role_field = _field_with_role(record) or best_field(record, ROLE)
    content_field = best_field(record, CONTENT)
    optional_fields = {}
    for field in record:
        if normalized(field) in _OPTIONAL_BY_SPELLING:
            optional_fields[_OPTIONAL_BY_SPELLING[normalized(field)]] = field
    says_something = content_field or any(name in optional_fields for name in _INSTEAD_OF_CONTENT)
    if role_field is None or not says_something:
        raise not_a_message()

    data = {"role": _standard_role(record[role_field]) or record[role_field]}
    if content_field:
        data["content"] = _standard_content(record[content_field])
    for name, field in optional_fields.items():
        value = decoded(record[field]) if name in ("tool_calls", "function_call") else record[field]
        if value not in (None, "", []) or name == "refusal":  # A table has every column in every row, mostly empty.
            data[name] = value
    if NATIVE in record:
        data[NATIVE] = record[NATIVE]
    columns = _without(record, role_field, content_field, NATIVE, *optional_fields.values())
    return FoundMessage(Message.parse(data), None, columns)


def _field_with_role(record: Record) -> str | None:
    for field in matching_fields(record, _ROLE_OR_TYPE):
        if field == "role" or _standard_role(record[field]):
            return field
    return None


def _standard_role(given: object) -> str | None:
    return _ROLES.get(given.strip().lower()) if isinstance(given, str) else None


def _standard_content(content: Any) -> Any:
    if isinstance(content, int | float) and not isinstance(content, bool):  # A table may store "42" as a number.
        return str(content)
    if isinstance(content, list):
        return [_standard_block(block) for block in content]
    return content


def _standard_block(block: Any) -> Any:
    if not isinstance(block, dict):
        return block
    text = block.get("text")
    if isinstance(text, dict) and "value" in text:  # As OpenAI's Assistants API writes text.
        return {"type": "text", "text": text["value"]}
    if block.keys() == {"text"}:  # As Gemini writes it.
        return {"type": "text", "text": text}
    return block


def _without(record: Record, *fields: str | None) -> Record:
    return {field: value for field, value in record.items() if field not in fields}
