"""Puts an app's own messages into a prompt.

A frame is everything in a request that did not come from memory's history: the system message, few-shot examples, a new
question, and a template's text around that question. With no memory, the frame is the whole request.
"""

from bisect import bisect_left
from collections.abc import Collection, Mapping, Sequence
from dataclasses import field, replace
from itertools import chain

from unlost.messages.message import FORGOTTEN, Message
from unlost.prompt.parts import CountedMessage, Span, Turn
from unlost.prompt.prompt import PlacedMessage, Prompt
from unlost.prompt.turns import is_stand_in, starts_turn, turns_of
from unlost.support.values import value_class
from unlost.tokens import TokenCounter

BY_THE_APP = "changed or removed by the app"
"""The reason that is recorded for a stored message that the app did not send as it was."""


@value_class()
class Frame:
    """All that an app's request holds besides memory's history. None of it is stored as a message."""

    system: Message | None = None
    examples: tuple[Message, ...] = ()
    """The other messages that stand before the history."""
    new: tuple[Message, ...] = ()
    """The messages that follow the history: a question that is not stored yet, or the steps of a tool loop."""
    placed: tuple[PlacedMessage, ...] = ()
    """The messages that belong to no turn. They are not counted until the frame is applied."""
    around: tuple[str, str] = ("", "")
    """The text that the app has put before and after the current question."""
    edits: Mapping[str, Message | None] = field(default_factory=dict)
    """What the app sends in place of a stored message, by that message's key. None means that it sends nothing."""

    @staticmethod
    def of(
        opening: Sequence[Message], body: Sequence[Message], *, stored: int = 0, placed: Collection[int] = ()
    ) -> "Frame":
        """Returns the frame of a request that has been split where its history begins.

        Args:
            opening: The messages before the history.
            body: The messages from the history on.
            stored: How many leading messages of `body` come before the new ones.
            placed: The indexes of the messages in `body` that belong to no turn. System messages need not be listed.
        """
        system_count = leading_systems(opening)
        further_systems = [PlacedMessage(_uncounted(message), turns_back=None) for message in opening[1:system_count]]
        systems_in_body = [index for index, message in enumerate(body) if message.role == "system"]
        placed = {*placed, *systems_in_body}
        return Frame(
            system=opening[0] if system_count else None,
            examples=tuple(opening[system_count:]),
            new=tuple(body[index] for index in range(stored, len(body)) if index not in placed),
            placed=(*further_systems, *_places(body, placed)),
        )

    @staticmethod
    def around_history(messages: Sequence[Message]) -> "Frame":
        """Returns the frame of only the system messages, for a list whose other messages memory will supply."""
        system_count = leading_systems(messages)
        body = messages[system_count:]
        return Frame.of(messages[:system_count], body, stored=len(body))

    @property
    def question(self) -> Message | None:
        """The last user message that is not stored."""
        return next(filter(starts_turn, reversed(self.new)), None)

    @property
    def messages(self) -> list[Message]:
        """All the frame's messages but the system message and the edits."""
        return [*self.examples, *(placed.item.message for placed in self.placed), *self.new]

    def within(self, outer: "Frame") -> "Frame":
        """Combines this frame with the one that the app has since put around the request that was built from it."""
        before, after = self.around
        outer_before, outer_after = outer.around
        return Frame(
            system=outer.system,
            examples=(*outer.examples, *self.examples),
            new=(*self.new, *outer.new),
            placed=(*outer.placed, *self.placed),
            around=(outer_before + before, after + outer_after),
            edits=self.edits,
        )


def leading_systems(messages: Sequence[Message]) -> int:
    """Returns how many system messages the list begins with."""
    for index, message in enumerate(messages):
        if message.role != "system":
            return index
    return len(messages)


def apply_frame(prompt: Prompt, frame: Frame, words: str | None, *, counting: bool = True) -> Prompt:
    """Returns the prompt with the frame's messages in it. The caller sets the system message itself.

    Args:
        words: The user's own words, if the question may hold other text around them.
        counting: False where no limit applies. The messages then count as 0 tokens, which saves tokenizing them.
    """
    counter = prompt.counter

    def counted(message: Message) -> CountedMessage:
        return CountedMessage.of(message, counter) if counting else _uncounted(message)

    prompt = replace(prompt, turns=prompt.shown, incoming=False)
    if frame.edits:
        prompt = _with_app_edits(prompt, frame.edits)
    turns = _with_new_messages(prompt.turns, [counted(message) for message in frame.new], counter)
    if frame.question and words:
        turns = (*turns[:-1], _with_words_located(turns[-1], words))
    if any(frame.around):
        turns = (*turns[:-1], _with_text_around(turns[-1], *frame.around, counter))
    return replace(
        prompt,
        examples=turns_of([counted(message) for message in frame.examples], counter),
        turns=turns,
        placed=tuple(placed._replace(item=counted(placed.item.message)) for placed in frame.placed),
    )


