"""Divides a prompt's budget, and settles what gives way. Pure policy.

In order: recalled messages, the oldest turns, the running turn's steps, the summary, and last the question.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from unlost.errors import BudgetError
from unlost.memory import recall
from unlost.memory.layout import Layout, Recalled, lead, notice_text, summary_text
from unlost.memory.options import Options
from unlost.memory.state import Eviction, Item, State
from unlost.memory.trimming import Trimmer
from unlost.memory.window import Room, Turn, Window, size, squeezed
from unlost.messages import Message
from unlost.placement.cutting import Cut, plan_cut
from unlost.turns import ACKNOWLEDGED, NO_QUESTION, NO_REPLY

logger = logging.getLogger("unlost")

_NAMES = {"system": "system prompt", "blocks": "working context", "handoff": "handoff state"}
_SHORTEST_SUMMARY = 16
_HEADING = Eviction(0, " ", 0, 10**15, 0)


@dataclass(frozen=True)
class Fitter:
    options: Options
    trimmer: Trimmer
    limit: int
    fixed: dict[str, int]
    """The tokens of each part that cannot give way."""

    @staticmethod
    def around(frame: Layout, options: Options, trimmer: Trimmer, limit: int, tools: int, outside: int) -> "Fitter":
        fixed = {_NAMES[piece.region]: cost(piece.message, options) for piece in lead(frame)}
        fixed.update(tools=tools, reserved=outside, framing=options.framing)
        if sum(fixed.values()) > limit:
            raise BudgetError(limit, fixed)
        return Fitter(options, trimmer, limit, fixed)

    @property
    def overhead(self) -> int:
        """The fixed parts that a model cannot change."""
        return sum(tokens for part, tokens in self.fixed.items() if part not in (_NAMES["blocks"], _NAMES["handoff"]))

    def room(self, state: State, incoming: Item | None, claimed: int) -> Room:
        # The short turns that keep the roles alternating get room wherever the queue's ends may need one.
        opening = self.section(NO_QUESTION) if state.queue and state.queue[0].message.role != "user" else 0
        if incoming is None:
            return self._room(self._free - opening, claimed)
        return self._room(max(0, self._free - opening - self._closing - incoming.tokens), claimed)

    @property
    def _closing(self) -> int:
        return max(self.section(NO_REPLY), self.section(ACKNOWLEDGED))

    @property
    def _free(self) -> int:
        return self.limit - sum(self.fixed.values())

    def _room(self, hard: int, claimed: int) -> Room:
        soft = max(hard - claimed, min(hard, self.limit // 5))
        summary = self.options.summary_limit(soft) + self.section(summary_text(_HEADING))
        return Room(hard, soft, min(summary, max(0, soft // 2)), max(0, int(self.options.recall * soft)))

    def summary_limit(self, room: Room) -> int:
        """The size to ask a summary to be. A long question makes one prompt tight, not every later summary short."""
        return self.options.summary_limit(max(room.soft, (self.options.max_tokens - sum(self.fixed.values())) // 2))

    def section(self, text: str) -> int:
        return self.options.framing + self.options.measure(text) if text else 0

    def running(self, window: Window, room: Room) -> Turn:
        """The running turn, cut so as to leave the summary its room, unless that leaves its own steps next to none."""
        asked = size(item for item in window.running if item.message.role == "user")
        spare = room.hard - asked
        if spare < 0:  # The question will be cut, and its steps get a part of the room.
            return squeezed(window.running, asked + room.hard // 3, self.options, self.trimmer)
        return squeezed(window.running, asked + max(spare - room.summary, spare // 2), self.options, self.trimmer)

    def question(self, query: str, follows_a_lead: bool) -> Item:
        """An incoming question, cut if it cannot fit even alone."""
        message = Message.of("user", query)
        item = Item(0, 0, message, self.options.counter.message(message))
        room = self._room(self._free - follows_a_lead * self._closing, 0)
        return _warned([item], self._essential([item], room))[0]

    def check(self, running: Turn, room: Room) -> None:
        """Raise BudgetError if the running turn cannot be made to fit."""
        self._essential(running, room)

    def settle(
        self,
        frame: Layout,
        window: Window,
        running: Turn,
        room: Room,
        ranked: Sequence[Recalled],
        left_out: dict[int, str],
    ) -> tuple[Layout, int]:
        """The final layout, and how much of the room it takes. Notes in `left_out` what it could not show."""
        items = _warned(running, self._essential(running, room))
        left = room.hard - size(items)
        summary, cut, tokens = self._summary(frame.summary, left)
        left -= tokens
        notice = frame.notice and self.section(notice_text()) <= left
        left -= self.section(notice_text()) if notice else 0
        turns = list(window.finished)
        while turns and (excess := sum(map(size, turns)) - left) > 0:
            while turns and excess > 0:
                excess -= size(turns[0])
                left_out.update((item.seq, "no room") for item in turns.pop(0) if item.seq)
        items = [*(item for turn in turns for item in turn), *items]
        left -= sum(map(size, turns))
        recalled, tokens = recall.packed(ranked, min(room.recall, left - (room.hard - room.soft)), self.options)
        layout = replace(frame, summary=summary, summary_cut=cut, items=items, recalled=recalled, notice=notice)
        return layout, room.hard - left + tokens

    def _essential(self, running: Turn, room: Room) -> Turn:
        if size(running) <= room.hard:
            return running
        if not running or running[0].message.role != "user":
            raise BudgetError(self.limit, {**self.fixed, "running turn": size(running)})
        steps = size(running[1:])
        left = room.hard - steps
        question = self.trimmer.to(running[0], max(left - room.summary, left * 2 // 3))
        if question.tokens > left:
            raise BudgetError(self.limit, {**self.fixed, "running turn": steps, "question": question.tokens})
        return [question, *running[1:]]

    def _summary(self, summary: Eviction | None, room: int) -> tuple[Eviction | None, Cut | None, int]:
        tokens = self.section(summary_text(summary))
        if summary is None or tokens <= room:
            return summary, None, tokens
        body = room - self.section(summary_text(summary._replace(text=" "))) - 2
        while body >= _SHORTEST_SUMMARY:
            cut = plan_cut(summary.text, body, self.options.counter)
            if (tokens := self.section(summary_text(summary, cut))) <= room:
                return summary, cut, tokens
            body -= tokens - room
        return None, None, 0


def _warned(turn: Turn, fitted: Turn) -> Turn:
    if turn and fitted[0] is not turn[0]:
        logger.warning(
            "The question has %d tokens, so it is cut in the middle to %d. Raise max_tokens to send it whole.",
            turn[0].tokens,
            fitted[0].tokens,
        )
    return fitted


def cost(message: Message, options: Options) -> int:
    """The tokens of a message that recurs from prompt to prompt."""
    if isinstance(message.data.get("content"), str) and len(message.data) == 2:
        return options.framing + options.measure(message.text)
    return options.counter.message(message)
