"""A conversation's whole tape, read once, and its recorded prompts put together again."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from unlost.memory.context import Context, Facts
from unlost.memory.layout import Layout, Recalled, render
from unlost.memory.options import Options
from unlost.memory.recording import Record, checksum
from unlost.memory.state import Anchor, Block, Eviction, Item, Trim
from unlost.memory.trimming import applied
from unlost.messages import Message
from unlost.placement.cutting import Cut
from unlost.quoting import encodable
from unlost.search.indexing import text_of
from unlost.storage import entries, lines, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape

FORGOTTEN = "(forgotten)"

_RECALLABLE = (*entries.SPOKEN, "document")


class Prompt(NamedTuple):
    seq: int
    at: int
    conversation: str
    """Where it was recorded. A fork inherits its base's prompts."""
    record: Record


class Past:
    """All that it needs is read when it is built, a page of entries at a time, so replaying makes no query."""

    def __init__(self, sql: Sql, tape: Tape) -> None:
        self.tape = tape
        self.whole = lines.ancestry(sql, tape)
        self.entries: dict[int, Entry] = {}
        """Every entry but the prompts, on any branch, in order."""
        self.prompts: list[Prompt] = []
        self._names = [(tapes.by_id(sql, span.tape) or tape).name for span in self.whole]
        for span, name in zip(self.whole, self._names, strict=True):
            for entry in entries.read(sql, (span,)):
                if entry.kind == "prompt":
                    self.prompts.append(Prompt(entry.seq, entry.at, name, Record(**entry.value)))
                else:
                    self.entries[entry.seq] = entry
        self.jumps: dict[int, int] = {entry.seq: entry.value["to"] for entry in self.of_kind("branch")}
        self.line = lines.path(self.whole, self.jumps, tape.head)
        self.items = {
            entry.seq: Item(entry.seq, entry.at, Message.parse(entry.value), entry.tokens or 0, entry.key)
            for entry in self.of_kind(*entries.SPOKEN)
        }
        self._seqs, self._listed = list(self.items), list(self.items.values())
        self._preambles = {entry.key: Message.parse(entry.value) for entry in self.of_kind("preamble")}
        user = tapes.find(sql, "user", tape.owner) if tape.owner else None
        self._shared = {e.seq: e for e in entries.read(sql, lines.ancestry(sql, user), ["block"])} if user else {}
        self._others = self._recalled_from(sql)
        self._passages: dict[tuple[Any, ...], Recalled] = {}
        self._cut: dict[str, Item] = {}

    def of_kind(self, *kinds: str) -> list[Entry]:
        return [entry for entry in self.entries.values() if entry.kind in kinds]

    def answered_at(self, prompt: Prompt) -> int:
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

    def replay(self, prompt: Prompt, options: Options) -> Context:
        """The prompt as it was returned. Text that has been forgotten since is marked as such."""
        record, layout = prompt.record, self.layout(prompt)
        tokens = record.tokens
        facts = Facts(
            record.max_tokens,
            sum(tokens.values()),
            tokens.get("tools", 0),
            tokens.get("reserved", 0),
            record.start,
            record.evicted,
            {seq: reason for reason, seqs in record.left_out.items() for seq in seqs},
            record.unrecalled,
            tokens,
        )
        return Context(render(layout), layout, facts, options)

    def layout(self, prompt: Prompt) -> Layout:
        record = prompt.record
        return Layout(
            self._preambles[record.system] if record.system else None,
            record.inline_system,
            {label: self._block(label, seq, label in record.shared) for label, seq in record.blocks.items()},
            frozenset(record.shared),
            Anchor(**self.entries[record.anchor].value, seq=record.anchor) if record.anchor else None,
            self._summary(record.summary),
            _cut(record.summary_cut),
            self._queue(record),
            [self._passage(prompt.conversation, *reference) for reference in record.recalled],
            record.notice,
            self.items[record.query].message.text if isinstance(record.query, int) else record.query,
        )

    def shortened(self, cut: Mapping[str, Any]) -> Item:
        if (key := repr(cut)) not in self._cut:
            item = self.items[cut["seq"]]
            how = _cut(cut.get("text")), _cut(cut.get("arguments")), cut.get("without_media", False)
            trim = Trim(cut["full_tokens"], *how, cut.get("without_reasoning", False))
            self._cut[key] = item._replace(message=applied(item.message, trim), tokens=cut["tokens"], trim=trim)
        return self._cut[key]

    def _queue(self, record: Record) -> list[Item]:
        seqs: list[int] = []
        items: list[Item] = []
        for first, last in record.queue:
            within = slice(bisect_left(self._seqs, first), bisect_right(self._seqs, last))
            seqs += self._seqs[within]
            items += self._listed[within]
        for cut in record.cuts:
            items[bisect_left(seqs, cut["seq"])] = self.shortened(cut)
        for stand_in in reversed(record.stand_ins):
            item = Item(0, 0, Message.parse(stand_in["message"]), stand_in["tokens"])
            items.insert(bisect_right(seqs, stand_in["after"]), item)
        return items

    def _summary(self, summary: int | Mapping[str, Any] | None) -> Eviction | None:
        if isinstance(summary, int):
            return Eviction(**self.entries[summary].value, seq=summary)
        return Eviction(**summary) if summary else None

    def _block(self, label: str, seq: int, shared: bool) -> Block:
        entry = (self._shared if shared else self.entries).get(seq)
        value = entry.value if entry and (entry.kind, entry.key) == ("block", label) else None
        return Block(**value, seq=seq) if value else Block(FORGOTTEN, 0)

    def _passage(
        self, own: str, seq: int, start: int, stop: int, other: str | None = None, check: int | None = None
    ) -> Recalled:
        if (key := (own, seq, start, stop, other, check)) not in self._passages:
            entry = self.entries.get(seq) if other is None else self._others[other].get(seq)
            found = Recalled(0, other or own, seq, 0, 0, "unknown", FORGOTTEN)
            if entry and entry.kind in _RECALLABLE:
                text = encodable(text_of(entry)[start:stop]).replace("\0", "\ufffd")
                if other is None or checksum(text) == check:
                    found = Recalled(entry.at, other or own, seq, start, stop, entry.kind, text)
            self._passages[key] = found
        return self._passages[key]

    def _recalled_from(self, sql: Sql) -> dict[str, dict[int, Entry]]:
        wanted: dict[str, set[int]] = {}
        for prompt in self.prompts:
            for seq, _, _, *elsewhere in prompt.record.recalled:
                if elsewhere:
                    wanted.setdefault(elsewhere[0], set()).add(seq)
        found: dict[str, dict[int, Entry]] = {name: {} for name in wanted}
        for name, seqs in wanted.items():
            tape = tapes.find(sql, "conversation", name)
            # A forgotten conversation's id may have been taken since, even by another user.
            if tape and (tape.owner, tape.scope) == (self.tape.owner, self.tape.scope):
                line = entries.clipped(lines.ancestry(sql, tape), min(seqs) - 1, max(seqs))
                found[name] = {entry.seq: entry for entry in entries.read(sql, line, _RECALLABLE) if entry.seq in seqs}
        return found


def _latest(versions: Iterable[Entry]) -> dict[str, Block]:
    values = {str(entry.key): entry.value for entry in versions}
    return {label: Block(**value) for label, value in values.items() if value}


def _cut(packed: Sequence[Any] | None) -> Cut | None:
    return Cut(*packed) if packed else None
