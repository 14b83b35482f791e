"""A conversation as it stands: an immutable value, folded from its tape's entries or loaded from their end."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple

from unlost.memory.notes import stored_notes
from unlost.memory.notes.stored_notes import Noted
from unlost.memory.options import Options
from unlost.memory.quotes import quoting
from unlost.memory.quotes.quoting import Reference
from unlost.memory.summaries import log
from unlost.memory.summaries.log import Log, StoredSummary
from unlost.memory.tape import local_files
from unlost.messages.content import as_json
from unlost.messages.message import Message
from unlost.prompt.parts import CountedMessage
from unlost.prompt.quotes import Quote
from unlost.storage import codec, entries, lineage
from unlost.storage.database import Sql
from unlost.storage.entries import Entry, Line
from unlost.storage.tapes import Tape

REPLACES = "replaces"
"""The key of a system message that takes the place of those before it."""

_UNFOLDABLE, _KIND = frozenset(("branch", "erasure", "anchor")), attrgetter("kind")


class Block(NamedTuple):
    value: str
    limit: int
    read_only: bool = False
    seq: int = 0


class Anchor(NamedTuple):
    name: str
    state: str
    after: int
    """The prompt starts after this seq, which is before the anchor's own if a turn was running."""
    at: int
    reset: bool = False
    seq: int = 0


class Eviction(NamedTuple):
    """Messages up to `through` have left the queue."""

    through: int
    covered: int
    """Messages up to here are owed no summary. A later one that has none is given to the summarizer again."""
    pinned: int | None = None
    """The question of a turn whose early steps were evicted. It stays in the queue."""
    quotes: Sequence[Reference] = ()
    """The earlier words and steps that stay in view, the most needed first."""
    seq: int = 0

    @staticmethod
    def of(body: Mapping[str, Any], seq: int = 0) -> "Eviction":
        """In formats 1 and 2 the body had a summary, and no quotes."""
        return Eviction(body["through"], body["covered"], body["pinned"], body.get("quotes", ()), seq)


class Quoted(NamedTuple):
    """What an eviction and its `notes` entry refer to."""

    earlier: tuple[Quote, ...]
    noted: Noted


@dataclass(frozen=True)
class State:
    tape: Tape | None = None
    line: Line = ()
    instructions: tuple[Message, ...] = ()
    blocks: Mapping[str, Block] = field(default_factory=dict)
    anchor: Anchor | None = None
    reset_at: int = 0
    eviction: Eviction | None = None
    queue: tuple[CountedMessage, ...] = ()
    backlog: bool = False
    """Whether older messages that were never evicted lie before the queue, unread."""
    loaded_tokens: int = 0
    """How much of them was read, at most."""
    turns: int = 0
    warned: int | None = None
    """The message that was newest when the pressure warning was shown, since the last eviction."""
    preambles: tuple[str | None, ...] = ()
    """The keys of the last system texts that were recorded for past prompts."""
    ended: str | None = None
    erased: int = 0
    """The seq of the last erasure."""
    summaries: Log = ()
    earlier: tuple[Quote, ...] = ()
    """The eviction's quotes."""
    noted: Noted = field(default_factory=Noted)
    """The notes of the messages that have left the queue."""
    corrections: Mapping[str, Entry] = field(default_factory=dict)
    """What the app has made of a note, by the note's key."""

    @property
    def head(self) -> int:
        return self.tape.head if self.tape else 0

    @property
    def running(self) -> CountedMessage | None:
        """The question of the last turn, if that has had no final answer."""
        if self.queue and self.queue[-1].message.role == "assistant" and not self.queue[-1].message.calls:
            return None
        return next((item for item in reversed(self.queue) if item.message.role == "user"), None)

    def is_short_of(self, options: Options) -> bool:
        """Whether a prompt of that size could hold messages that were not read."""
        return self.backlog and self.loaded_tokens < options.loaded_tokens

    @property
    def phase_start(self) -> int:
        """The current phase holds what comes after this seq."""
        return self.anchor.after if self.anchor else 0

    @property
    def start(self) -> int:
        """The queue holds what comes after this seq."""
        return self.eviction.through if self.eviction else self.phase_start


