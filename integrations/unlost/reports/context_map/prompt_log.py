"""A conversation's whole tape, read once, and its recorded prompts put together again."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from unlost.memory import sections
from unlost.memory.quotes.quoting import item_from, seqs_of
from unlost.memory.tape.state import Anchor, Block
from unlost.memory.window.context import Context
from unlost.memory.window.recording import Record
from unlost.memory.window.sources import Sources
from unlost.memory.wording import current_wording
from unlost.messages.message import Message, name_of
from unlost.prompt.parts import CountedMessage, Section, Trim, Turn
from unlost.prompt.passages import Passages, passages_section
from unlost.prompt.prompt import PlacedMessage, Prompt, RoleOrder
from unlost.prompt.trimming import apply_trim
from unlost.prompt.turns import starts_turn, turn_of
from unlost.reports.context_map.older_records import FORGOTTEN, with_lead
from unlost.reports.context_map.recorded_sections import PastSections
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape
from unlost.tokens import TokenCounter
from unlost.tokens.cutting import Cut

_QUOTABLE = (*entries.SEARCHED, "correction")


class Recorded(NamedTuple):
    seq: int
    at: int
    conversation: str
    """Where it was recorded. A fork inherits its base's prompts."""
    record: Record


class PromptLog:
    """All that it needs is read when it is built, a page of entries at a time, so replaying makes no query."""

    def __init__(self, sql: Sql, tape: Tape) -> None:
        self.tape = tape
        self.whole = lineage.ancestry(sql, tape)
        self.entries: dict[int, Entry] = {}
        """Every entry but the prompts, on any branch, in order."""
        self.prompts: list[Recorded] = []
        self._names = [(tapes.by_id(sql, span.tape) or tape).name for span in self.whole]
        for span, name in zip(self.whole, self._names, strict=True):
            for entry in entries.read(sql, (span,)):
                if entry.kind == "prompt":
                    self.prompts.append(Recorded(entry.seq, entry.at, name, Record(**entry.value)))
                else:
                    self.entries[entry.seq] = entry
        self.jumps: dict[int, int] = {entry.seq: entry.value["to"] for entry in self.of_kind("branch")}
        self.line = lineage.path(self.whole, self.jumps, tape.head)
        self.items = {
            entry.seq: CountedMessage(
                entry.seq, entry.at, Message.parse(entry.value), entry.tokens or 0, entry.key, None, entry.offset
            )
            for entry in self.of_kind(*entries.SPOKEN)
        }
        self._seqs, self._listed = list(self.items), list(self.items.values())
        self._preambles = {entry.key: Message.parse(entry.value) for entry in self.of_kind("preamble")}
        user = tapes.find(sql, "user", tape.owner) if tape.owner else None
        self._shared = {e.seq: e for e in entries.read(sql, lineage.ancestry(sql, user), ["block"])} if user else {}
        self._others = self._recalled_from(sql)
        self._sections = PastSections(self.entries, self._look_up)
        self._cut: dict[str, CountedMessage] = {}

    def of_kind(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.kind in kinds]

    def answered_at(self, prompt: Recorded) -> int:
        """The date of the reply that a prompt was stored with, which the app may have set."""
        reply = self.items.get(prompt.seq + 1)
        return reply.at if reply else prompt.at

    def names(self, seq: int) -> list[str]:
        """The conversations, of this one and its bases, in which `seq` means the same entry as here."""
        return [name for span, name in zip(self.whole, self._names, strict=True) if seq <= span.through]

    def is_current(self, seq: int) -> bool:
        """False for what an edit or a retry has replaced."""
        return any(span.after < seq <= span.through for span in self.line)

    def blocks(self) -> tuple[dict[str, Block], frozenset[str]]:
        """The blocks now in view, and the labels of the shared ones."""
        shared, own = _latest(self._shared.values()), _latest(self.of_kind("block"))
        return {**shared, **own}, frozenset(shared.keys() - own.keys())

    def rebuild(self, prompt: Recorded, counter: TokenCounter) -> Context:
        """The request as it was sent, with the counts of the time. Text that has been forgotten since is marked so."""
        record, left = prompt.record, dict(prompt.record.tokens)
        erased = Message.of("system", FORGOTTEN)
        own, apps = (self._preambles.get(key, erased) if key else None for key in (record.system, record.app_system))
        sources = Sources(
            own if record.inline_system else None,
            {label: self._block(label, seq, label in record.shared) for label, seq in record.blocks.items()},
            frozenset(record.shared),
            Anchor(**self.entries[record.anchor].value, seq=record.anchor) if record.anchor else None,
            start=record.start,
            evicted=record.evicted,
            conversation=prompt.conversation,
            found=len(record.quotes or record.recalled) + record.unrecalled,
        )

        def counted(*made: Section | None) -> tuple[Section, ...]:
            return tuple(replace(one, tokens=left.pop(one.region)) for one in made if one and one.region in left)

        system = None
        if message := apps if record.inline_system else own:
            tokens = left.get("system", 0)
            system = CountedMessage(0, 0, message, min(tokens, counter.message(message)) if apps else tokens)
            left["system"] = tokens - system.tokens
        words = current_wording(record.wording)
        quoted = self._sections.of(record, words)
        passages = {
            place: passages_section(words.passages, body, tokens) for place, (tokens, body) in record.passages.items()
        }
        made = Prompt(
            counter,
            system,
            _turns([_item(one) for one in record.examples]),
            counted(
                sections.instructions_section(sources.inline_system),
                sections.blocks_section(sources.blocks, words),
                sections.handoff_section(sources.anchor, words),
                quoted.get("notes"),
            ),
            next(iter(counted(quoted.get("summary"))), None),
            next(iter(counted(quoted.get("earlier"))), None),
            self._turns(record, counter),
            next(iter(counted(quoted.get("recalled"))), None),
            counted(quoted.get("reminder"), sections.notice_section(words)),
            passages=Passages(sections=passages),
            placed=tuple(PlacedMessage(_item(one), one["turns_back"], one["offset"]) for one in record.placed),
            role_order=RoleOrder(record.role_order) if record.role_order else RoleOrder.ALTERNATING,
            incoming=record.query is not None and not record.sent,
            outside={region: left.get(region, 0) for region in ("tools", "reserved", "framing")},
            limit=record.max_tokens,
            left_out={seq: reason for reason, seqs in record.left_out.items() for seq in seqs},
        )
        miscount = sum(record.tokens.values()) - made.tokens  # Only the fillers are counted anew.
        return Context(replace(made, outside={**made.outside, "filler": miscount}), sources)

    def _turns(self, record: Record, counter: TokenCounter) -> tuple[Turn, ...]:
        items, (through, length) = self._queue(record), record.leads or (0, 0)
        items = [
            with_lead(i, length, record.wording, counter) if 0 < i.seq <= through and not i.trim else i for i in items
        ]
        turns, edits = _turns(items), {edit["seq"]: edit for edit in record.edits}
        if edits.keys() - {0}:
            turns = tuple(_edited(t, edits.get(t.user.seq) if t.user and t.user.seq else None, counter) for t in turns)
        if record.query is None:
            return turns
        asked = self.items[record.query].message if isinstance(record.query, int) else Message.of("user", record.query)
        question = CountedMessage(0, 0, asked, record.tokens.get("question", 0))
        return (*turns, _edited(Turn(question, tuple(map(_item, record.steps))), edits.get(0), counter))

    def shortened(self, cut: Mapping[str, Any]) -> CountedMessage:
        if (key := repr(cut)) not in self._cut:
            item = self.items[cut["seq"]]
            how = _cut(cut.get("text")), _cut(cut.get("arguments")), cut.get("without_media", False)
            trim = Trim(item._replace(tokens=cut["full_tokens"]), *how, cut.get("without_reasoning", False))
            self._cut[key] = item._replace(message=apply_trim(item.message, trim), tokens=cut["tokens"], trim=trim)
        return self._cut[key]

    def _queue(self, record: Record) -> list[CountedMessage]:
        seqs: list[int] = []
        items: list[CountedMessage] = []
        for first, last in record.queue:
            within = slice(bisect_left(self._seqs, first), bisect_right(self._seqs, last))
            seqs += self._seqs[within]
            items += self._listed[within]
        for cut in record.cuts:
            items[bisect_left(seqs, cut["seq"])] = self.shortened(cut)
        for stand_in in reversed(record.stand_ins):
            items.insert(bisect_right(seqs, stand_in["after"]), _item(stand_in))
        return items

    def _block(self, label: str, seq: int, shared: bool) -> Block:
        entry = (self._shared if shared else self.entries).get(seq)
        value = entry.value if entry and (entry.kind, entry.key) == ("block", label) else None
        return Block(**value, seq=seq) if value else Block(FORGOTTEN, 0)

    def _look_up(self, other: str, seq: int) -> tuple[CountedMessage, str] | None:
        """A message, a correction or a handoff's state, with the name of its speaker, tool or phase."""
        entry = self._others[other].get(seq) if other else self.entries.get(seq)
        if entry is None or entry.kind not in _QUOTABLE:
            return None
        item = item_from(entry) if other or seq not in self.items else self.items[seq]
        return item, self._name(entry, not other) if entry.kind in entries.SPOKEN else name_of(item.message)

    def _name(self, entry: Entry, own: bool) -> str:
        """Of a message's speaker or, for a result, of the tool that was called."""
        message = Message.parse(entry.value)
        earlier = reversed(self._listed[: bisect_left(self._seqs, entry.seq)] if own and message.call_id else [])
        called = (call.name for item in earlier for call in item.message.calls if call.id == message.call_id)
        return name_of(message) or next(called, "")

    def _recalled_from(self, sql: Sql) -> dict[str, dict[int, Entry]]:
        wanted: dict[str, set[int]] = {}
        for prompt in self.prompts:
            record = prompt.record
            for seq, _, _, *elsewhere in (*record.recalled, *record.notes, *record.reminder):
                if elsewhere:
                    wanted.setdefault(elsewhere[0], set()).add(seq)
            for reference in (*record.earlier, *record.quotes, *record.restated):
                if not isinstance(reference, int) and "conversation" in reference:
                    wanted.setdefault(reference["conversation"], set()).update(seqs_of(reference))
        found: dict[str, dict[int, Entry]] = {name: {} for name in wanted}
        for name, seqs in wanted.items():
            tape = tapes.find(sql, "conversation", name)
            # A forgotten conversation's id may have been taken since, even by another user.
            if tape and (tape.owner, tape.scope) == (self.tape.owner, self.tape.scope):
                line = entries.clipped(lineage.ancestry(sql, tape), min(seqs) - 1, max(seqs))
                found[name] = {entry.seq: entry for entry in entries.read(sql, line, _QUOTABLE) if entry.seq in seqs}
        return found


