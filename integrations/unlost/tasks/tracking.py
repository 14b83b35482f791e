"""Decides which task each turn belongs to, from who spoke, who asked, what ran and what the turns share.

A turn does one of three things:

- It **adds** a *piece* to a task: it replies to the assistant's question, or states a detail after an early answer.
- It **opens** a task: it is a complete question or request.
- It only **follows** the task in hand. An edit and a remark do, and so does any turn that the rules cannot read.
"""

from collections.abc import Callable, Iterable, Iterator
from itertools import dropwhile

from unlost.tasks.cues import INQUIRES
from unlost.tasks.subjects import keywords_of, word_count
from unlost.tasks.turn_features import TurnFeatures

Related = Callable[[str, str], bool | None]
"""Says whether two texts are about one subject, or None if it cannot tell."""

_MAX_TURNS_BACK = 16
"""How many turns back a task can be taken up again."""
_SHORT_REPLY_WORDS = 8
_FEW_WORDS = 2
"""A turn with no more keywords than this has no subject of its own."""


class Tasks:
    """Groups a conversation's turns into tasks. A turn goes by its index, and a task by that of its last piece.

    No turn's task depends on a later turn. Turns are analysed only as needed, which is mostly the last one or two.

    Args:
        readings: The features of the turns, oldest first.
        related: An embedder's judgement, which is asked for only where the rules are in doubt.
    """

    def __init__(self, readings: Iterable[TurnFeatures], related: Related | None = None) -> None:
        self.readings = list(readings)
        self.last = len(self.readings) - 1
        self._related = related
        self._pieces: dict[int, tuple[int, ...]] = {}
        self._turns: dict[int, tuple[int, ...]] = {}

    def pieces(self, index: int) -> tuple[int, ...]:
        """Returns the request that this turn adds to, the pieces since, and the turn. Any other turn stands alone."""
        if index not in self._pieces:
            added_to = self._task_added_to(index)
            self._pieces[index] = (index,) if added_to is None else (*self.pieces(added_to), index)
        return self._pieces[index]

    def turns(self, index: int) -> tuple[int, ...]:
        """Returns all the turns of this turn's task, up to and including it."""
        if index not in self._turns:
            self._turns[index] = self._turns_with(index, may_open=True)
        return self._turns[index]

    def turns_if_it_goes_on(self, index: int) -> tuple[int, ...]:
        """Does what `turns` does, for a caller that knows that this turn opens no new task."""
        return self._turns_with(index, may_open=False)

    def _turns_with(self, index: int, *, may_open: bool) -> tuple[int, ...]:
        pieces = self.pieces(index)
        if len(pieces) > 1:
            return (*self.turns(pieces[-2]), index)
        previous = next(self._turns_before(index), None)
        if previous is None or self._is_over(previous):
            return (index,)
        if may_open and self._opens_task(self.readings[index], previous):
            return (index,)
        return (*self.turns(previous), index)

    def _task_added_to(self, index: int) -> int | None:
        """Returns the task that this turn adds a piece to, if there is one."""
        turn = self.readings[index]
        previous = next(self._same_speakers_turns(index), None)
        if previous is None or not turn.is_brief:
            return None
        if turn.makes or turn.edits or turn.stops or turn.only_thanks:
            return None
        if self._is_reply(turn, previous):
            return previous
        return self._detailed_task(turn, index)

    def _is_reply(self, turn: TurnFeatures, previous: int) -> bool:
        """Tells whether the assistant asked for something in particular, and the user's turn is a reply to that."""
        before = self.readings[previous]
        if turn.asks or not (before.asked_back or before.consults) or self._is_over(previous):
            return False
        request = self._request_of(previous)
        if before.consults and before is not request:
            # The user asked for advice on a detail, so the answer was an offer.
            return not turn.requests
        has_request = request.asks or request.requests
        if not before.asked_back or (request.leans and not has_request):
            return False
        if before.answer_tells and not request.is_repeatable:
            return False  # An action may have been taken as soon as the assistant does anything but ask.
        if turn.requests and not has_request:
            return False  # This turn is the first request.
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
            looks_like_reply = gives_value or turn.leans or turn.is_terse or turn.size <= _SHORT_REPLY_WORDS
        return self._is_related(turn, previous, otherwise=looks_like_reply)

    def _detailed_task(self, turn: TurnFeatures, index: int) -> int | None:
        """Returns the task that the turn states a detail of, although the assistant has already answered it."""
        if not turn.statements or turn.requests or turn.thanks or (turn.asks and not turn.consults):
            return None
        previous = next(dropwhile(self._is_aside, self._turns_before(index)), None)
        if previous is None:
            return None
        named = self._named_task(turn, previous, index)
        last = previous if named is None else named
        request = self._request_of(last)
        if not request.is_repeatable or (turn.asks and not request.makes):
            return None
        if any(self._is_over(since) for since in self._same_speakers_turns(index) if since >= last):
            return None

        gives_detail = turn.has_figure or turn.requires or (request.makes and turn.names_detail)
        if named is not None:
            is_sure = gives_detail or (last == previous and not request.makes)
        else:
            is_taking_figures = not request.makes and len(self.pieces(last)) > 1
            is_statement = turn.states or turn.requires or turn.leans or is_taking_figures
            is_sure = gives_detail and turn.is_terse and is_statement
        return last if is_sure else None

    def _named_task(self, turn: TurnFeatures, previous: int, index: int) -> int | None:
        """Returns the newest task that shares a keyword with the turn. Of older tasks, only the request counts."""
        if turn.keywords & self._keywords_of(previous):
            return previous
        if turn.leans or not (turn.has_figure or turn.requires or turn.names_detail):
            return None
        for older in self._turns_before(index):
            if turn.keywords & self._request_of(older).keywords:
                return older
        return None

    def _opens_task(self, turn: TurnFeatures, previous: int) -> bool:
        """Tells whether the turn is a complete question or request with its own subject, a stop, or only thanks."""
        if turn.stops or turn.only_thanks:
            return True
        if turn.requests and not turn.is_plain:
            return True  # Its "this" is the material that came with it.
        if turn.leans or turn.keywords <= self._keywords_of(previous):
            return False
        if turn.requests:
            return True
        if not turn.asks:
            return False
        # A question goes on with a task that it names or asks advice on.
        task = [self.readings[index] for index in self.turns(previous)[-_MAX_TURNS_BACK:]]
        if turn.consults or any(turn.keywords & earlier.keywords for earlier in task):
            return False
        # It also goes on with earlier turns that only stated facts, since those were leading up to it.
        first = self.readings[self.turns(previous)[0]]
        return first.asks or first.requests

    def _turns_before(self, index: int) -> Iterator[int]:
        """Yields the same speaker's recent turns, newest first, apart from those that only thank."""
        for before in self._same_speakers_turns(index):
            if not self.readings[before].only_thanks or self._is_over(before):
                yield before

    def _same_speakers_turns(self, index: int) -> Iterator[int]:
        """Yields recent turns, newest first. It stops at a tool run for someone else, which may have done the task."""
        for before in reversed(range(max(0, index - _MAX_TURNS_BACK), index)):
            exchange = self.readings[before].exchange
            if exchange.speaker == self.readings[index].exchange.speaker:
                yield before
            elif exchange.acted:
                return

    def _is_over(self, index: int) -> bool:
        """Tells whether the task was carried out or withdrawn in this turn."""
        turn = self.readings[index]
        if turn.is_done:
            return True
        if turn.stops and not (turn.requests or turn.asks or turn.asked_back):
            return True
        return self._request_of(index).orders and turn.answer_tells

    def _is_aside(self, index: int) -> bool:
        """Tells whether the turn only edits the answer or asks about it, so that the task before it is still open."""
        turn = self.readings[index]
        is_about_answer = (turn.edits or turn.asks) and turn.leans and word_count(turn.subject) <= _FEW_WORDS
        if not is_about_answer:
            return False
        is_first = next(self._turns_before(index), None) is None
        if is_first or turn.stops or self._is_over(index):
            return False
        return len(self.pieces(index)) == 1

    def _is_related(self, turn: TurnFeatures, last: int, *, otherwise: bool) -> bool:
        """Asks the embedder whether the turn is about the task. If it cannot tell, the answer is `otherwise`."""
        pieces = [self.readings[piece].text for piece in self.pieces(last)]
        task = " ".join([*pieces, self.readings[last].asked_back])
        verdict = self._related(turn.text, task) if self._related else None
        return otherwise if verdict is None else verdict

    def _request_of(self, index: int) -> TurnFeatures:
        return self.readings[self.pieces(index)[0]]

    def _keywords_of(self, index: int) -> frozenset[str]:
        return frozenset().union(*(self.readings[piece].keywords for piece in self.pieces(index)))
