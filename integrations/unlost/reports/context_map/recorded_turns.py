"""Rebuilds the turns of a recorded prompt from the stored messages that its record names."""

from bisect import bisect_left, bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from unlost.memory.window.recording import Record
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage, Trim, Turn
from unlost.prompt.trimming import apply_trim
from unlost.prompt.turns import starts_turn, turn_of
from unlost.reports.context_map import older_records
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import Cut

_NEW_QUESTION = 0
"""The seq by which a record's edits name the question that was not stored yet."""


class RecordedTurns:
    """Rebuilds the turns of any prompt of one conversation."""

    def __init__(self, messages: Mapping[int, CountedMessage]) -> None:
        """`messages` are the conversation's user, assistant and tool messages by their seqs, in order."""
        self._by_seq = messages
        self._seqs = list(messages)
        self._messages = list(messages.values())
        self._shortened: dict[str, CountedMessage] = {}
        """Many prompts show a message cut in the same way, so each cut is made once."""

    def rebuild(self, record: Record, counter: TokenCounter) -> tuple[Turn, ...]:
        """Returns the prompt's history, and then its new question if it had one."""
        queue = self._queue(record)
        if record.leads:
            queue = older_records.with_shortened_answers(queue, record, counter)
        edits = {edit["seq"]: edit for edit in record.edits}

        turns = []
        for turn in group_into_turns(queue):
            is_stored = turn.user is not None and turn.user.seq > 0
            edit = edits.get(turn.items[0].seq) if is_stored else None
            turns.append(_with_edit(turn, edit, counter))
        if record.query is not None:
            steps = tuple(map(unstored_message, record.steps))
            new_turn = Turn(self._question(record.query, record.tokens.get("question", 0)), steps)
            turns.append(_with_edit(new_turn, edits.get(_NEW_QUESTION), counter))
        return tuple(turns)

    def _question(self, query: int | str, tokens: int) -> CountedMessage:
        message = self._by_seq[query].message if isinstance(query, int) else Message.of("user", query)
        return CountedMessage(0, 0, message, tokens)

    def _queue(self, record: Record) -> list[CountedMessage]:
        seqs: list[int] = []
        queue: list[CountedMessage] = []
        for first, last in record.queue:
            within = slice(bisect_left(self._seqs, first), bisect_right(self._seqs, last))
            seqs += self._seqs[within]
            queue += self._messages[within]
        for cut in record.cuts:
            queue[bisect_left(seqs, cut["seq"])] = self._cut_message(cut)
        # The last stand-in is inserted first, so that the indexes in `seqs` stay true for the others.
        for stand_in in reversed(record.stand_ins):
            queue.insert(bisect_right(seqs, stand_in["after"]), unstored_message(stand_in))
        return queue

    def _cut_message(self, cut: Mapping[str, Any]) -> CountedMessage:
        key = repr(cut)
        if key not in self._shortened:
            item = self._by_seq[cut["seq"]]
            trim = Trim(
                whole=item._replace(tokens=cut["full_tokens"]),
                text=_cut_from_list(cut.get("text")),
                arguments=_cut_from_list(cut.get("arguments")),
                without_media=cut.get("without_media", False),
                without_reasoning=cut.get("without_reasoning", False),
            )
            message = apply_trim(item.message, trim)
            self._shortened[key] = item._replace(message=message, tokens=cut["tokens"], trim=trim)
        return self._shortened[key]


def unstored_message(fields: Mapping[str, Any]) -> CountedMessage:
    """Reads a message that a record spells out, because it is not on the tape."""
    return CountedMessage(0, 0, Message.parse(fields["message"]), fields["tokens"])


def group_into_turns(items: Sequence[CountedMessage]) -> tuple[Turn, ...]:
    starts = [index for index, item in enumerate(items) if index == 0 or starts_turn(item.message)]
    return tuple(turn_of(items[start:end]) for start, end in pairwise([*starts, len(items)]))


def _with_edit(turn: Turn, edit: Mapping[str, Any] | None, counter: TokenCounter) -> Turn:
    """Returns the turn with the text that the app and consolidation had added to its user message."""
    user = turn.user
    if edit is None or user is None:
        return turn

    question_span = None
    if "around" in edit:
        app_before, app_after = edit["around"]
        words = user.message.text.strip()
        question_span = (len(app_before), len(app_before) + len(words))
        surrounded = user.message.spliced(0, len(user.message.text), app_before + words + app_after)
        user = user._replace(message=surrounded)
    edited = Turn(user, turn.rest).with_edits(
        counter,
        question=question_span,
        cuts=tuple(map(_cut_from_list, edit.get("cuts", [None, None, None]))),
        before=edit.get("before", ""),
        after=edit.get("after", ""),
        closing=edit.get("closing", ""),
    )
    return replace(edited, edited=edited.items[0]._replace(tokens=edit["tokens"]))


def _cut_from_list(fields: Sequence[Any] | None) -> Cut | None:
    return Cut(*fields) if fields else None