def _item(spelled: Mapping[str, Any]) -> CountedMessage:
    return CountedMessage(0, 0, Message.parse(spelled["message"]), spelled["tokens"])


def _turns(items: Sequence[CountedMessage]) -> tuple[Turn, ...]:
    starts = [index for index, item in enumerate(items) if starts_turn(item.message) or index == 0]
    return tuple(turn_of(items[start:end]) for start, end in pairwise([*starts, len(items)]))


def _edited(turn: Turn, edit: Mapping[str, Any] | None, counter: TokenCounter) -> Turn:
    if edit is None or (user := turn.user) is None:
        return turn
    span, words = None, user.message.text
    if "around" in edit:
        first, last = edit["around"]
        span = len(first), len(first) + len(words.strip())
        user = user._replace(message=user.message.spliced(0, len(words), first + words.strip() + last))
    cuts = tuple(map(_cut, edit.get("cuts", [None] * 3)))
    texts = {name: edit.get(name, "") for name in ("before", "after", "closing")}
    turn = Turn(user, turn.rest).with_edits(counter, question=span, cuts=cuts, **texts)
    return replace(turn, edited=turn.items[0]._replace(tokens=edit["tokens"]))


def _latest(versions: Iterable[Entry]) -> dict[str, Block]:
    values = {str(entry.key): entry.value for entry in versions}
    return {label: Block(**value) for label, value in values.items() if value}


def _cut(packed: Sequence[Any] | None) -> Cut | None:
    return Cut(*packed) if packed else None
