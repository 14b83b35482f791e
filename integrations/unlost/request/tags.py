"""Recognises a request that an earlier plugin built, by the tag on its last message."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage
from unlost.prompt.rendering import Layout, Piece
from unlost.prompt.turns import is_stand_in
from unlost.request.formats import MessageFormat, TaggedDict
from unlost.request.pending import PendingRequest, RetryState

T = TypeVar("T")


def find_tag(messages: Sequence[T], format: MessageFormat[T]) -> PendingRequest | None:
    """Returns the latest request that a plugin built of some of these messages, if there is one."""
    for message in reversed(messages):
        fields = format.fields(message)
        if isinstance(fields, TaggedDict) and fields.tag:
            return fields.tag
    return None


def find_retry_state(messages: Sequence[T], format: MessageFormat[T]) -> RetryState:
    """Returns the RetryState that an earlier plugin began for these messages, or else a new one."""
    earlier = find_tag(messages, format)
    return earlier.request.attempts if earlier else RetryState()


def written_history(messages: Sequence[T], format: MessageFormat[T]) -> list[Message]:
    """Returns the messages of `written_newest_first`, oldest first."""
    return list(written_newest_first(messages, format))[::-1]


def written_newest_first(messages: Sequence[T], format: MessageFormat[T]) -> Iterator[Message]:
    """Yields a history as its speakers wrote it, without the text that unlost added for a request.

    An app may keep a built request as its history. Each message that is still as it was built is replaced by the
    messages that it was built from. Any other is only converted.
    """
    built: Sequence[Message] = ()
    layout: Layout = []
    position = 0  # Where the message at hand stood in `built`.
    for message in reversed(messages):
        tag = find_tag([message], format)
        if tag and tag.layout:  # This message ended a request.
            built, layout, position = tag.messages, tag.layout, len(tag.layout)
        position -= 1
        if position >= 0 and built[position].role != "system" and format.is_unchanged(message, built[position]):
            yield from reversed(_as_written(layout[position]))
        else:
            yield format.to_core(message)


def _as_written(pieces: Sequence[Piece]) -> list[Message]:
    """Returns the real messages among the pieces of one built message, uncut and without restated text."""
    written = []
    for region, part, turn in pieces:
        if not isinstance(part, CountedMessage) or region == "filler" or is_stand_in(part):
            continue
        if turn and turn.user and part is turn.edited:
            part = turn.user
        written.append(part.whole.message)
    return written
