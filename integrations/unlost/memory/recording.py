"""Records a prompt as references to the tape, and shows a recorded prompt again."""

from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from unlost.memory.context import Context, Facts
from unlost.memory.layout import Layout, Recalled, render
from unlost.memory.options import Options
from unlost.memory.state import Anchor, Block, Eviction, Item, State, Trim, digest
from unlost.memory.trimming import applied
from unlost.messages import Message
from unlost.placement.cutting import Cut
from unlost.search.indexing import text_of
from unlost.storage import entries, lines, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape
from unlost.turns import paired

_FORGOTTEN = "(forgotten)"


def record(seen: State, layout: Layout, facts: Facts, options: Options, now: State) -> list[Entry]:
    """The entries that record a prompt built from `seen`, to be appended to `now`."""
    if seen.tape and (now.tape is None or seen.tape.id != now.tape.id):
        return []
    system = digest(layout.system) if layout.system else None
    summary = layout.summary
    stored = [item.seq for item in layout.items if item.seq]
    body = {
        "head": seen.head,
        "facts": [*facts[:6], list(map(list, facts.left_out.items())), facts.unrecalled],
        "system": system,
        "inline": layout.inline_system,
        "blocks": [[label, block.seq, label in layout.shared] for label, block in layout.blocks.items()],
        "anchor": layout.anchor and layout.anchor.seq,
        # A summary that lost the race to be committed is on the tape nowhere else.
        "summary": summary and (summary.seq or list(summary)),
        "summary_cut": _packed(layout.summary_cut),
        "queue": stored and [stored[0], stored[min(1, len(stored) - 1)], stored[-1]],
        "trims": [
            [i.seq, i.trim.full_tokens, _packed(i.trim.text), _packed(i.trim.arguments), i.trim.without_media, i.tokens]
            for i in layout.items
            if i.trim
        ],
        "recalled": [[found.conversation, found.seq, found.start, found.stop] for found in layout.recalled],
        "notice": layout.notice,
        "query": layout.query,
    }
    prompt = Entry.new("prompt", {key: value for key, value in body.items() if value or value == ""})
    if layout.system is None or system == now.preamble:
        return [prompt]
    return [Entry.new("preamble", layout.system.to_dict(), key=system), prompt]


def replay(sql: Sql, tape: Tape, prompt: Entry, options: Options) -> Context:
    """The prompt that a `prompt` entry of this tape records. Text that was forgotten since is marked as such."""
    body, whole = prompt.value, lines.ancestry(sql, tape)
    line = lines.path(whole, lines.branches(sql, whole), body.get("head", 0))
    *numbers, left_out, unrecalled = body["facts"]
    facts = Facts._make([*numbers, dict(left_out), unrecalled])
    system = body.get("system") and entries.latest(sql, whole, "preamble", body["system"])
    anchor = body.get("anchor") and entries.at_seq(sql, whole, body["anchor"])
    summary = body.get("summary")
    if isinstance(summary, int):
        summary = (entry := entries.at_seq(sql, whole, summary)) and Eviction(**entry.value, seq=entry.seq)
    layout = Layout(
        Message.parse(system.value) if system else None,
        body.get("inline", False),
        {label: _block(sql, tape, whole, seq, shared) for label, seq, shared in body.get("blocks", ())},
        frozenset(label for label, _, shared in body.get("blocks", ()) if shared),
        Anchor(**anchor.value, seq=anchor.seq) if anchor else None,
        Eviction._make(summary) if summary else None,
        _cut(body.get("summary_cut")),
        _items(sql, line, body, facts.left_out, options),
        [_recalled(sql, tape, *reference) for reference in body.get("recalled", ())],
        body.get("notice", False),
        body.get("query"),
    )
    return Context(render(layout), layout, facts, options)


def _packed(cut: Cut | None) -> list[Any] | None:
    return list(astuple(cut)) if cut else None


def _cut(packed: list[Any] | None) -> Cut | None:
    return Cut(*packed) if packed else None


def _items(sql: Sql, line: Line, body: Mapping[str, Any], left_out: Mapping[int, str], options: Options) -> list[Item]:
    if "queue" not in body:
        return []
    # The first stands apart because it may be a question whose early steps were evicted.
    first, second, last = body["queue"]
    shown = (*entries.clipped(line, first - 1, first), *entries.clipped(line, max(first, second - 1), last))
    trims = {
        seq: (Trim(full, _cut(a), _cut(b), bare), tokens) for seq, full, a, b, bare, tokens in body.get("trims", ())
    }
    items = []
    for entry in entries.read(sql, shown, entries.SPOKEN):
        if entry.seq not in left_out:
            message = Message.parse(entry.value)
            trim, tokens = trims.get(entry.seq, (None, entry.tokens or 0))
            items.append(
                Item(entry.seq, entry.at, applied(message, trim) if trim else message, tokens, entry.key, trim)
            )
    placed = paired([item.message for item in items])
    return [Item(0, 0, m, options.counter.message(m)) if index is None else items[index] for index, m in placed]


def _block(sql: Sql, tape: Tape, whole: Line, seq: int, shared: bool) -> Block:
    if shared:
        user = tapes.find(sql, "user", tape.owner or "")
        whole = lines.ancestry(sql, user) if user else ()
    entry = entries.at_seq(sql, whole, seq)
    return Block(**entry.value, seq=seq) if entry and entry.kind == "block" else Block(_FORGOTTEN, 0)


def _recalled(sql: Sql, own: Tape, conversation: str, seq: int, start: int, stop: int) -> Recalled:
    tape = tapes.find(sql, "conversation", conversation)
    # A forgotten conversation's name may have been taken since, even by another user.
    entry = entries.at_seq(sql, lines.ancestry(sql, tape), seq) if tape and tape.scope == own.scope else None
    if entry is None or entry.kind not in entries.SPOKEN:
        return Recalled(0, conversation, seq, 0, 0, "unknown", _FORGOTTEN)
    return Recalled(entry.at, conversation, seq, start, stop, entry.kind, text_of(entry)[start:stop])
