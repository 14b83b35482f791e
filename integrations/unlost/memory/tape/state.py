"""A conversation as it stands, as an immutable value.

`load` reads it from the end of the tape, and `folded` brings an older one up to date with the entries added since.
"""

import hashlib
import json
from collections.abc import Mapping, Sequence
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

_CHANGE_THE_PAST = frozenset(("branch", "erasure", "anchor"))
_KIND = attrgetter("kind")
_PREAMBLES_KEPT = 4


class Block(NamedTuple):
    value: str
    limit: int
    read_only: bool = False
    seq: int = 0


class Anchor(NamedTuple):
    """The start of a phase, which a handoff or a reset has set."""

    name: str
    state: str
    after: int
    """The phase starts after this seq. If a turn was running, that is before the anchor itself."""
    at: int
    reset: bool = False
    seq: int = 0


class Eviction(NamedTuple):
    """Messages up to `through` have left the queue."""

    through: int
    covered: int
    """Messages up to this seq will get no further summary. A later one that lacks one goes to the summarizer again."""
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
    """The quotes and notes that an eviction's entries refer to."""

    earlier: tuple[Quote, ...]
    noted: Noted


class State(NamedTuple):
    tape: Tape | None = None
    line: Line = ()
    instructions: tuple[Message, ...] = ()
    blocks: Mapping[str, Block] = {}
    anchor: Anchor | None = None
    reset_at: int = 0
    """The seq of the last reset."""
    eviction: Eviction | None = None
    queue: tuple[CountedMessage, ...] = ()
    backlog: bool = False
    """Whether there are messages before the queue that were too many to load, and have not been evicted yet."""
    loaded_tokens: int = 0
    """The limit on the queue's size when this state was loaded."""
    turns: int = 0
    """The number of user messages in the current phase."""
    warned: int | None = None
    """The message that was newest when the pressure warning was shown, since the last eviction."""
    preambles: tuple[str | None, ...] = ()
    """The keys of the last system texts that were recorded for past prompts."""
    ended: str | None = None
    """For a fork that is closed, "merged" or "discarded"."""
    erased: int = 0
    """The seq of the last erasure."""
    summaries: Log = ()
    earlier: tuple[Quote, ...] = ()
    """The eviction's quotes."""
    noted: Noted = Noted()
    """The notes of the messages that have left the queue."""
    corrections: Mapping[str, Entry] = {}
    """The app's correction or removal of a note, by the note's key."""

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
        """Whether this state was loaded for a smaller window, so that it lacks messages that would fit now."""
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
    """Returns a hash that is equal for messages that say the same, whatever their ids and metadata."""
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
    body = codec.dumps(message.data)
    tokens = options.counter.message(message)
    return Entry(0, message.role, at, body, key, digest(message), source, options.counted_by, tokens, offset)


def entry_of(
    kind: str, value: Anchor | Block | Eviction | StoredSummary, key: str | None = None, source: str | None = None
) -> Entry:
    fields = value._asdict()
    del fields["seq"]
    return Entry.new(kind, fields, key=key, source=source)


def item_of(entry: Entry, options: Options, *, own: bool = False) -> CountedMessage:
    """Returns an entry's message with its size. The stored size serves if this Memory (`own`) counts the same way."""
    message = local_files.sendable(entry)
    has_same_counter = own or (entry.counted_by is not None and entry.counted_by == options.counted_by)
    tokens = entry.tokens
    if tokens is None or not has_same_counter or entry.source == local_files.IMPORTED:
        tokens = options.counter.message(message)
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
    """Returns the state after these entries, or None if they change the past, so that it must be loaded anew."""
    if not _CHANGE_THE_PAST.isdisjoint(map(_KIND, added)):
        return None
    line = lineage.extended(state.line, tape.id, state.head, tape.head) if added else state.line
    unqueued: list[CountedMessage] = []  # Messages join the queue in batches, since each change copies it.
    for entry in added:
        if entry.kind in entries.SPOKEN:
            unqueued.append(item_of(entry, options, own=own))
        elif entry.kind == "notes":
            noted = quoted.noted if quoted else stored_notes.restored(sql, line, entry.value)
            state = state._replace(noted=noted)
        elif entry.kind not in ("document", "prompt"):
            state = _applied(_queued(state, unqueued), entry)
            unqueued = []
            if entry.kind == "eviction" and state.eviction:
                earlier = quoted.earlier if quoted else quoting.loaded(sql, line, state.eviction.quotes)
                state = state._replace(earlier=earlier)
    return _queued(state, unqueued, tape=tape, line=line)


def evicted(state: State, eviction: Eviction) -> State:
    queue = tuple(item for item in state.queue if item.seq > eviction.through or item.seq == eviction.pinned)
    return state._replace(eviction=eviction, queue=queue, backlog=False, warned=None)


def load(sql: Sql, tape: Tape, options: Options) -> State:
    """Reads the state from the latest entry of each kind and from the queue. It never reads the whole tape."""
    whole = lineage.ancestry(sql, tape)
    line = lineage.path(whole, lineage.branches(sql, whole), tape.head)
    state = State(tape, line, loaded_tokens=options.loaded_tokens)
    for entry in _marks_in_force(sql, whole, line):
        state = _applied(state, entry)

    queue, backlog = newest(sql, entries.clipped(line, state.start), options)
    if state.start:
        state = _with_head(sql, state)
    if state.eviction and state.eviction.pinned:
        question = entries.at_seq(sql, line, state.eviction.pinned)
        if question:
            queue.insert(0, item_of(question, options))
    turns = entries.count(sql, entries.clipped(line, state.phase_start), ["user"])
    return state._replace(queue=tuple(queue), backlog=backlog, turns=turns)


