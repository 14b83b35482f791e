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


class _Serializer(JsonPlusSerializer):
    """Builds only the types that LangGraph lists as safe. The app's own come back as plain data."""

    def __init__(self) -> None:
        with needs("Reading checkpoints safely", package="langgraph-checkpoint>=4.1"):
            if "allowed_msgpack_modules" not in inspect.signature(JsonPlusSerializer).parameters:
                raise ImportError("this langgraph-checkpoint builds any class that a checkpoint names")
        super().__init__(pickle_fallback=False, allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == "pickle" or "+" in data[0]:
            raise MessageError(
                f"The checkpoints are {'pickled, and unlost never unpickles' if data[0] == 'pickle' else 'encrypted'}. "
                "Have the app write each thread's id and messages to a JSON Lines file, and import that."
            )
        return super().loads_typed(data)


def read_threads(connection: Any) -> Iterator[dict[str, Any]]:
    """Each thread's latest state, without its subgraphs'. `connection` is sqlite3's or psycopg's, and read-only."""
    saver = _saver(connection)
    for (thread,) in connection.execute(_THREADS).fetchall():
        try:
            latest = saver.get_tuple({"configurable": {"thread_id": thread, "checkpoint_ns": ""}})
            assert latest is not None
            channel = _channel(latest)
            messages = _messages(saver, latest, channel)
            times, metadata = _past(saver, latest, channel, messages)
        except UnlostError:
            raise
        except Exception as error:  # Its text may quote a message.
            raise MessageError(
                f"LangGraph cannot read the thread {thread!r:.60} ({type(error).__name__}). Upgrade its checkpoint "
                "packages if a newer version wrote it."
            ) from None
        rows = [{"message": _dumped(message), "created_at": at} for message, at in zip(messages, times, strict=True)]
        state = {key: value for key, value in latest.checkpoint["channel_values"].items() if isinstance(value, str)}
        yield {"thread_id": thread, "metadata": {**state, **metadata}, "messages": rows}


def _saver(connection: Any) -> BaseCheckpointSaver[Any]:
    if not isinstance(connection, sqlite3.Connection):
        with needs("Checkpoints in PostgreSQL", package="langgraph-checkpoint-postgres"):
            from langgraph.checkpoint.postgres import PostgresSaver
        return PostgresSaver(connection, serde=_Serializer())
    with needs("Checkpoints in SQLite", extra="langgraph"):
        from langgraph.checkpoint.sqlite import SqliteSaver
    saver = SqliteSaver(connection, serde=_Serializer())
    try:
        saver.setup()
    except sqlite3.OperationalError:  # It would change the journal's mode.
        saver.is_setup = True
    return saver


def _channel(latest: CheckpointTuple) -> str:
    if _CHANNEL in latest.checkpoint["channel_versions"]:
        return _CHANNEL
    values = latest.checkpoint["channel_values"].items()
    held = [key for key, value in values if isinstance(value, list) and value and isinstance(value[0], BaseMessage)]
    if len(held) > 1:
        raise MessageError(
            f"The graph keeps messages under {' and '.join(held)}. Have the app write the conversation's to a JSON "
            "Lines file, and import that."
        )
    return held[0] if held else _CHANNEL


def _messages(saver: BaseCheckpointSaver[Any], latest: CheckpointTuple, channel: str) -> list[Any]:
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


def _past(
    saver: BaseCheckpointSaver[Any], latest: CheckpointTuple, channel: str, messages: list[Any]
) -> tuple[list[str], dict[str, Any]]:
    """The time of the first checkpoint that has each message, and the metadata of the thread's runs."""
    first: dict[Any, str] = {}
    metadata: dict[str, Any] = {}
    step: CheckpointTuple | None = latest
    later = latest.checkpoint["ts"]
    while step is not None:
        written = [value for _, name, value in step.pending_writes or () if name == channel]
        for held, at in (
            *((value, later) for value in written),
            (step.checkpoint["channel_values"].get(channel), None),
        ):
            for index, message in enumerate(held if isinstance(held, list) else [held]):
                if id := getattr(message, "id", None):
                    first[id] = at or step.checkpoint["ts"]
                elif at is None and index < len(messages) and message == messages[index]:
                    first[index] = step.checkpoint["ts"]
        metadata = {**step.metadata, **metadata}
        later, step = step.checkpoint["ts"], saver.get_tuple(step.parent_config) if step.parent_config else None
    keys = (getattr(message, "id", None) or index for index, message in enumerate(messages))
    return [first.get(key, latest.checkpoint["ts"]) for key in keys], metadata


def _dumped(message: Any) -> Any:
    if isinstance(message, BaseMessage):
        return message_to_dict(message)
    is_pair = isinstance(message, list | tuple) and len(message) == 2
    return {"role": message[0], "content": message[1]} if is_pair else message
