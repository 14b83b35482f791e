"""Tells memory what a model really got, so that the prompt can be stored with the reply and inspected later."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from unlost.messages.message import Message
from unlost.prompt.framing import BY_THE_APP, apply_frame
from unlost.prompt.parts import CountedMessage, Section, Turn
from unlost.prompt.passages import NO_PASSAGES
from unlost.prompt.prompt import Prompt
from unlost.prompt.rendering import layout_of, render
from unlost.request.formats import MessageFormat
from unlost.request.pending import PendingRequest
from unlost.request.reading import RequestReader
from unlost.request.tags import find_tag

T = TypeVar("T")


def record_built(pending: PendingRequest, earlier: PendingRequest | None) -> None:
    """Records a request that `build_request` has just built, if memory has a part in it."""
    request = pending.request
    if request.memory is None:
        return
    if request.frame:
        request.memory.record(pending.prompt, is_whole_request=not request.history_only)
    elif earlier and earlier.request.frame:
        # The app has changed memory's history, so the request was fitted as plain messages.
        arrived = _what_is_left(earlier.prompt, pending.messages)
        if earlier.owed_passages.texts:
            arrived = replace(arrived, passages=pending.prompt.passages)
        request.memory.record(arrived, is_whole_request=not earlier.request.history_only)


def record_sent(messages: Sequence[T], format: MessageFormat[T], earlier: PendingRequest) -> None:
    """Records the messages that a model got, if the app put them together or changed them after the last plugin."""
    memory = earlier.request.memory
    if memory is None or earlier.request.frame is None:
        return
    was_whole_request = not earlier.request.history_only
    is_as_built = len(messages) == len(earlier.messages) and find_tag(messages[-1:], format) is earlier
    if is_as_built and was_whole_request:
        return

    reader = RequestReader(messages, format)
    frame = reader.frame_around(earlier)
    if frame is None:
        memory.record(_what_is_left(earlier.prompt, reader.all()), is_whole_request=was_whole_request)
    elif not was_whole_request:
        words = earlier.prompt.turns[-1].words if earlier.prompt.incoming else None
        prompt = apply_frame(earlier.prompt, frame, words)
        system = CountedMessage.of(frame.system, prompt.counter) if frame.system else None
        memory.record(replace(prompt, system=system), is_whole_request=True)


def _what_is_left(prompt: Prompt, arrived: Sequence[Message]) -> Prompt:
    """Returns the prompt without the parts that the app has removed or edited on their way into `arrived`."""
    missing = _missing_parts(prompt, arrived)
    missing_ids = {id(part) for part in missing}

    def if_kept(part: T) -> T | None:
        return None if id(part) in missing_ids else part

    def all_kept(parts: Iterable[T]) -> tuple[T, ...]:
        return tuple(part for part in parts if id(part) not in missing_ids)

    def kept_turns(turns: Iterable[Turn]) -> tuple[Turn, ...]:
        kept = []
        for turn in turns:
            rest = all_kept(turn.rest)
            if turn.user and id(turn.items[0]) not in missing_ids:
                kept.append(replace(turn, rest=rest))
            elif rest:
                kept.append(Turn(None, rest))
        return tuple(kept)

    lost_passages = any(id(section) in missing_ids for section in prompt.passages.sections.values())
    left = replace(
        prompt,
        passages=NO_PASSAGES if lost_passages else prompt.passages,
        system=if_kept(prompt.system),
        examples=kept_turns(prompt.examples),
        head=all_kept(prompt.head),
        summary=if_kept(prompt.summary),
        earlier=if_kept(prompt.earlier),
        turns=kept_turns(prompt.turns),
        recalled=if_kept(prompt.recalled),
        tail=all_kept(prompt.tail),
        placed=tuple(placed for placed in prompt.placed if id(placed.item) not in missing_ids),
    )
    return left.with_left_out([part for part in missing if isinstance(part, CountedMessage)], BY_THE_APP)


def _missing_parts(prompt: Prompt, arrived: Sequence[Message]) -> list[CountedMessage | Section]:
    """Returns the parts of each message that has not arrived. Of equal messages, the newest count as arrived."""
    layout = layout_of(prompt)
    unmatched = Counter((message.role, message.text) for message in arrived)
    missing: list[CountedMessage | Section] = []
    for pieces, message in zip(reversed(layout), reversed(render(layout)), strict=True):
        if unmatched[message.role, message.text] > 0:
            unmatched[message.role, message.text] -= 1
        else:
            missing += [piece.part for piece in pieces]
    return missing