def digest(message: Message) -> str:
    """Equal for messages that say the same, whatever their ids and metadata."""
    said: list[Any] = [message.role, message.text]
    if message.calls or message.call_id or len(message.parts) > 1 or not message.text:
        calls = [(call.id, call.name, _canonical(call.arguments)) for call in message.calls]
        said += [message.call_id, calls, as_json(message.attachments)]
    return hashlib.blake2b(repr(said).encode("utf-8", "replace"), digest_size=8).hexdigest()


def _canonical(arguments: str) -> str:
    try:
        return json.dumps(json.loads(arguments), sort_keys=True)
    except (ValueError, RecursionError):
        return arguments


def message_entry(
    message: Message, at: int, options: Options, key: str | None = None, source: str | None = None, offset: int = 0
) -> Entry:
    body, tokens = codec.dumps(message.data), options.counter.message(message)
    return Entry(0, message.role, at, body, key, digest(message), source, options.counted_by, tokens, offset)


def entry_of(
    kind: str, value: Anchor | Block | Eviction | StoredSummary, key: str | None = None, source: str | None = None
) -> Entry:
    fields = value._asdict()
    del fields["seq"]
    return Entry.new(kind, fields, key=key, source=source)


def item_of(entry: Entry, options: Options, *, own: bool = False) -> CountedMessage:
    """The stored count serves if this Memory made it (`own`), or one that counts alike."""
    message = local_files.sendable(entry)
    alike = own or (entry.counted_by is not None and entry.counted_by == options.counted_by)
    trusted = alike and entry.source != local_files.IMPORTED
    tokens = entry.tokens if trusted and entry.tokens is not None else options.counter.message(message)
    return CountedMessage(entry.seq, entry.at, message, tokens, entry.key, offset=entry.offset)


def folded(
    sql: Sql,
    state: State,
    tape: Tape,
    added: Sequence[Entry],
    options: Options,
    *,
    own: bool = False,
    quoted: Quoted | None = None,
) -> State | None:
    """The state after these entries, or None if they change the past so that it must be loaded anew."""
    if not _UNFOLDABLE.isdisjoint(map(_KIND, added)):
        return None
    line = lineage.extended(state.line, tape.id, state.head, tape.head) if added else state.line
    spoken: list[CountedMessage] = []
    for entry in added:
        if entry.kind in entries.SPOKEN:
            spoken.append(item_of(entry, options, own=own))
        elif entry.kind == "notes":
            state = replace(state, noted=quoted.noted if quoted else stored_notes.restored(sql, line, entry.value))
        elif entry.kind not in ("document", "prompt"):
            state, spoken = _applied(_queued(state, spoken), entry), []
            if entry.kind == "eviction" and state.eviction:
                earlier = quoted.earlier if quoted else quoting.loaded(sql, line, state.eviction.quotes)
                state = replace(state, earlier=earlier)
    return _queued(state, spoken, tape=tape, line=line)


def evicted(state: State, eviction: Eviction) -> State:
    queue = tuple(item for item in state.queue if item.seq > eviction.through or item.seq == eviction.pinned)
    return replace(state, eviction=eviction, queue=queue, backlog=False, warned=None)


def load(sql: Sql, tape: Tape, options: Options) -> State:
    """Reads the latest entry of each kind and the queue, never the whole tape."""
    whole = lineage.ancestry(sql, tape)
    line = lineage.path(whole, lineage.branches(sql, whole), tape.head)
    state = State(tape, line, loaded_tokens=options.loaded_tokens)
    # Blocks, instructions and the end of a fork belong to the tape, not to a branch.
    marks = [*entries.latest_by_key(sql, whole, "block"), *instructions_in_force(sql, whole)]
    marks += [*entries.latest_by_key(sql, whole, "correction"), *filter(None, [entries.latest(sql, whole, "erasure")])]
    marks += filter(None, [entries.latest(sql, whole[-1:], "end"), entries.latest(sql, line, "anchor", "reset")])
    kinds = ("anchor", "eviction", "warning", "preamble")
    last = (entries.latest(sql, line, kind) for kind in kinds)
    for entry in [*marks, *sorted(filter(None, last))]:
        state = _applied(state, entry)
    queue, backlog = newest(sql, entries.clipped(line, state.start), options)
    if state.start:
        state = _with_what_has_left(sql, state)
    if state.eviction and state.eviction.pinned and (question := entries.at_seq(sql, line, state.eviction.pinned)):
        queue.insert(0, item_of(question, options))
    turns = entries.count(sql, entries.clipped(line, state.phase_start), ["user"])
    return replace(state, queue=tuple(queue), backlog=backlog, turns=turns)


