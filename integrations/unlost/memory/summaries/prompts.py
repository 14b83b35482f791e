"""Writes the summarizer's prompts, each within `summarizer_tokens`."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from unlost.memory.notes.stored_notes import StoredNote, by_priority
from unlost.memory.options import Options
from unlost.memory.summaries.log import StoredSummary
from unlost.memory.wording import filled
from unlost.messages.message import name_of
from unlost.prompt.parts import CountedMessage, total_tokens
from unlost.prompt.quotes import dated, label
from unlost.prompt.trimming import Trimmer, common_cap
from unlost.search.relevant_cut import plan_relevant_cut
from unlost.search.text_index import spoken
from unlost.storage.entries import DAY
from unlost.text.quoting import quote
from unlost.text.thinking import thinking_end
from unlost.tokens.cutting import plan_cut

_LINE_COST, _DAY_COST = 4, 8
"""What a message's number and label add to its framing, and what a day's heading takes."""
_LEAST_ANSWER = 300
"""Of a long answer the summarizer reads this much, or twice a summary's size. The user's words it reads whole."""
_PICKING = 1000
"""A summarizer with less room than this is not asked about notes."""
_NOTES_SHARE = 12
_MOST_REPEATED = 300
"""Of a request that every call repeats."""


@dataclass
class Requests:
    options: Options
    limit: int
    """The size of one summary."""
    running: CountedMessage | None = None
    """The request that the model is still working on. No answer holds its findings yet, so the summaries have to."""

    def is_running(self, seq: int) -> bool:
        """Whether the message is among the steps of that request."""
        return self.running is not None and seq > self.running.seq

    @property
    def asks_for_notes(self) -> bool:
        return self.options.notes and self.options.summarizer_limit >= _PICKING

    def batches(self, items: Sequence[CountedMessage]) -> list[list[CountedMessage]]:
        """The messages of each call. A turn is divided only if it cannot fit alone, so a request keeps its outcome.

        The running request's steps get the room that they had in the prompt, and it leads each call that holds some.
        """
        room = self._room
        caps = {"user": room, "assistant": min(_LEAST_ANSWER, room), "tool": room // 4}
        most = (self.options.result_limit if self.is_running(item.seq) else caps[item.message.role] for item in items)
        costs = [min(item.tokens, cap) + _LINE_COST for item, cap in zip(items, most, strict=True)]
        for index in range(1, len(items)):
            if _day_of(items[index]) != _day_of(items[index - 1]):
                costs[index] += _DAY_COST
        rest_of_turn = list(costs)
        for index in reversed(range(len(items) - 1)):
            if items[index + 1].message.role != "user":
                rest_of_turn[index] += rest_of_turn[index + 1]
        batches: list[list[CountedMessage]] = []
        used = 0
        for item, tokens, turn in zip(items, costs, rest_of_turn, strict=True):
            needed = turn if item.message.role == "user" and turn <= room else tokens
            follows_lone_call = self.is_running(item.seq) and batches and _is_lone_call(batches[-1])
            if not batches or (used + needed > room and not follows_lone_call):
                batches.append(list(self._repeated) if self.is_running(item.seq) else [])
                used = total_tokens(batches[-1]) + _LINE_COST * len(batches[-1])
            batches[-1].append(item)
            used += tokens
        return batches

    def listed(self, notes: Sequence[StoredNote]) -> list[StoredNote]:
        """The notes that the summarizer is shown, so that it can retire them. It can only name those it sees whole."""
        left = self.options.summarizer_limit // _NOTES_SHARE if self.asks_for_notes else 0
        keys = set()
        for note in by_priority(notes):
            if left < _LINE_COST:
                break
            if (tokens := self.options.measure(_note_line(note)) + 1) <= left:
                keys.add(note.key)
                left -= tokens
        return [note for note in notes if note.key in keys]

    def for_messages(self, batch: Sequence[CountedMessage], notes: Sequence[StoredNote]) -> str:
        options, room = self.options, self._room
        needed = total_tokens(batch) + _LINE_COST * len(batch) + _DAY_COST * len(set(map(_day_of, batch)))
        others = [item.tokens for item in batch if item.message.role != "user"]
        cap = max(min(_LEAST_ANSWER, room // 4), common_cap(others, room - needed + sum(others)))
        caps = {"assistant": min(cap, max(_LEAST_ANSWER, 2 * self.limit)), "tool": cap}
        lines, question = [], ""
        for item in batch:
            question = item.whole.message.text if item.message.role == "user" else question
            lines.append((item.at + item.offset * 10**6, self._line(item, caps.get(item.message.role), question)))
        transcript = dated(lines)
        listed = quote("user_notes", "\n".join(map(_note_line, notes))) + "\n\n" if notes else ""
        # The batch was sized from stored counts. The limit is a promise, so a tight prompt is counted too.
        is_roomy = needed < 0.95 * room and all(item.message.is_plain for item in batch)
        while True:
            prompt = self._prompt("", listed + quote("memory_data", transcript), asks_for_notes=self.asks_for_notes)
            if is_roomy:
                return prompt
            excess = options.counter.text(prompt) + 2 * options.framing - options.summarizer_limit
            if not transcript or excess <= 0:
                return prompt
            shorter = within(transcript, options.counter.text(transcript) - excess - 2, options)
            transcript = shorter if len(shorter) < len(transcript) else ""

    def for_summaries(self, summaries: Sequence[StoredSummary]) -> str:
        listed = "\n\n".join(f"[{one.days}]\n{one.text}" for one in summaries)
        if self.is_running(summaries[-1].through):
            listed = "\n\n".join([*(self._line(item, None, "") for item in self._repeated), listed])
        return self._prompt(quote("earlier_summary", within(listed, self._room, self.options)), "")

    @cached_property
    def _repeated(self) -> list[CountedMessage]:
        """The running request, or the ends of a long one."""
        most = min(_MOST_REPEATED, self._room // 4)
        return [Trimmer(self.options.counter).to(self.running, most)] if self.running else []

    @cached_property
    def _room(self) -> int:
        """What is left of a call for its messages."""
        options = self.options
        empty = self._prompt("", quote("memory_data", ""), asks_for_notes=self.asks_for_notes)
        notes = options.summarizer_limit // _NOTES_SHARE + _DAY_COST if self.asks_for_notes else 0
        return max(
            1, options.summarizer_limit - self.limit - options.measure(empty) - notes - 2 * options.framing - _DAY_COST
        )

    def _prompt(self, summaries: str, messages: str, *, asks_for_notes: bool = False) -> str:
        wording = self.options.wording
        if asks_for_notes:
            messages += f"\n\n{wording.pick_notes}"
        return filled(wording.summarize, summary=summaries, messages=messages, words=self.limit * 3 // 5)

    def _line(self, item: CountedMessage, cap: int | None, question: str) -> str:
        message, text = item.message, spoken(item.message)
        if message.role == "assistant":
            text = text[thinking_end(text) :]
        text = text.lstrip() or "(an attachment)"
        if cap and item.tokens > cap and self.options.counter.text(text) > cap:
            asked = question if message.role == "tool" else ""
            text = plan_relevant_cut(text, asked, cap, self.options.counter).apply(text)
        number = f"#{item.seq} " if message.role == "user" and self.asks_for_notes else ""
        return f"{number}{label(message.role, name_of(message))}: {text}"


def within(text: str, limit: int, options: Options) -> str:
    return text if options.counter.text(text) <= limit else plan_cut(text, limit, options.counter).apply(text)


def _is_lone_call(batch: Sequence[CountedMessage]) -> bool:
    """Whether it holds only a request and a call, which are not worth a summary without the result."""
    return len(batch) == 2 and batch[0].message.role == "user" and bool(batch[1].message.calls)


def _day_of(item: CountedMessage) -> int:
    return (item.at + item.offset * 10**6) // DAY


def _note_line(note: StoredNote) -> str:
    return f"{label('user', note.quote.name)}: {note.text}"
