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

_LONGEST_KEY = 256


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
    """Appends messages to the conversation.

    Args:
        keys: The framework's id of each message.
        at: Their time, by default now. `offset` is that of the user's clock from UTC, in seconds.
        source: The name of the store that they come from. See `sync`.
        before: Entries from `unstored`, to be appended first.
        recorder: Gives the record of the prompt that they answer. By default that is the last prompt that was built.
    """
    if not messages and not before:
        return
    if at is None:
        at = entries.now()
    if offset is None:
        offset = _offset(journal, at)
    added = [
        message_entry(message, at, journal.options, key, source, offset) for message, key in _keyed(messages, keys)
    ]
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
    """Stores those of a framework's messages that the tape lacks. They are matched by id and by what they say.

    Args:
        keys: The framework's id of each message.
        extent: How much of the conversation the messages are.
        branch: Whether to go back to where they differ from the tape. Turn it off after a run's first call, so that
            runs which share a conversation add to it and do not undo each other.
        source: The name of a store, such as a graph's checkpointer, if the messages are all that it holds. What came
            from that store earlier and is not among them becomes a branch. If the store has lost all of it, what the
            model wrote in the conversation's blocks is taken out too.
    """
    if not messages and extent is Extent.INPUT:
        return journal.read()
    return _write(journal, _what_is_new(journal, messages, keys, extent, branch, source))


def unstored(journal: Journal, messages: Sequence[Message], keys: Keys, extent: Extent) -> tuple[State, list[Entry]]:
    """Returns the conversation as it stands, and what `sync` would append to it. Nothing is written."""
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
    has_system = any(one.message.role == "system" for one in given)
    given_spoken = [one for one in given if one.message.role != "system"]
    options = journal.options
    offset = _offset(journal, entries.now())
    own_system_text = f"{options.system or ''}\n\n{options.wording.guide}"
    is_history = extent is not Extent.INPUT

    def decide(sql: Sql, state: State) -> list[Entry]:
        # Take out of the list what was erased, and what memory itself added to a prompt.
        past = forgotten.past_of(sql, journal.name, state)
        spoken: Sequence[Keyed]
        spoken = erased_messages.without_erased(past, given_spoken, is_history=is_history, only_adds=not branch)
        extent_left = extent
        if extent is Extent.REPLACEMENT and len(spoken) < len(given_spoken):
            extent_left = Extent.HISTORY  # What is left may share nothing with the tape, and yet must replace nothing.
        if is_history:
            spoken = as_written(sql, state, spoken)

        added = []
        branch_to, known = reconciliation.reconcile(
            sql, state, spoken, extent=extent_left, branch=branch, source=source
        )
        if branch_to is not None:
            added.append(Entry.new("branch", {"to": branch_to}))
        if source and branch and state.blocks and reconciliation.starts_afresh(sql, state, spoken, source):
            added += without_model_edits(sql, state)

        if source and branch and not has_system:
            instructions = reconciliation.withdrawn_instructions(sql, state, source)
        else:
            allowed = forgotten.kept_instructions(sql, journal.name, state, given, checkpointed=source is not None)
            instructions = reconciliation.changed_instructions(state, allowed, own_system_text)
        at = entries.now()
        for message, key in (*instructions, *spoken[known:]):
            added.append(message_entry(message, at, options, key, source, offset))
        return added

    return decide


def turn_away(journal: Journal, state: Sequence[Message], keys: Keys) -> None:
    """Keep what a refused run has added to a graph's state out of the conversation."""

    def bar(sql: Sql) -> None:
        if tape := tapes.find(sql, journal.kind, journal.name):
            forgotten.turn_away(sql, tape, _keyed(state, keys))

    journal.database.write(bar)


def handoff(journal: Journal, name: str, carried: str) -> None:
    """Begins a new phase, which starts with the `carried` text."""
    name = checked_name(name, "The handoff's name")
    options = journal.options
    if not isinstance(carried, str):
        raise ConfigurationError(
            f"A handoff's state is text, not {type(carried).__name__}. Convert it with json.dumps()."
        )
    tokens = options.counter.text(name + carried)
    limit = options.max_tokens // 4
    if tokens > limit:
        raise ConfigurationError(
            f"The handoff's state has {tokens} tokens, and its limit is {limit}, a quarter of "
            "max_tokens. Shorten it, and put the details in the archive."
        )

    def decide(sql: Sql, state: State) -> list[Entry]:
        blocks, _ = visible_blocks(journal, state, sql)
        block_tokens = tokens_of(blocks_section(blocks, options.wording), options)
        excess = tokens + block_tokens - journal.room_for_blocks_and_handoff
        if excess > 0:
            raise ConfigurationError(
                f"With the blocks, the handoff's state would leave the prompt no room. Shorten it by {excess} tokens, "
                "and put the details in the archive."
            )
        question = state.running
        after = question.seq - 1 if question else state.head  # A running turn moves into the new phase.
        return [entry_of("anchor", Anchor(name, carried, after, entries.now()))]

    journal.write(decide)


def reset(journal: Journal) -> None:
    def decide(sql: Sql, state: State) -> list[Entry]:
        anchor = Anchor("reset", "", state.head, entries.now(), reset=True)
        return [entry_of("anchor", anchor, key="reset")]

    journal.write(decide)


def stored_key(key: str) -> str:
    """Spells a framework's message id so that every database takes it. It is only compared, and never read back."""
    return ascii(key)[1:-1][-_LONGEST_KEY:]


def _offset(journal: Journal, at: int) -> int:
    if journal.options.timezone is None:
        return 0
    return journal.options.offset(at, journal.find_owner())


def _keyed(messages: Sequence[Message], keys: Keys | None) -> list[Keyed]:
    keys = [None] * len(messages) if keys is None else keys
    return [Keyed(message, key and stored_key(key)) for message, key in zip(messages, keys, strict=True)]


def _write(journal: Journal, decide: Decision, recorder: Recorder | None = None) -> State:
    """Writes the entries. If a reply is among them, the record of the prompt that it answers goes just before it."""
    cache = journal.cache
    record = recorder or cache.unrecorded
    was_recorded = False

    def with_record(sql: Sql, state: State) -> Sequence[Entry]:
        nonlocal was_recorded
        added = list(decide(sql, state))
        kinds = [entry.kind for entry in added]
        if not record or "assistant" not in kinds:
            return added
        reply = kinds.index("assistant")
        record_entries = record(state, added[:reply])
        was_recorded = True
        return [*added[:reply], *record_entries, *added[reply:]]

    state = journal.write(with_record)
    if was_recorded and cache.unrecorded is record:
        cache.unrecorded = None
    return state