def newest(sql: Sql, line: Line, options: Options) -> tuple[list[CountedMessage], bool]:
    """The last turns of the line, up to the limit on what is read at once, and whether there are older ones."""
    items, left = list[CountedMessage](), options.loaded_tokens
    for entry in entries.read(sql, line, entries.SPOKEN, newest_first=True):
        if left < 0 and items[-1].message.role == "user":
            return items[::-1], True
        if left < -options.loaded_tokens and items[-1].message.role == "assistant":  # One turn is longer than that.
            question = entries.latest(sql, entries.clipped(line, 0, entry.seq), "user")
            return [*([item_of(question, options)] if question else []), *reversed(items)], True
        items.append(item := item_of(entry, options))
        traffic = item.message.role == "tool" or item.message.calls
        largest = options.result_limit if item.message.role == "tool" else options.max_tokens
        left -= 1 if traffic and not options.keep_tool_traffic else min(item.tokens, largest)
    return items[::-1], False


def instructions_in_force(sql: Sql, whole: Line) -> list[Entry]:
    """The system messages in force, each read once however often it was added."""
    listed = entries.outline(sql, whole, ["system"])
    start = max((index for index, entry in enumerate(listed) if entry.key == REPLACES), default=0)
    firsts = sorted({entry.digest: entry.seq for entry in reversed(listed[start:])}.values())
    return [entry for seq in firsts if (entry := entries.at_seq(sql, whole, seq))]


def _with_what_has_left(sql: Sql, state: State) -> State:
    noted = stored_notes.load(sql, entries.clipped(state.line, state.reset_at), state.start)
    if state.eviction is None:
        return replace(state, noted=noted)
    after, anchor = (state.anchor.after, state.anchor.seq) if state.anchor else (0, 0)
    summaries = state.summaries or log.load(sql, entries.clipped(state.line, anchor), after, state.start)
    earlier = quoting.loaded(sql, state.line, state.eviction.quotes)
    return replace(state, noted=noted, summaries=summaries, earlier=earlier)


def _queued(state: State, items: Sequence[CountedMessage], **changes: Any) -> State:
    asked = sum(item.message.role == "user" for item in items)
    return replace(state, queue=(*state.queue, *items), turns=state.turns + asked, **changes)


def _applied(state: State, entry: Entry) -> State:
    value = entry.value
    match entry.kind:
        case "system":
            kept = () if entry.key == REPLACES else state.instructions
            distinct = {message.text: message for message in (*kept, local_files.sendable(entry)) if message.text}
            return replace(state, instructions=tuple(distinct.values()))
        case "block":
            blocks = {**state.blocks, str(entry.key): value and Block(**value, seq=entry.seq)}
            return replace(state, blocks={label: block for label, block in blocks.items() if block})
        case "summary" | "eviction":
            summary = log.summary_in(entry, state.phase_start)
            state = replace(state, summaries=log.extended(state.summaries, filter(None, [summary])))
            return evicted(state, Eviction.of(value, entry.seq)) if entry.kind == "eviction" else state
        case "anchor":
            anchor = Anchor(**value, seq=entry.seq)
            reset_at = entry.seq if anchor.reset else state.reset_at
            return replace(state, anchor=anchor, reset_at=reset_at, eviction=None, summaries=(), warned=None)
        case "correction":
            return replace(state, corrections={**state.corrections, str(entry.key): entry})
        case "erasure":
            return replace(state, erased=entry.seq)
        case "warning":
            return replace(state, warned=value["after"])
        case "preamble":
            return replace(state, preambles=(*state.preambles[-3:], entry.key))
        case "end":
            return replace(state, ended=value["how"])
    return state
