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
    """As JSON."""
    result: str


@dataclass(frozen=True, slots=True)
class Shard:
    text: str
    reply: str | None = None
    """Scripted words of the assistant, for a later shard to refer to. The model is not asked on this turn."""
    tool: ToolUse | None = None
    """A scripted call that comes before the reply."""


@dataclass(frozen=True, slots=True)
class Task:
    id: str
    family: str
    kind: str
    system: str | None
    question: str | None
    """The whole request in one turn. Without it there is no FULL."""
    shards: tuple[Shard, ...]
    record: Mapping[str, Any]
    origin: str
    """Where it was read, for errors."""


def load(source: TaskSource) -> list[Task]:
    """Tasks from a JSON or JSON Lines file, or from records. Raise MessageError at the first that is wrong."""
    tasks = []
    for number, (origin, record) in enumerate(_located(source), 1):
        try:
            tasks.append(_task(record, number, origin))
        except MessageError as error:
            raise MessageError(f"{origin}: {error}") from None
    if not tasks:
        raise MessageError(f"There are no tasks. Give at least one, such as {_EXAMPLE}.")
    return tasks


def _located(source: TaskSource) -> Iterator[tuple[str, object]]:
    if isinstance(source, str | os.PathLike):
        for number, (line, record) in enumerate(read_records(source), 1):
            yield f"{os.fspath(source)}, line {line} (task {number})", record
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        yield from ((f"Task {number}", record) for number, record in enumerate(source, 1))
    else:
        raise ConfigurationError(f"data is a {type(source).__name__}. Pass a file's path or a list of task dicts.")


def _task(record: object, number: int, origin: str) -> Task:
    if not isinstance(record, Mapping):
        raise MessageError(f"a task is an object, not a {type(record).__name__}. Write it as {_EXAMPLE}.")
    listed = record.get("shards")
    if not isinstance(listed, list | tuple) or not listed:
        raise MessageError(f'"shards" must list the turns of the user. Write the task as {_EXAMPLE}.')
    shards = tuple(map(_shard, _in_order(list(listed))))
    if shards[-1].reply is not None:
        raise MessageError('the last shard has a "reply", but that turn is the one that is scored. Remove it.')
    return Task(
        id=str(number if record.get("task_id") is None else record["task_id"]),
        family=_label(record, "task") or "custom",
        kind=_label(record, "kind") or "plain",
        system=_text(record, "system"),
        question=_text(record, "question"),
        shards=shards,
        record=record,
        origin=origin,
    )


def _in_order(shards: list[Any]) -> list[Any]:
    """The paper's shards are numbered, and the number decides."""
    numbers = [str(shard.get("shard_id")) if isinstance(shard, Mapping) else "" for shard in shards]
    if all(number.isdecimal() for number in numbers):
        return sorted(shards, key=lambda shard: int(shard["shard_id"]))
    return shards


def _shard(shard: object) -> Shard:
    fields = shard if isinstance(shard, Mapping) else {"shard": shard}
    text = _text(fields, "shard") or _text(fields, "shard_text")
    if text is None:
        raise MessageError('a shard has no text. Write each as "the words" or as {"shard": "the words"}.')
    reply, tool = _text(fields, "reply"), fields.get("tool")
    if tool is None:
        return Shard(text, reply)
    use = tool if isinstance(tool, Mapping) else {}
    name, result, arguments = _text(use, "name"), _text(use, "result"), use.get("arguments", {})
    if not (name and result and reply and isinstance(arguments, Mapping)):
        raise MessageError(f'a shard\'s "tool" needs a name, a result and a "reply" after it. Write {_TOOL_EXAMPLE}.')
    return Shard(text, reply, ToolUse(name, as_json(arguments), result))


def _label(fields: Mapping[str, Any], name: str) -> str:
    """Labels choose scorers and group results, so "Math " is "math"."""
    return unicodedata.normalize("NFKC", _text(fields, name) or "").strip().rstrip(".").casefold()


def _text(fields: Mapping[str, Any], name: str) -> str | None:
    value = fields.get(name)
    if value is not None and not isinstance(value, str):
        raise MessageError(f'"{name}" is {value!r:.40}, which is not text. Write it as a string.')
    return value if value and value.strip() else None
