"""The ways in which messages and anchors get onto a conversation's tape. Each is one transaction."""

from collections.abc import Sequence

from unlost.errors import ConfigurationError
from unlost.memory.sections import blocks_section, tokens_of
from unlost.memory.sync import erased_messages, forgotten, reconciliation
from unlost.memory.sync.reconciliation import Extent
from unlost.memory.sync.returned_prompts import Keyed, as_written
from unlost.memory.tape.journal import Decision, Journal, Recorder
from unlost.memory.tape.state import Anchor, State, entry_of, message_entry
from unlost.memory.working.blocks import visible_blocks, without_model_edits
from unlost.messages.message import Message
from unlost.storage import entries, tapes
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import checked_name

Keys = Sequence[str | None]


def add(
    journal: Journal,
    messages: Sequence[Message],
    *,
    keys: Keys | None = None,
    at: int | None = None,
    offset: int | None = None,
    source: str | None = None,
    before: Sequence[Entry] = (),
    recorder: Recorder | None = None,
) -> None:
    """`before` is what `unstored` gave. `recorder` has the prompt that they answer, by default the last one built."""
    if messages or before:
        at = entries.now() if at is None else at
        offset = _offset(journal, at) if offset is None else offset
        added = [message_entry(one, at, journal.options, key, source, offset) for one, key in _keyed(messages, keys)]
        _write(journal, lambda sql, state: [*before, *added], recorder)


def sync(
    journal: Journal,
    messages: Sequence[Message],
    *,
    keys: Keys | None = None,
    extent: Extent = Extent.INPUT,
    branch: bool = True,
    source: str | None = None,
) -> State:
    """Store what the tape lacks of a framework's messages, matching them by id (`keys`) and by what they say.

    Args:
        extent: how much of the conversation they are.
        branch: go back to where they differ from the tape. Turn it off after a run's first call, so that runs
            which share a conversation add to it without undoing each other.
        source: names the store, such as a graph's checkpointer, that they are the whole content of. What came from
            there earlier and is not among them becomes a branch. If that is all of it, what the model wrote in
            the conversation's blocks goes too.
    """
    if not messages and extent is Extent.INPUT:
        return journal.read()
    return _write(journal, _what_is_new(journal, messages, keys, extent, branch, source))


def unstored(journal: Journal, messages: Sequence[Message], keys: Keys, extent: Extent) -> tuple[State, list[Entry]]:
    """The conversation as it stands, and what `sync` would append to it. Nothing is written."""
    decide = _what_is_new(journal, messages, keys, extent, branch=True, source=None)

    def read(sql: Sql) -> tuple[State, list[Entry]]:
        state = journal.state(sql)
        return state, list(decide(sql, state))

    state, added = journal.database.read(read)
    return journal.remember(state), added


def _what_is_new(
    journal: Journal, messages: Sequence[Message], keys: Keys | None, extent: Extent, branch: bool, source: str | None
) -> Decision:
    given = _keyed(messages, keys)
    system = [one.message for one in given if one.message.role == "system"]
    said = [one for one in given if one.message.role != "system"]
    options, offset = journal.options, _offset(journal, entries.now())
    own = f"{options.system or ''}\n\n{options.wording.guide}"
    is_history = extent is not Extent.INPUT

    def decide(sql: Sql, state: State) -> list[Entry]:
        past = forgotten.past_of(sql, journal.name, state)
        spoken: Sequence[Keyed] = erased_messages.as_left(past, said, is_history=is_history, only_adds=not branch)
        # What is left of a list that held erased messages may share nothing with the tape, and yet replaces nothing.
        reading = Extent.HISTORY if extent is Extent.REPLACEMENT and len(spoken) < len(said) else extent
        spoken = as_written(sql, state, spoken) if is_history else spoken
        place, known = reconciliation.reconcile(sql, state, spoken, extent=reading, branch=branch, source=source)
        allowed = forgotten.kept_instructions(sql, journal.name, state, given, checkpointed=source is not None)
        instructions = reconciliation.changed_instructions(state, allowed, own)
        if source and branch and not system:
            instructions = reconciliation.withdrawn_instructions(sql, state, source)
        new, at = [*instructions, *spoken[known:]], entries.now()
        jump = [] if place is None else [Entry.new("branch", {"to": place})]
        afresh = source and branch and state.blocks and reconciliation.starts_afresh(sql, state, spoken, source)
        blocks = without_model_edits(sql, state) if afresh else []
        return [*jump, *blocks, *(message_entry(message, at, options, key, source, offset) for message, key in new)]

    return decide


def turn_away(journal: Journal, state: Sequence[Message], keys: Keys) -> None:
    """Keep what a refused run has added to a graph's state out of the conversation."""

    def bar(sql: Sql) -> None:
        if tape := tapes.find(sql, journal.kind, journal.name):
            forgotten.turn_away(sql, tape, _keyed(state, keys))

    journal.database.write(bar)


def handoff(journal: Journal, name: str, carried: str) -> None:
    name, options = checked_name(name, "The handoff's name"), journal.options
    if not isinstance(carried, str):
        raise ConfigurationError(
            f"A handoff's state is text, not {type(carried).__name__}. Convert it with json.dumps()."
        )
    if (tokens := options.counter.text(name + carried)) > options.max_tokens // 4:
        raise ConfigurationError(
            f"The handoff's state has {tokens} tokens, and its limit is {options.max_tokens // 4}, a quarter of "
            "max_tokens. Shorten it, and put the details in the archive."
        )

    def decide(sql: Sql, state: State) -> list[Entry]:
        blocks = tokens_of(blocks_section(visible_blocks(journal, state, sql)[0], options.wording), options)
        if (excess := tokens + blocks - journal.room_for_blocks_and_handoff) > 0:
            raise ConfigurationError(
                f"With the blocks, the handoff's state would leave the prompt no room. Shorten it by {excess} tokens, "
                "and put the details in the archive."
            )
        question = state.running
        anchor = Anchor(name, carried, question.seq - 1 if question else state.head, entries.now())
        return [entry_of("anchor", anchor)]

    journal.write(decide)


def reset(journal: Journal) -> None:
    journal.write(
        lambda sql, state: [entry_of("anchor", Anchor("reset", "", state.head, entries.now(), True), "reset")]
    )


def stored_key(key: str) -> str:
    """A key is only compared, so any id that a framework allows can be spelled such that every database takes it."""
    return ascii(key)[1:-1][-256:]


def _offset(journal: Journal, at: int) -> int:
    if journal.options.timezone is None:
        return 0
    return journal.options.offset(at, (journal if journal.owner else journal.read().tape or journal).owner)


def _keyed(messages: Sequence[Message], keys: Keys | None) -> list[Keyed]:
    keys = [None] * len(messages) if keys is None else keys
    return [Keyed(message, key and stored_key(key)) for message, key in zip(messages, keys, strict=True)]


def _write(journal: Journal, decide: Decision, recorder: Recorder | None = None) -> State:
    """A reply is stored together with the record of the prompt that it answers."""
    cache = journal.cache
    record, recorded = recorder or cache.unrecorded, False

    def with_record(sql: Sql, state: State) -> Sequence[Entry]:
        nonlocal recorded
        added = list(decide(sql, state))
        if record and "assistant" in (kinds := [entry.kind for entry in added]):
            reply = kinds.index("assistant")
            added[reply:reply], recorded = record(state, added[:reply]), True
        return added

    state = journal.write(with_record)
    if recorded and cache.unrecorded is record:
        cache.unrecorded = None
    return state