def _marks_in_force(sql: Sql, whole: Line, line: Line) -> list[Entry]:
    """Returns the entries, other than the queue's messages, that the state is made of, in the order to apply them."""
    # These belong to the whole tape, so that going back to a branch does not undo them.
    of_tape = [
        *entries.latest_by_key(sql, whole, "block"),
        *instructions_in_force(sql, whole),
        *entries.latest_by_key(sql, whole, "correction"),
        entries.latest(sql, whole, "erasure"),
        entries.latest(sql, whole[-1:], "end"),
    ]
    reset = entries.latest(sql, line, "anchor", "reset")
    of_branch = [entries.latest(sql, line, kind) for kind in ("anchor", "eviction", "warning", "preamble")]
    return [*filter(None, [*of_tape, reset]), *sorted(filter(None, of_branch))]


def newest(sql: Sql, line: Line, options: Options) -> tuple[list[CountedMessage], bool]:
    """Returns the line's last turns, up to the limit on what is read at once, and whether there are older ones."""
    items: list[CountedMessage] = []
    left = options.loaded_tokens
    for entry in entries.read(sql, line, entries.SPOKEN, newest_first=True):
        if left < 0 and items[-1].message.role == "user":
            return items[::-1], True
        if left < -options.loaded_tokens and items[-1].message.role == "assistant":
            # This one turn is longer than the limit, so only its question and its last steps are read.
            question = entries.latest(sql, entries.clipped(line, 0, entry.seq), "user")
            if question:
                items.append(item_of(question, options))
            return items[::-1], True
        item = item_of(entry, options)
        items.append(item)
        left -= _most_shown(item, options)
    return items[::-1], False


def _most_shown(item: CountedMessage, options: Options) -> int:
    """Returns the most tokens that a message can take in a prompt, once it is cut or left out."""
    is_result = item.message.role == "tool"
    if not options.keep_tool_traffic and (is_result or item.message.calls):
        return 1
    return min(item.tokens, options.result_limit if is_result else options.max_tokens)


def instructions_in_force(sql: Sql, whole: Line) -> list[Entry]:
    """Returns the system messages in force. One that was added several times is read once."""
    listed = entries.outline(sql, whole, ["system"])
    start = max((index for index, entry in enumerate(listed) if entry.key == REPLACES), default=0)
    first_seqs: dict[str | None, int] = {}
    for entry in listed[start:]:
        first_seqs.setdefault(entry.digest, entry.seq)
    found = [entries.at_seq(sql, whole, seq) for seq in first_seqs.values()]
    return [entry for entry in found if entry]


def _with_head(sql: Sql, state: State) -> State:
    """Loads the notes, summaries and quotes that stand for the messages before the queue."""
    noted = stored_notes.load(sql, entries.clipped(state.line, state.reset_at), state.start)
    if state.eviction is None:
        return state._replace(noted=noted)
    since_anchor = entries.clipped(state.line, state.anchor.seq if state.anchor else 0)
    summaries = state.summaries or log.load(sql, since_anchor, state.phase_start, state.start)
    earlier = quoting.loaded(sql, state.line, state.eviction.quotes)
    return state._replace(noted=noted, summaries=summaries, earlier=earlier)


def _queued(state: State, items: Sequence[CountedMessage], **changes: Any) -> State:
    asked = sum(item.message.role == "user" for item in items)
    return state._replace(queue=(*state.queue, *items), turns=state.turns + asked, **changes)


def _applied(state: State, entry: Entry) -> State:
    value = entry.value
    match entry.kind:
        case "system":
            kept = () if entry.key == REPLACES else state.instructions
            distinct = {message.text: message for message in (*kept, local_files.sendable(entry)) if message.text}
            return state._replace(instructions=tuple(distinct.values()))
        case "block":
            blocks = dict(state.blocks)
            if value:
                blocks[str(entry.key)] = Block(**value, seq=entry.seq)
            else:
                blocks.pop(str(entry.key), None)
            return state._replace(blocks=blocks)
        case "summary" | "eviction":
            summary = log.summary_in(entry, state.phase_start)
            if summary:
                state = state._replace(summaries=log.extended(state.summaries, [summary]))
            return evicted(state, Eviction.of(value, entry.seq)) if entry.kind == "eviction" else state
        case "anchor":
            anchor = Anchor(**value, seq=entry.seq)
            reset_at = entry.seq if anchor.reset else state.reset_at
            return state._replace(anchor=anchor, reset_at=reset_at, eviction=None, summaries=(), warned=None)
        case "correction":
            return state._replace(corrections={**state.corrections, str(entry.key): entry})
        case "erasure":
            return state._replace(erased=entry.seq)
        case "warning":
            return state._replace(warned=value["after"])
        case "preamble":
            return state._replace(preambles=(*state.preambles, entry.key)[-_PREAMBLES_KEPT:])
        case "end":
            return state._replace(ended=value["how"])
    return state
