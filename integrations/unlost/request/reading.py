"""Reads an app's messages, and finds the frame in them: everything that did not come from memory's history."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from unlost.messages.message import Message
from unlost.prompt.framing import Frame, leading_systems
from unlost.prompt.turns import starts_turn
from unlost.request.formats import MessageFormat
from unlost.request.pending import PendingRequest

T = TypeVar("T")


class RequestReader(Generic[T]):
    """Converts the messages of one request, and remembers the app's own object for each.

    A message is converted only when it is needed. Most of a history from memory is only compared.
    """

    def __init__(self, messages: Sequence[T], format: MessageFormat[T]) -> None:
        self._messages = messages
        self._format = format
        self._converted: dict[int, Message] = {}
        """The messages that have been converted so far, by their index."""
        self._originals: dict[int, T] = {}
        """The app's object for each of the core's messages that says the same, by the `id` of the core's."""

    def all(self) -> list[Message]:
        """Returns all the messages, converted to the core's."""
        return self._read(0, len(self._messages))

    def in_format(self, messages: Sequence[Message]) -> list[T]:
        """Converts messages to the framework's. One that came from the app is given back as the app's own object."""
        from_core = self._format.from_core
        if not self._originals:
            return list(map(from_core, messages))
        originals = map(self._originals.get, map(id, messages))
        pairs = zip(originals, messages, strict=True)
        return [from_core(message) if original is None else original for original, message in pairs]

    def frame_of_all(self, examples: int) -> Frame:
        """Returns all the messages as a frame, for a request that has no history from memory.

        Args:
            examples: How many leading user turns are known to be few-shot examples.
        """
        messages = self.all()
        questions = _question_indexes(messages)
        last_question = len(questions) - 1  # That one is never an example.
        examples = min(examples, last_question)
        while examples < last_question and messages[questions[examples]].data.get("name") == "example_user":
            examples += 1
        start = questions[examples] if examples > 0 else leading_systems(messages)

        # A summary that the framework wrote looks like a user turn, but it must never be dropped as one.
        summaries = [index for index in questions[:-1] if self._format.is_summary(self._messages[index])]
        placed = [index - start for index in summaries if index >= start]
        return Frame.of(messages[:start], messages[start:], placed=placed)

    def frame_around(self, earlier: PendingRequest) -> Frame | None:
        """Returns what the app has put around an earlier request's messages, or None if they have not arrived intact.

        They still count as intact if the app has replaced the system message, or has put text or other messages on
        either side of the question.
        """
        history, current = _history_and_current_turn(earlier)
        if not history:
            return self._frame_at(None, current, earlier)
        spare = len(self._messages) - len(history) - len(current)
        for start in range(spare + 1):
            if not self._matches(start, history):
                continue
            if frame := self._frame_at(range(start, start + len(history)), current, earlier):
                return frame
        return None

    def _frame_at(self, history: range | None, current: Sequence[Message], earlier: PendingRequest) -> Frame | None:
        """Returns the frame, given where the earlier request's history stands in these messages.

        Args:
            history: The indexes of that history, or None if the earlier request had none.
            current: The earlier request's question and the steps after it. It is empty if the app adds the question.
        """
        end = history.stop if history else 0
        rest = self._read(end, len(self._messages))
        if current:
            return self._frame_with_known_question(history, rest, current)

        questions = _question_indexes(rest)
        if not questions:
            return self._frame_with_no_question(history, rest, earlier)
        words = _awaited_words(earlier)
        matching = [index for index in questions if words in rest[index].text]
        question = (matching or questions)[-1]
        # Its neighbours can be told from the question only if the user's own words were found.
        beside = _user_messages_beside(rest, question) if words and matching else range(question, question + 1)
        opening, first = self._opening(history, rest, beside)
        return Frame.of(opening, rest[first:], placed=[index - first for index in beside if index != question])

    def _frame_with_known_question(
        self, history: range | None, rest: Sequence[Message], current: Sequence[Message]
    ) -> Frame | None:
        """Returns the frame if `rest`, the messages after the history, hold the earlier request's current turn."""
        end = history.stop if history else 0
        steps = current[1:]
        with_words = [index for index in _question_indexes(rest) if current[0].text in rest[index].text]
        matching = [index for index in with_words if self._matches(end + index + 1, steps)]
        if not matching:
            return None
        # If the question has had an answer, a later match is a later turn that asks the same again.
        question = matching[0] if steps and history else matching[-1]
        around = self._text_around(end + question, current[0])
        if around is None:
            return None

        beside = _user_messages_beside(rest, question)
        opening, first = self._opening(history, rest, beside)
        neighbours = [index for index in beside if index != question]
        between = range(first, beside.start)  # No turn can come between the history and its own question.
        placed = [index - first for index in (*neighbours, *between)]
        frame = Frame.of(opening, rest[first:], stored=question + len(current) - first, placed=placed)
        return replace(frame, around=around)

    def _frame_with_no_question(self, history: range | None, rest: Sequence[Message], earlier: PendingRequest) -> Frame:
        """Returns the frame when no user turn follows the history. The rest then continues the history's last turn."""
        if history is None:
            return Frame.of(rest, ())
        shown = earlier.prompt.shown
        last_turn = [item.message for item in shown[-1].items] if shown else []
        return Frame.of(self._read(0, history.start), [*last_turn, *rest], stored=len(last_turn))

    def _opening(self, history: range | None, rest: Sequence[Message], beside: range) -> tuple[Sequence[Message], int]:
        """Returns the messages that stand before the conversation, and the index in `rest` from which it goes on."""
        if history is None:  # With no history to mark where the conversation begins, the question marks it.
            return rest[: beside.start], beside.start
        return self._read(0, history.start), 0

    def _text_around(self, index: int, question: Message) -> tuple[str, str] | None:
        """Returns the text that the app has put before and after the question, or None if it changed anything else."""
        if self._matches(index, [question]):
            return "", ""
        given = self._converted[index]
        if not question.text or given.text == question.text or given.attachments != question.attachments:
            return None
        before, _, after = given.text.rpartition(question.text)
        return before, after

    def _matches(self, start: int, built: Sequence[Message]) -> bool:
        """Says whether the app's messages from `start` on are the `built` ones. If so, it remembers their objects."""
        given = self._messages[start : start + len(built)]
        if len(given) < len(built) or not all(map(self._format.is_unchanged, given, built)):
            return False
        self._originals.update(zip(map(id, built), given, strict=True))
        return True

    def _read(self, start: int, stop: int) -> list[Message]:
        for index in range(start, stop):
            if index not in self._converted:
                original = self._messages[index]
                message = self._format.to_core(original)
                self._converted[index] = message
                self._originals[id(message)] = original
        return [self._converted[index] for index in range(start, stop)]


