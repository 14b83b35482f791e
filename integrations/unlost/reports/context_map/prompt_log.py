"""`PromptLog`: a conversation's whole tape, read once, from which each recorded prompt can be rebuilt.

A seq is an entry's number on the tape. Users know a message's seq as its handle.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from unlost.memory import sections
from unlost.memory.quotes.quoting import item_from, seqs_of
from unlost.memory.tape.state import Anchor, Block
from unlost.memory.window.context import Context
from unlost.memory.window.recording import Record
from unlost.memory.window.sources import Sources
from unlost.memory.wording import current_wording
from unlost.messages.message import Message, name_of
from unlost.prompt.parts import CountedMessage, Section
from unlost.prompt.passages import Passages, passages_section
from unlost.prompt.prompt import PlacedMessage, Prompt, RoleOrder
from unlost.reports.context_map.older_records import FORGOTTEN
from unlost.reports.context_map.recorded_sections import RecordedSections
from unlost.reports.context_map.recorded_turns import RecordedTurns, group_into_turns, unstored_message
from unlost.reports.context_map.totals import count_totals
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape
from unlost.tokens import TokenCounter

_QUOTABLE_KINDS = (*entries.SEARCHED, "correction")


class RecordedPrompt(NamedTuple):
    seq: int
    at: int
    conversation: str
    """The conversation in which it was recorded. A fork inherits the prompts of its base."""
    record: Record


class PromptLog:
    """One conversation with its recorded prompts. It reads all that it needs when it is built, and nothing later.

    Attributes:
        ancestry: Every entry that the conversation has or inherits, on any branch.
        line: The entries of the history as it is now.
        jumps: For each `branch` entry, the seq that it follows.
        entries: Every entry but the prompts, on any branch, by its seq and in order.
        items: The user, assistant and tool messages among those entries, parsed.
        prompts: The recorded prompts on any branch, oldest first.
    """

    def __init__(self, sql: Sql, tape: Tape) -> None:
        self.tape = tape
        self.totals = count_totals(sql, tape)
        self.ancestry = lineage.ancestry(sql, tape)
        self._ancestor_names = [(tapes.by_id(sql, span.tape) or tape).name for span in self.ancestry]

        self.entries: dict[int, Entry] = {}
        self.prompts: list[RecordedPrompt] = []
        for span, name in zip(self.ancestry, self._ancestor_names, strict=True):
            for entry in entries.read(sql, (span,)):
                if entry.kind == "prompt":
                    self.prompts.append(RecordedPrompt(entry.seq, entry.at, name, Record(**entry.value)))
                else:
                    self.entries[entry.seq] = entry

        self.jumps: dict[int, int] = {entry.seq: entry.value["to"] for entry in self.of_kind("branch")}
        self.line = lineage.path(self.ancestry, self.jumps, tape.head)
        self.items = {entry.seq: _counted_message(entry) for entry in self.of_kind(*entries.SPOKEN)}
        self._item_seqs = list(self.items)
        self._system_texts = {entry.key: Message.parse(entry.value) for entry in self.of_kind("preamble")}
        self._shared_blocks = _read_shared_blocks(sql, tape)
        self._quoted_elsewhere = _read_quoted_elsewhere(sql, tape, self.prompts)
        self._turns = RecordedTurns(self.items)
        self._sections = RecordedSections(self.entries, self._look_up)

    def of_kind(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.kind in kinds]

    def answered_at(self, prompt: RecordedPrompt) -> int:
        """Returns the time of the reply that a prompt was stored with. The app may have set that time itself."""
        reply = self.items.get(prompt.seq + 1)
        return reply.at if reply else prompt.at

    def question_of(self, prompt: RecordedPrompt) -> int | None:
        """Returns the seq under which a prompt's new question was stored afterwards, if it had one and it was.

        The record names that message only if the prompt had its very text. If the app changed the text or memory cut
        it, the message is known by its place. It is the last one stored before the record, and was not yet on the tape
        when the prompt was built.
        """
        record = prompt.record
        if not isinstance(record.query, str):
            return record.query
        earlier_messages = bisect_left(self._item_seqs, prompt.seq)
        if not earlier_messages:
            return None
        last = self.items[self._item_seqs[earlier_messages - 1]]
        return last.seq if last.message.role == "user" and last.seq > record.head else None

    def is_own_entry(self, conversation: str, seq: int) -> bool:
        """Whether an entry of the named conversation is in `entries`. An empty name means this conversation."""
        if not conversation:
            return True
        ancestors = zip(self.ancestry, self._ancestor_names, strict=True)
        return any(name == conversation and seq <= span.through for span, name in ancestors)

    def is_current(self, seq: int) -> bool:
        """Whether an entry belongs to the history as it is now, and no edit or retry has replaced it."""
        return any(span.after < seq <= span.through for span in self.line)

    def blocks(self) -> tuple[dict[str, Block], frozenset[str]]:
        """Returns the blocks that a prompt would show now, and the labels of the shared ones."""
        shared = _latest_blocks(self._shared_blocks.values())
        own = _latest_blocks(self.of_kind("block"))
        return {**shared, **own}, frozenset(shared.keys() - own.keys())

    def rebuild(self, prompt: RecordedPrompt, counter: TokenCounter) -> Context:
        """Returns the request as it was sent, with the counts of the time. Forgotten text is marked as such."""
        record = prompt.record
        sources = self._sources(prompt)
        wording = current_wording(record.wording)
        system = self._system_message(record, counter)

        # The tokens of the region `system` that the system message did not take are those of the quoted instructions.
        tokens = dict(record.tokens)
        if system:
            tokens["system"] = tokens.get("system", 0) - system.tokens

        def if_shown(section: Section | None) -> Section | None:
            """Gives a section its recorded tokens. A region without any was not in the prompt."""
            if section is None or section.region not in tokens:
                return None
            return replace(section, tokens=tokens[section.region])

        quoted = self._sections.rebuild(record, wording)
        head = [
            if_shown(sections.instructions_section(sources.inline_system)),
            if_shown(sections.blocks_section(sources.blocks, wording)),
            if_shown(sections.handoff_section(sources.anchor, wording)),
            if_shown(quoted.get("notes")),
        ]
        tail = [if_shown(quoted.get("reminder")), if_shown(sections.notice_section(wording))]
        passages = {
            place: passages_section(wording.passages, text, count) for place, (count, text) in record.passages.items()
        }
        placed = [PlacedMessage(unstored_message(one), one["turns_back"], one["offset"]) for one in record.placed]
        rebuilt = Prompt(
            counter=counter,
            system=system,
            examples=group_into_turns([unstored_message(example) for example in record.examples]),
            head=tuple(filter(None, head)),
            summary=if_shown(quoted.get("summary")),
            earlier=if_shown(quoted.get("earlier")),
            turns=self._turns.rebuild(record, counter),
            recalled=if_shown(quoted.get("recalled")),
            tail=tuple(filter(None, tail)),
            passages=Passages(sections=passages),
            placed=tuple(placed),
            role_order=RoleOrder(record.role_order) if record.role_order else RoleOrder.ALTERNATING,
            incoming=record.query is not None and not record.sent,
            outside={region: tokens.get(region, 0) for region in ("tools", "reserved", "framing")},
            limit=record.max_tokens,
            left_out={seq: reason for reason, seqs in record.left_out.items() for seq in seqs},
        )
        # Only the fillers were counted again, so any difference from the recorded size is theirs.
        difference = sum(record.tokens.values()) - rebuilt.tokens
        return Context(replace(rebuilt, outside={**rebuilt.outside, "filler": difference}), sources)

    def _sources(self, prompt: RecordedPrompt) -> Sources:
        record = prompt.record
        return Sources(
            inline_system=self._system_text(record.system) if record.inline_system else None,
            blocks={label: self._block(label, seq, label in record.shared) for label, seq in record.blocks.items()},
            shared=frozenset(record.shared),
            anchor=Anchor(**self.entries[record.anchor].value, seq=record.anchor) if record.anchor else None,
            start=record.start,
            evicted=record.evicted,
            conversation=prompt.conversation,
            found=len(record.quotes or record.recalled) + record.unrecalled,
        )

    def _system_text(self, key: str | None) -> Message | None:
        if not key:
            return None
        return self._system_texts.get(key) or Message.of("system", FORGOTTEN)

    def _system_message(self, record: Record, counter: TokenCounter) -> CountedMessage | None:
        """Returns the prompt's system message. It is the app's, if memory's own text was quoted in a user turn."""
        message = self._system_text(record.app_system if record.inline_system else record.system)
        if message is None:
            return None
        tokens = record.tokens.get("system", 0)
        if record.inline_system:  # The record has only the sum of the two texts' tokens.
            tokens = min(tokens, counter.message(message))
        return CountedMessage(0, 0, message, tokens)

    def _block(self, label: str, seq: int, is_shared: bool) -> Block:
        entry = self._shared_blocks.get(seq) if is_shared else self.entries.get(seq)
        if entry and entry.kind == "block" and entry.key == label and entry.value:
            return Block(**entry.value, seq=seq)
        return Block(FORGOTTEN, 0)

    def _look_up(self, conversation: str, seq: int) -> tuple[CountedMessage, str] | None:
        """Returns a message, a corrected note or a handoff's state, with the name of its speaker, tool or phase."""
        entry = self._quoted_elsewhere[conversation].get(seq) if conversation else self.entries.get(seq)
        if entry is None or entry.kind not in _QUOTABLE_KINDS:
            return None
        if conversation or seq not in self.items:
            item = item_from(entry)
            return item, name_of(item.message)
        item = self.items[seq]
        return item, name_of(item.message) or self._tool_name(item)

    def _tool_name(self, result: CountedMessage) -> str:
        """Returns the name of the tool whose call a message answers, or an empty string if it answers none."""
        call_id = result.message.call_id
        if not call_id:
            return ""
        earlier_seqs = self._item_seqs[: bisect_left(self._item_seqs, result.seq)]
        for seq in reversed(earlier_seqs):
            for call in self.items[seq].message.calls:
                if call.id == call_id:
                    return call.name
        return ""


