"""A sharded task, and how one is read from a record in the paper's format or from a user's own."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from unlost.errors import ConfigurationError, MessageError
from unlost.messages.content import as_json
from unlost.support.json_files import read_records

TaskSource = str | os.PathLike[str] | Iterable[Mapping[str, Any]]

_EXAMPLE = '{"shards": ["first turn", "second turn"], "answer": "..."}'
_TOOL_EXAMPLE = '{"shard": "...", "tool": {"name": "...", "arguments": {}, "result": "..."}, "reply": "..."}'


@dataclass(frozen=True, slots=True)
class ToolUse:
    name: str
    arguments: str
    """The arguments as a JSON object."""
    result: str


@dataclass(frozen=True, slots=True)
class Shard:
    """One turn of the user, which gives one piece of the task."""

    text: str
    reply: str | None = None
    """A scripted reply, for a later shard to refer to. If there is one, the model is not asked on this turn."""
    tool: ToolUse | None = None
    """A scripted call that comes before the reply."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    family: str
    """What the task asks for, such as "math". A record has it under the key "task", as the paper's records do."""
    kind: str
    """How the conversation goes, such as "correction"."""
    system: str | None
    question: str | None
    """The whole request in one turn. The condition "full" needs it."""
    shards: tuple[Shard, ...]
    record: Mapping[str, Any]
    """The task as it was given, which a scorer reads."""
    origin: str
    """Where the task was read, for error messages."""


def load_tasks(source: TaskSource) -> list[Task]:
    """Reads tasks from records, or from a JSON or JSON Lines file. Raises MessageError at the first wrong one."""
    tasks = []
    for number, (origin, record) in enumerate(_records_with_origins(source), 1):
        try:
            tasks.append(_read_task(record, number, origin))
        except MessageError as error:
            raise MessageError(f"{origin}: {error}") from None
    if not tasks:
        raise MessageError(f"There are no tasks. Give at least one, such as {_EXAMPLE}.")
    return tasks


def _records_with_origins(source: TaskSource) -> Iterator[tuple[str, object]]:
    if isinstance(source, str | os.PathLike):
        for number, (line, record) in enumerate(read_records(source), 1):
            yield f"{os.fspath(source)}, line {line} (task {number})", record
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        for number, record in enumerate(source, 1):
            yield f"Task {number}", record
    else:
        raise ConfigurationError(f"data is a {type(source).__name__}. Pass a file's path or a list of task dicts.")


def _read_task(record: object, number: int, origin: str) -> Task:
    if not isinstance(record, Mapping):
        raise MessageError(f"a task is an object, not a {type(record).__name__}. Write it as {_EXAMPLE}.")
    listed = record.get("shards")
    if not isinstance(listed, list | tuple) or not listed:
        raise MessageError(f'"shards" must list the turns of the user. Write the task as {_EXAMPLE}.')
    shards = tuple(_read_shard(shard) for shard in _in_order(list(listed)))
    if shards[-1].reply is not None:
        raise MessageError('the last shard has a "reply", but that turn is the one that is scored. Remove it.')
    task_id = record.get("task_id")
    return Task(
        id=str(number if task_id is None else task_id),
        family=_read_label(record, "task") or "custom",
        kind=_read_label(record, "kind") or "plain",
        system=_read_text(record, "system"),
        question=_read_text(record, "question"),
        shards=shards,
        record=record,
        origin=origin,
    )


def _in_order(shards: list[Any]) -> list[Any]:
    """Sorts the shards by their "shard_id" if they all have a number there, as the paper's do."""
    if all(isinstance(shard, Mapping) and str(shard.get("shard_id")).isdecimal() for shard in shards):
        return sorted(shards, key=lambda shard: int(shard["shard_id"]))
    return shards


def _read_shard(shard: object) -> Shard:
    fields = shard if isinstance(shard, Mapping) else {"shard": shard}
    text = _read_text(fields, "shard") or _read_text(fields, "shard_text")
    if text is None:
        raise MessageError('a shard has no text. Write each as "the words" or as {"shard": "the words"}.')
    reply = _read_text(fields, "reply")
    tool = fields.get("tool")
    if tool is None:
        return Shard(text, reply)

    tool_fields = tool if isinstance(tool, Mapping) else {}
    name = _read_text(tool_fields, "name")
    result = _read_text(tool_fields, "result")
    arguments = tool_fields.get("arguments", {})
    if not (name and result and reply and isinstance(arguments, Mapping)):
        raise MessageError(f'a shard\'s "tool" needs a name, a result and a "reply" after it. Write {_TOOL_EXAMPLE}.')
    return Shard(text, reply, ToolUse(name, as_json(arguments), result))


def _read_label(fields: Mapping[str, Any], name: str) -> str:
    """Labels choose scorers and group results, so "Math " is read as "math"."""
    label = unicodedata.normalize("NFKC", _read_text(fields, name) or "")
    return label.strip().rstrip(".").casefold()


def _read_text(fields: Mapping[str, Any], name: str) -> str | None:
    """Returns a field's text, or None if the field is missing or blank."""
    value = fields.get(name)
    if value is None:
        return None
    if not isinstance(value, str):
        raise MessageError(f'"{name}" is {value!r:.40}, which is not text. Write it as a string.')
    return value if value.strip() else None
