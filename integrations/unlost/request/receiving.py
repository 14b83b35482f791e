"""Reads a framework's messages: as a request by themselves, or as the frame around what an earlier plugin built."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from unlost.messages.message import Message
from unlost.prompt.framing import Frame, leading_systems
from unlost.prompt.turns import starts_turn
from unlost.request.formats import MessageFormat
from unlost.request.pending import PendingRequest

T = TypeVar("T")


class Receiver(Generic[T]):
    """Reads one request, and remembers the app's own object for each message that it has read."""

    def __init__(self, messages: Sequence[T], format: MessageFormat[T]) -> None:
        self._messages = messages
        self._format = format
        self._read: dict[int, Message] = {}
        """By index. Most of a history from memory is only compared, and never read."""
        self._originals: dict[int, T] = {}
        """The app's object for each of the core's messages that was made of it, or that it was made of, by its id."""

    def in_format(self, messages: Sequence[Message]) -> list[T]:
        """Each as the app's own object, if it has one, and otherwise converted."""
        if not self._originals:
            return list(map(self._format.from_core, messages))
        originals = map(self._originals.get, map(id, messages))
        pairs = zip(originals, messages, strict=True)
        return [self._format.from_core(message) if own is None else own for own, message in pairs]

    def all(self) -> list[Message]:
        return self._range(0, len(self._messages))

    def whole(self, examples: int) -> Frame:
        """All the messages, as a frame around no history. `examples` is a number of leading user turns."""
        messages = self.all()
        questions = [index for index, message in enumerate(messages) if starts_turn(message)]
        examples = min(examples, len(questions) - 1)
        while examples < len(questions) - 1 and messages[questions[examples]].data.get("name") == "example_user":
            examples += 1
        start = questions[examples] if examples > 0 else leading_systems(messages)
        summaries = [index - start for index in questions[:-1] if self._format.is_summary(self._messages[index])]
        return Frame.of(messages[:start], messages[start:], placed=[index for index in summaries if index >= 0])

    def around(self, earlier: PendingRequest) -> Frame | None:
        """What the app has put around an earlier request's messages. None if they have not arrived intact.

        The system message may have been replaced, and the question may have text or other messages on either side.
        """
        built = earlier.messages[1:] if earlier.prompt.system else earlier.messages
        asked = len(built)
        if earlier.prompt.turns and not earlier.prompt.incoming and earlier.prompt.turns[-1].user:
            asked = next(index for index in reversed(range(len(built))) if starts_turn(built[index]))
        history, current = built[:asked], built[asked:]
        if not history:
            return self._from_question(None, 0, current, earlier)
        for start in range(len(self._messages) - len(built) + 1):
            if self._holds(start, history) and (frame := self._from_question(start, len(history), current, earlier)):
                return frame
        return None

    def _from_question(
        self, start: int | None, length: int, current: Sequence[Message], earlier: PendingRequest
    ) -> Frame | None:
        """The frame, if the history stands at `start`. `current` is the earlier request's question and its steps."""
        end = 0 if start is None else start + length
        rest = self._range(end, len(self._messages))
        words = current[0].text if current else _awaited_words(earlier)
        questions = [index for index, message in enumerate(rest) if starts_turn(message)]
        asking = [index for index in questions if words in rest[index].text]
        around = ("", "")
        if current:
            asking = [index for index in asking if self._holds(end + index + 1, current[1:])]
            if not asking:
                return None
            # With an answer after it, the same words may be asked again in a later turn.
            asked = asking[0] if len(current) > 1 and start is not None else asking[-1]
            if (found := self._text_around(end + asked, current[0])) is None:
                return None
            around = found
        elif questions:
            asked = (asking or questions)[-1]
        elif start is None:
            return Frame.of(rest, ())
        else:
            last_turn = [item.message for turn in earlier.prompt.shown[-1:] for item in turn.items]
            return Frame.of(self._range(0, start), [*last_turn, *rest], stored=len(last_turn))

        beside = _user_messages_beside(rest, asked) if current or (words and asking) else range(asked, asked + 1)
        if start is None:  # With no history to mark the place, the question does.
            opening, first = rest[: beside.start], beside.start
        else:
            opening, first = self._range(0, start), 0
        placed = [index for index in beside if index != asked]
        if current:  # Nothing can come between the history and its own question but what is placed there.
            placed += range(first, beside.start)
        stored = asked + len(current) - first if current else 0
        frame = Frame.of(opening, rest[first:], stored=stored, placed=[index - first for index in placed])
        return replace(frame, around=around)

    def _text_around(self, index: int, question: Message) -> tuple[str, str] | None:
        """None if the app has changed more of the question than that."""
        if self._holds(index, [question]):
            return "", ""
        given = self._read[index]
        if not question.text or given.text == question.text or given.attachments != question.attachments:
            return None
        before, _, after = given.text.rpartition(question.text)
        return before, after

    def _holds(self, start: int, built: Sequence[Message]) -> bool:
        given = self._messages[start : start + len(built)]
        if len(given) < len(built) or not all(map(self._format.is_unchanged, given, built)):
            return False
        self._originals.update(zip(map(id, built), given, strict=True))
        return True

    def _range(self, start: int, stop: int) -> list[Message]:
        for index in range(start, stop):
            if index not in self._read:
                self._read[index] = self._format.to_core(self._messages[index])
                self._originals[id(self._read[index])] = self._messages[index]
        return [self._read[index] for index in range(start, stop)]


def _awaited_words(earlier: PendingRequest) -> str:
    """The question that memory kept room for, if it was told one."""
    return earlier.prompt.turns[-1].words.strip() if earlier.prompt.incoming else ""


def _user_messages_beside(messages: Sequence[Message], index: int) -> range:
    """The run of user and system messages that this one stands in, from its first user message on."""
    start, stop = index, index + 1
    while start and (starts_turn(messages[start - 1]) or messages[start - 1].role == "system"):
        start -= 1
    while stop < len(messages) and (starts_turn(messages[stop]) or messages[stop].role == "system"):
        stop += 1
    return range(start + leading_systems(messages[start:]), stop)