def _counted_message(entry: Entry) -> CountedMessage:
    message = Message.parse(entry.value)
    return CountedMessage(entry.seq, entry.at, message, entry.tokens or 0, key=entry.key, offset=entry.offset)


def _latest_blocks(versions: Iterable[Entry]) -> dict[str, Block]:
    """Returns the last version of each block. A version without a value is a deletion."""
    values = {str(entry.key): entry.value for entry in versions}
    return {label: Block(**value) for label, value in values.items() if value}


def _read_shared_blocks(sql: Sql, tape: Tape) -> dict[int, Entry]:
    """Reads every version of the blocks that the conversation's user shares among their conversations."""
    user_tape = tapes.find(sql, "user", tape.owner) if tape.owner else None
    if user_tape is None:
        return {}
    return {entry.seq: entry for entry in entries.read(sql, lineage.ancestry(sql, user_tape), ["block"])}


def _read_quoted_elsewhere(sql: Sql, tape: Tape, prompts: Iterable[RecordedPrompt]) -> dict[str, dict[int, Entry]]:
    """Reads the entries of other conversations that the prompts quote. They are keyed by conversation, then by seq."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for prompt in prompts:
        for conversation, seqs in _references_elsewhere(prompt.record):
            wanted[conversation].update(seqs)

    found: dict[str, dict[int, Entry]] = {}
    for conversation, seqs in wanted.items():
        found[conversation] = {}
        other = tapes.find(sql, "conversation", conversation)
        # A forgotten conversation's id may have been taken since, even by another user.
        if other and (other.owner, other.scope) == (tape.owner, tape.scope):
            line = entries.clipped(lineage.ancestry(sql, other), min(seqs) - 1, max(seqs))
            quotable = entries.read(sql, line, _QUOTABLE_KINDS)
            found[conversation] = {entry.seq: entry for entry in quotable if entry.seq in seqs}
    return found


def _references_elsewhere(record: Record) -> Iterator[tuple[str, Iterable[int]]]:
    """Yields the conversation and the seqs of each quote that is from another conversation."""
    for reference in (*record.earlier, *record.quotes, *record.restated):
        if not isinstance(reference, int) and "conversation" in reference:
            yield reference["conversation"], seqs_of(reference)
    for seq, _start, _stop, *elsewhere in (*record.recalled, *record.notes, *record.reminder):  # Formats 1 and 2.
        if elsewhere:
            yield elsewhere[0], [seq]
