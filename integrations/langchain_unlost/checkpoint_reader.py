"""Reads the threads in a LangGraph checkpointer's database through LangGraph's own savers, for `unlost import`."""

import inspect
import sqlite3
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import BaseMessage, message_to_dict
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from unlost.errors import MessageError, UnlostError, needs

_CHANNEL = "messages"
_THREADS = "SELECT thread_id FROM checkpoints WHERE checkpoint_ns = '' GROUP BY thread_id ORDER BY min(checkpoint_id)"


class _SafeSerializer(JsonPlusSerializer):
    """Builds only the types that LangGraph lists as safe. The app's own come back as plain data."""

    def __init__(self) -> None:
        with needs("Reading checkpoints safely", package="langgraph-checkpoint>=4.1"):
            if "allowed_msgpack_modules" not in inspect.signature(JsonPlusSerializer).parameters:
                raise ImportError("this langgraph-checkpoint builds any class that a checkpoint names")
        super().__init__(pickle_fallback=False, allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        encoding = data[0]
        if encoding == "pickle" or "+" in encoding:  # An encrypted value's encoding is like "msgpack+aes".
            problem = "pickled, and unlost never unpickles" if encoding == "pickle" else "encrypted"
            raise MessageError(
                f"The checkpoints are {problem}. Have the app write each thread's id and messages to a JSON Lines "
                "file, and import that."
            )
        return super().loads_typed(data)


def read_threads(connection: Any) -> Iterator[dict[str, Any]]:
    """Yields each thread's latest state, without its subgraphs'. `connection` is a read-only sqlite3 or psycopg one."""
    saver = _saver(connection)
    for (thread_id,) in connection.execute(_THREADS).fetchall():
        try:
            thread = _read_thread(saver, thread_id)
        except UnlostError:
            raise
        except Exception as error:  # The error's own text is not shown, since it may quote a message.
            raise MessageError(
                f"LangGraph cannot read the thread {thread_id!r:.60} ({type(error).__name__}). Upgrade its checkpoint "
                "packages if a newer version wrote it."
            ) from None
        yield thread


def _read_thread(saver: BaseCheckpointSaver[Any], thread_id: Any) -> dict[str, Any]:
    latest = saver.get_tuple({"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}})
    assert latest is not None
    channel = _messages_channel(latest)
    messages = _read_messages(saver, latest, channel)
    times, run_metadata = _times_and_metadata(saver, latest, channel, messages)

    rows = [
        {"message": _as_plain_data(message), "created_at": time} for message, time in zip(messages, times, strict=True)
    ]
    state_texts = {key: value for key, value in latest.checkpoint["channel_values"].items() if isinstance(value, str)}
    return {"thread_id": thread_id, "metadata": {**state_texts, **run_metadata}, "messages": rows}


def _saver(connection: Any) -> BaseCheckpointSaver[Any]:
    if not isinstance(connection, sqlite3.Connection):
        with needs("Checkpoints in PostgreSQL", package="langgraph-checkpoint-postgres"):
            from langgraph.checkpoint.postgres import PostgresSaver
        return PostgresSaver(connection, serde=_SafeSerializer())
    with needs("Checkpoints in SQLite", extra="langgraph"):
        from langgraph.checkpoint.sqlite import SqliteSaver
    saver = SqliteSaver(connection, serde=_SafeSerializer())
    try:
        saver.setup()
    except sqlite3.OperationalError:  # Setting up changes the journal's mode, which a read-only file refuses.
        saver.is_setup = True
    return saver


def _messages_channel(latest: CheckpointTuple) -> str:
    """Returns the key of the graph's state that holds the messages: "messages", or else the only list of them."""
    if _CHANNEL in latest.checkpoint["channel_versions"]:
        return _CHANNEL
    values = latest.checkpoint["channel_values"].items()
    candidates = [
        key for key, value in values if isinstance(value, list) and value and isinstance(value[0], BaseMessage)
    ]
    if len(candidates) > 1:
        raise MessageError(
            f"The graph keeps messages under {' and '.join(candidates)}. Have the app write the conversation's to a "
            "JSON Lines file, and import that."
        )
    return candidates[0] if candidates else _CHANNEL


def _read_messages(saver: BaseCheckpointSaver[Any], latest: CheckpointTuple, channel: str) -> list[Any]:
    value = latest.checkpoint["channel_values"].get(channel)
    if isinstance(value, list) or channel not in latest.checkpoint["channel_versions"]:
        return value or []
    # A delta channel stores each step's writes, and only now and then the whole list.
    with needs("A thread that is stored as deltas", package="langgraph>=1.2"):
        from langgraph.channels.delta import DeltaChannel
        from langgraph.graph.message import add_messages

    def reduce(messages: Any, writes: Any) -> Any:
        for write in writes:
            messages = add_messages(messages, write)
        return messages

    if value is not None:
        return list(DeltaChannel(reduce, list).from_checkpoint(value).get())
    history = saver.get_delta_channel_history(config=latest.config, channels=[channel])[channel]
    rebuilt = DeltaChannel(reduce, list).from_checkpoint(history.get("seed", []))
    rebuilt.replay_writes(history["writes"])
    return list(rebuilt.get())


def _times_and_metadata(
    saver: BaseCheckpointSaver[Any], latest: CheckpointTuple, channel: str, messages: list[Any]
) -> tuple[list[str], dict[str, Any]]:
    """Returns the time of the first checkpoint that has each message, and the metadata of the thread's runs."""
    # The key is a message's id, or its index if it has none. Checkpoints come newest first, so the oldest time stays.
    first_seen: dict[Any, str] = {}
    metadata: dict[str, Any] = {}
    next_time = latest.checkpoint["ts"]
    for step in _newest_first(saver, latest):
        # What was written after a checkpoint is first saved in the next one.
        for _, written_channel, value in step.pending_writes or ():
            if written_channel == channel:
                for message in _as_list(value):
                    if message_id := getattr(message, "id", None):
                        first_seen[message_id] = next_time

        time = step.checkpoint["ts"]
        for index, message in enumerate(_as_list(step.checkpoint["channel_values"].get(channel))):
            if message_id := getattr(message, "id", None):
                first_seen[message_id] = time
            elif index < len(messages) and message == messages[index]:
                first_seen[index] = time
        metadata = {**step.metadata, **metadata}
        next_time = time

    keys = [getattr(message, "id", None) or index for index, message in enumerate(messages)]
    return [first_seen.get(key, latest.checkpoint["ts"]) for key in keys], metadata


def _newest_first(saver: BaseCheckpointSaver[Any], latest: CheckpointTuple) -> Iterator[CheckpointTuple]:
    step: CheckpointTuple | None = latest
    while step is not None:
        yield step
        step = saver.get_tuple(step.parent_config) if step.parent_config else None


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _as_plain_data(message: Any) -> Any:
    if isinstance(message, BaseMessage):
        return message_to_dict(message)
    is_pair = isinstance(message, list | tuple) and len(message) == 2
    return {"role": message[0], "content": message[1]} if is_pair else message
