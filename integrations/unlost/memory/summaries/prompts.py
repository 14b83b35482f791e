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

_LINE_COST = 4
"""The tokens that a message's number and label add to it."""
_DAY_COST = 8
"""The tokens of a day's heading."""
_LEAST_OF_ANSWER = 300
"""The summarizer reads this much of a long answer, or twice a summary's size. It reads the user's words whole."""
_LEAST_FOR_NOTES = 1000
"""A summarizer with less room than this is not asked about notes."""
_NOTES_DIVISOR = 12
"""The notes that the summarizer is shown take up to a twelfth of its room."""
_MOST_REPEATED = 300
"""The most tokens of a running request, which every call repeats."""
_SURELY_FITS = 0.95
"""A batch whose stored counts take less than this share of the room is not counted again."""


@dataclass
class SummarizerPrompts:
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
        return self.options.notes and self.options.summarizer_limit >= _LEAST_FOR_NOTES

    def batches(self, items: Sequence[CountedMessage]) -> list[list[CountedMessage]]:
        """Divides the messages into calls. A turn is split only if it cannot fit alone, so a request keeps its outcome.

        Each call that holds steps of the running request begins with that request.
        """
        costs = self._costs(items)
        cost_to_end_of_turn = list(costs)
        for index in reversed(range(len(items) - 1)):
            if items[index + 1].message.role != "user":
                cost_to_end_of_turn[index] += cost_to_end_of_turn[index + 1]

        batches: list[list[CountedMessage]] = []
        used = 0
        for item, cost, turn_cost in zip(items, costs, cost_to_end_of_turn, strict=True):
            starts_turn_that_fits = item.message.role == "user" and turn_cost <= self._room
            needed = turn_cost if starts_turn_that_fits else cost
            follows_lone_call = self.is_running(item.seq) and batches and _is_lone_call(batches[-1])
            if not batches or (used + needed > self._room and not follows_lone_call):
                opening = list(self._repeated) if self.is_running(item.seq) else []
                used = total_tokens(opening) + _LINE_COST * len(opening)
                batches.append(opening)
            batches[-1].append(item)
            used += cost
        return batches

    def _costs(self, items: Sequence[CountedMessage]) -> list[int]:
        """Returns what each message takes in a call, once it is cut. A running step keeps its size in the prompt."""
        caps = {"user": self._room, "assistant": min(_LEAST_OF_ANSWER, self._room), "tool": self._room // 4}
        costs = []
        for index, item in enumerate(items):
            cap = self.options.result_limit if self.is_running(item.seq) else caps[item.message.role]
            cost = min(item.tokens, cap) + _LINE_COST
            if index and _day_of(item) != _day_of(items[index - 1]):
                cost += _DAY_COST
            costs.append(cost)
        return costs

    def listed(self, notes: Sequence[StoredNote]) -> list[StoredNote]:
        """Returns the notes that fit in a call. The summarizer is shown them whole, so that it can retire them."""
        left = self.options.summarizer_limit // _NOTES_DIVISOR if self.asks_for_notes else 0
        keys = set()
        for note in by_priority(notes):
            if left < _LINE_COST:
                break
            tokens = self.options.measure(_note_line(note)) + 1
            if tokens <= left:
                keys.add(note.key)
                left -= tokens
        return [note for note in notes if note.key in keys]

    def for_messages(self, batch: Sequence[CountedMessage], notes: Sequence[StoredNote]) -> str:
        """Returns the prompt that asks for a summary of these messages."""
        options = self.options
        days = {_day_of(item) for item in batch}
        needed = total_tokens(batch) + _LINE_COST * len(batch) + _DAY_COST * len(days)
        transcript = self._transcript(batch, excess=needed - self._room)
        listed_notes = ""
        if notes:
            listed_notes = quote("user_notes", "\n".join(map(_note_line, notes))) + "\n\n"

        # The batch was sized from stored counts. The limit is a promise, so a prompt that may be too long is counted.
        surely_fits = needed < _SURELY_FITS * self._room and all(item.message.is_plain for item in batch)
        while True:
            prompt = self._prompt(
                "", listed_notes + quote("memory_data", transcript), asks_for_notes=self.asks_for_notes
            )
            if surely_fits:
                return prompt
            excess = options.counter.text(prompt) + 2 * options.framing - options.summarizer_limit
            if not transcript or excess <= 0:
                return prompt
            shorter = _cut_to(transcript, options.counter.text(transcript) - excess - 2, options)
            transcript = shorter if len(shorter) < len(transcript) else ""

    def _transcript(self, batch: Sequence[CountedMessage], excess: int) -> str:
        """Writes out the messages, and cuts the longest answers and results to save `excess` tokens."""
        reply_sizes = [item.tokens for item in batch if item.message.role != "user"]
        least = min(_LEAST_OF_ANSWER, self._room // 4)
        cap = max(least, common_cap(reply_sizes, sum(reply_sizes) - excess))
        caps = {"assistant": min(cap, max(_LEAST_OF_ANSWER, 2 * self.limit)), "tool": cap}
        lines = []
        question = ""
        for item in batch:
            if item.message.role == "user":
                question = item.whole.message.text
            lines.append((local_stamp(item), self._line(item, caps.get(item.message.role), question)))
        return dated(lines)

    def for_summaries(self, summaries: Sequence[StoredSummary]) -> str:
        """Returns the prompt that asks for these summaries to be condensed into one."""
        listed = "\n\n".join(f"[{one.days}]\n{one.text}" for one in summaries)
        if self.is_running(summaries[-1].through):
            listed = "\n\n".join([*(self._line(item, None, "") for item in self._repeated), listed])
        return self._prompt(quote("earlier_summary", _cut_to(listed, self._room, self.options)), "")

    @cached_property
    def _repeated(self) -> list[CountedMessage]:
        """The running request, or the ends of a long one."""
        most = min(_MOST_REPEATED, self._room // 4)
        return [Trimmer(self.options.counter).cut_message(self.running, most)] if self.running else []

    @cached_property
    def _room(self) -> int:
        """What is left of a call for its messages."""
        options = self.options
        instruction = options.measure(self._prompt("", quote("memory_data", ""), asks_for_notes=self.asks_for_notes))
        notes = options.summarizer_limit // _NOTES_DIVISOR + _DAY_COST if self.asks_for_notes else 0
        taken = instruction + notes + self.limit + 2 * options.framing + _DAY_COST
        return max(1, options.summarizer_limit - taken)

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


def _cut_to(text: str, limit: int, options: Options) -> str:
    return text if options.counter.text(text) <= limit else plan_cut(text, limit, options.counter).apply(text)


def _is_lone_call(batch: Sequence[CountedMessage]) -> bool:
    """Whether it holds only a request and a call, which are not worth a summary without the result."""
    return len(batch) == 2 and batch[0].message.role == "user" and bool(batch[1].message.calls)


def local_stamp(item: CountedMessage) -> int:
    """Returns the message's time on its writer's clock, in microseconds."""
    return item.at + item.offset * 10**6


def _day_of(item: CountedMessage) -> int:
    return local_stamp(item) // DAY


def _note_line(note: StoredNote) -> str:
    return f"{label('user', note.quote.name)}: {note.text}"
