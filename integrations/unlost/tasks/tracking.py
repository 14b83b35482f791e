"""Decides which task each turn belongs to, from who spoke, who asked, what ran and what the turns share.

A turn does one of three things:

- It **adds** a piece to a task: it replies to the assistant's question, or states a detail after an early answer.
- It **opens** a task: it is a complete question or request.
- It only **follows** the task in hand. An edit and a remark do, and so does any turn that the rules cannot read.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import dropwhile

from unlost.tasks.cues import INQUIRES
from unlost.tasks.exchanges import Exchange
from unlost.tasks.reading import Reading
from unlost.tasks.subjects import keywords_of, word_count

Related = Callable[[str, str], bool | None]
"""Says whether two texts are about one subject, or None if it cannot tell."""

_REACH = 16
"""How many turns back a task can be taken up again."""
_SHORT_REPLY = 8
"""In words."""
_FEW_WORDS = 2
"""A reply with no more telling words than this has no subject of its own."""


@dataclass(frozen=True, slots=True)
class Task:
    """The task that one turn belongs to, up to and including that turn. Turns are given by their indexes."""

    turns: tuple[int, ...]
    pieces: tuple[int, ...]
    """The request that the turn surely adds to, the pieces added since, and the turn. Otherwise the turn alone."""


def tasks_of(exchanges: Sequence[Exchange], related: Related | None = None, *, goes_on: bool = False) -> list[Task]:
    """The task of each turn. No turn's task depends on a later turn.

    Args:
        exchanges: the turns, oldest first.
        related: an embedder's judgement, which is asked for only where the rules are in doubt.
        goes_on: whether the app knows that the last turn opens no new task.
    """
    tracker = _Tracker([Reading(exchange) for exchange in exchanges], related)
    for index in range(len(exchanges)):
        tracker.tasks.append(tracker.task_of(index, may_open=not goes_on or index < len(exchanges) - 1))
    return tracker.tasks


class _Tracker:
    def __init__(self, readings: Sequence[Reading], related: Related | None) -> None:
        self._readings = readings
        self._related = related
        self.tasks: list[Task] = []

    def task_of(self, index: int, *, may_open: bool) -> Task:
        turn = self._readings[index]
        alone = Task((index,), (index,))
        own = self._same_speakers_turns(index)
        earlier = [before for before in own if self._is_over(before) or not self._readings[before].only_thanks]
        if not earlier or (may_open and (turn.stops or turn.only_thanks)):
            return alone

        added_to = own[0] if self._replies(turn, own[0]) else self._detailed(turn, earlier)
        if added_to is not None:
            task = self.tasks[added_to]
            return Task((*task.turns, index), (*task.pieces, index))
        previous = earlier[0]
        if self._is_over(previous) or (may_open and self._opens(turn, previous)):
            return alone
        return Task((*self.tasks[previous].turns, index), (index,))

    def _replies(self, turn: Reading, previous: int) -> bool:
        """Whether the assistant asked for something in particular, and the user replies briefly without asking."""
        before, request = self._readings[previous], self._request_of(previous)
        if turn.asks or not turn.is_brief or turn.makes or turn.edits or self._is_over(previous):
            return False
        if before.consults and before is not request:
            # The user asked for advice on a detail, so the answer was an offer.
            return not turn.requests
        if not before.asked_back or (request.leans and not request.asks and not request.requests):
            return False
        if before.answer_tells and not request.is_repeatable:
            return False  # An action may have been taken as soon as the assistant does anything but ask.
        if turn.requests and not (request.asks or request.requests):
            return False
        if turn.keywords & (keywords_of(before.asked_back) | self._keywords_of(previous)):
            return True

        gives_value = turn.has_figure or turn.has_name
        if before.answer_tells and not INQUIRES.is_in(before.asked_back):
            # An offer closed the answer, and users often ignore those.
            looks_like_reply = gives_value and not turn.requests
        elif turn.requests:
            looks_like_reply = gives_value or turn.leans
        elif word_count(turn.keywords) <= _FEW_WORDS:
            return True
        else:
            looks_like_reply = gives_value or turn.leans or turn.is_terse or turn.size <= _SHORT_REPLY
        return self._is_related(turn, previous, otherwise=looks_like_reply)

    def _detailed(self, turn: Reading, earlier: Sequence[int]) -> int | None:
        """The last piece of the task that the turn states a detail of, although the assistant has answered."""
        if not turn.statements or not turn.is_brief or turn.requests or turn.edits or turn.thanks:
            return None
        earlier = list(dropwhile(self._is_aside, earlier))
        if not earlier:
            return None
        named = self._named(turn, earlier)
        last = earlier[0] if named is None else named
        request = self._request_of(last)
        if not request.is_repeatable or any(self._is_over(index) for index in earlier if index >= last):
            return None
        if turn.asks and not (request.makes and turn.consults):
            return None

        gives_detail = turn.has_figure or turn.requires or (request.makes and turn.names_detail)
        if named is not None:
            is_sure = gives_detail or (named == earlier[0] and not request.makes)
        else:
            is_taking_figures = not request.makes and len(self.tasks[last].pieces) > 1
            is_statement = turn.states or turn.requires or turn.leans or is_taking_figures
            is_sure = gives_detail and turn.is_terse and is_statement
        return last if is_sure else None

    def _named(self, turn: Reading, earlier: Sequence[int]) -> int | None:
        """The last piece of the newest task that the turn names. An older task has to be named by its request."""
        if turn.keywords & self._keywords_of(earlier[0]):
            return earlier[0]
        if turn.leans:
            return None
        return next((index for index in earlier if turn.keywords & self._request_of(index).keywords), None)

    def _opens(self, turn: Reading, previous: int) -> bool:
        """Whether it is a complete question or request, with a subject of its own."""
        if turn.requests and not turn.is_plain:
            return True  # Its "this" is the material that came with it.
        if turn.leans or turn.keywords <= self._keywords_of(previous):
            return False
        if turn.requests or not turn.asks:
            return turn.requests
        # A question goes on with a task that it names or asks advice on, and with facts that led up to no request yet.
        task = [self._readings[index] for index in self.tasks[previous].turns[-_REACH:]]
        if turn.consults or any(turn.keywords & earlier.keywords for earlier in task):
            return False
        first = self._readings[self.tasks[previous].turns[0]]
        return first.asks or first.requests

    def _same_speakers_turns(self, index: int) -> list[int]:
        """The recent ones, newest first. A tool that ran for someone else may have carried out any before it."""
        speaker, found = self._readings[index].exchange.speaker, []
        for before in reversed(range(max(0, index - _REACH), index)):
            exchange = self._readings[before].exchange
            if exchange.speaker == speaker:
                found.append(before)
            elif exchange.acted:
                break
        return found

    def _is_over(self, index: int) -> bool:
        """Whether the task was carried out or withdrawn in this turn."""
        turn = self._readings[index]
        if turn.is_done or (turn.stops and not (turn.requests or turn.asks or turn.asked_back)):
            return True
        return self._request_of(index).orders and turn.answer_tells

    def _is_aside(self, index: int) -> bool:
        """Whether the turn only edits the answer or asks about it, so that the task before it is still in hand."""
        turn, task = self._readings[index], self.tasks[index]
        only_follows = len(task.turns) > len(task.pieces) == 1
        return only_follows and turn.leans and (turn.edits or turn.asks) and not self._is_over(index)

    def _is_related(self, turn: Reading, last: int, *, otherwise: bool) -> bool:
        """The embedder's verdict, if there is one."""
        pieces = [self._readings[piece].text for piece in self.tasks[last].pieces]
        task = " ".join([*pieces, self._readings[last].asked_back])
        verdict = self._related(turn.text, task) if self._related else None
        return otherwise if verdict is None else verdict

    def _request_of(self, index: int) -> Reading:
        return self._readings[self.tasks[index].pieces[0]]

    def _keywords_of(self, index: int) -> frozenset[str]:
        return frozenset().union(*(self._readings[piece].keywords for piece in self.tasks[index].pieces))