def _uncounted(message: Message) -> CountedMessage:
    return CountedMessage(0, 0, message, 0)


def _places(body: Sequence[Message], placed: Collection[int]) -> list[PlacedMessage]:
    """Returns where each of the placed messages stands among the turns that the other messages form."""
    if not placed:
        return []
    others = [index for index in range(len(body)) if index not in placed]
    turn_starts = [position for position, index in enumerate(others) if starts_turn(body[index])]
    places = []
    for index in sorted(placed):
        others_before = bisect_left(others, index)
        # A placed message goes with the turn of the message that follows it.
        turns_begun = bisect_left(turn_starts, others_before + 1)
        turn_start = turn_starts[turns_begun - 1] if turns_begun else 0
        turns_back = len(turn_starts) - turns_begun
        places.append(PlacedMessage(_uncounted(body[index]), turns_back, offset=others_before - turn_start))
    return places


def _with_new_messages(
    turns: tuple[Turn, ...], new: Sequence[CountedMessage], counter: TokenCounter
) -> tuple[Turn, ...]:
    """Appends messages to the history. Those before the first question continue its last turn."""
    if not new:
        return turns
    if not turns and all(item.message.role == "tool" for item in new):
        return (Turn(None, tuple(new)),)  # These results answer calls that the provider has stored.
    if not turns or starts_turn(new[0].message):
        return (*turns, *turns_of(new, counter))

    last = turns[-1]
    question = [last.user] if last.user else []
    steps = [item for item in last.rest if not is_stand_in(item)]  # The real results may be among the new messages.
    regrouped = turns_of([*question, *steps, *new], counter)
    if not regrouped:
        return turns
    return (*turns[:-1], replace(last, rest=regrouped[0].rest), *regrouped[1:])


def _with_app_edits(prompt: Prompt, edits: Mapping[str, Message | None]) -> Prompt:
    """Replaces or removes the stored messages that the app has edited for this request."""
    items: list[CountedMessage] = []
    changed: list[CountedMessage] = []
    for item in chain.from_iterable(turn.items for turn in prompt.turns):
        # The app's copy of an erased message still has its text, so that copy is never used.
        if item.key is None or item.key not in edits or item.message.text == FORGOTTEN:
            items.append(item)
            continue
        changed.append(item)
        if replacement := edits[item.key]:
            items.append(CountedMessage.of(replacement, prompt.counter)._replace(key=item.key))
    turns = turns_of(items, prompt.counter)

    # A question that the app has only put text around is still the stored one.
    stored = prompt.turns[-1].user if prompt.turns else None
    edited = turns[-1].user if turns else None
    if stored and edited and stored in changed and edited.key == stored.key:
        words = stored.whole.message.text.strip()
        if words and words in edited.message.text:
            changed.remove(stored)
            current = replace(turns[-1], user=edited._replace(seq=stored.seq, at=stored.at))
            turns = (*turns[:-1], _with_words_located(current, words))
    return replace(prompt, turns=turns).with_left_out(changed, BY_THE_APP)


def _with_words_located(turn: Turn, words: str) -> Turn:
    """Notes where the user's own words stand in the turn's user message."""
    text = turn.user.message.text if turn.user else ""
    words = words.strip()
    if not words or text.strip() == words:
        return turn
    return replace(turn, edits=turn.edits._replace(question=_last_place(text, words)))


def _last_place(text: str, words: str) -> Span | None:
    """Returns the last place of `words` in `text`, preferably not inside a longer word: "no" is also in "do not"."""
    last = text.rfind(words)
    if last < 0:
        return None
    start = last
    while start >= 0:
        end = start + len(words)
        neighbours = text[max(0, start - 1) : start] + text[end : end + 1]
        if not any(neighbour.isalnum() for neighbour in neighbours):
            return start, end
        start = text.rfind(words, 0, start)
    return last, last + len(words)


def _with_text_around(turn: Turn, before: str, after: str, counter: TokenCounter) -> Turn:
    """Puts more of the app's text around the turn's user message."""
    if turn.user is None:
        return turn
    length = len(turn.user.message.text)
    start, end = turn.edits.question or (0, length)
    message = turn.user.message.spliced(length, length, after).spliced(0, 0, before)
    user = turn.user._replace(message=message, tokens=counter.message(message), trim=None)
    return replace(turn, user=user).with_edits(counter, question=(len(before) + start, len(before) + end))
