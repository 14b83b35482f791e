"""How a later stage learns that a prompt came from memory, and under which limit.

Between memory and the model, frameworks copy messages, format them as templates and pass them between tasks.
Only the text survives all of that. So memory files a note under the text of each prompt's first and last
message, and a stage that adds to a prompt looks the note up.
"""

import threading
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field

from unlost.messages import Message
from unlost.tokens import TokenCounter

_KEPT = 4096


@dataclass(slots=True)
class Claims:
    """Room that later stages need in one conversation's prompts. Memory leaves it free from the next turn on."""

    _tokens: dict[str, int] = field(default_factory=dict)

    def claim(self, stage: str, tokens: int) -> None:
        """A stage's claim only grows, so that the queue is not evicted anew with each swing."""
        self._tokens = {**self._tokens, stage: max(tokens, self._tokens.get(stage, 0))}

    @property
    def total(self) -> int:
        return sum(self._tokens.values())


@dataclass(frozen=True, slots=True)
class Note:
    limit: int
    """The budget that memory worked to."""
    used: int
    """How much of it the prompt took, with the incoming question and any system prompt and tools it was told of."""
    counter: TokenCounter
    claims: Claims
    turn: int = 0
    """How many user turns there have been since the last anchor, counting the current one."""


_notes: OrderedDict[tuple[int, int], Note] = OrderedDict()
_lock = threading.Lock()


def leave_note(messages: Sequence[Message], note: Note) -> None:
    spoken = [message for message in messages if message.role != "system"]
    if spoken:
        key = (_mark(spoken[0]), _mark(spoken[-1]))
        with _lock:
            _notes[key] = note
            _notes.move_to_end(key)
            if len(_notes) > _KEPT:
                _notes.popitem(last=False)


def find_note(messages: Sequence[Message]) -> Note | None:
    """The note on the memory prompt that `messages` contain, if they contain one."""
    spoken = [message for message in messages if message.role != "system"]
    marks = [_mark(message) for message in spoken]
    # Memory's prompt ends in the current turn, or with the answer just before its question.
    asked = max((index for index, message in enumerate(spoken) if message.role == "user"), default=0)
    earliest = asked - (asked > 0 and spoken[asked - 1].role == "assistant")
    # A template may put a few examples before the history.
    for start, first in enumerate(marks[:16]):
        for last in reversed(marks[max(start, earliest) :]):
            if note := _notes.get((first, last)):
                return note
    return None


def _mark(message: Message) -> int:
    return hash(message.text)