def _question_indexes(messages: Sequence[Message]) -> list[int]:
    return [index for index, message in enumerate(messages) if starts_turn(message)]


def _history_and_current_turn(earlier: PendingRequest) -> tuple[Sequence[Message], Sequence[Message]]:
    """Splits a built request, less its system message, before its question. It may have been built without one."""
    prompt = earlier.prompt
    built = earlier.messages[1:] if prompt.system else earlier.messages
    if not prompt.turns or prompt.incoming or prompt.turns[-1].user is None:
        return built, []
    question = next(index for index in reversed(range(len(built))) if starts_turn(built[index]))
    return built[:question], built[question:]


def _awaited_words(earlier: PendingRequest) -> str:
    """Returns the question that memory kept room for, or "" if it was told none."""
    return earlier.prompt.turns[-1].words.strip() if earlier.prompt.incoming else ""


def _user_messages_beside(messages: Sequence[Message], index: int) -> range:
    """Returns the unbroken run of user and system messages around `index`, from its first user message on."""

    def is_in_run(message: Message) -> bool:
        return starts_turn(message) or message.role == "system"

    start = index
    while start > 0 and is_in_run(messages[start - 1]):
        start -= 1
    stop = index + 1
    while stop < len(messages) and is_in_run(messages[stop]):
        stop += 1
    return range(start + leading_systems(messages[start:]), stop)
