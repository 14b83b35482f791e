"""The ways in which messages and anchors get onto a conversation's tape. Each is one transaction."""

from collections.abc import Callable, Sequence

from unlost.errors import ConfigurationError
from unlost.memory import syncing
from unlost.memory.blocks import visible_blocks
from unlost.memory.journal import Journal
from unlost.memory.layout import blocks_text
from unlost.memory.state import Anchor, State, entry_of, message_entry
from unlost.memory.syncing import Offer
from unlost.messages import Message
from unlost.storage import entries
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import checked_name

Keys = Sequence[str | None]


def add(journal: Journal, messages: Sequence[Message], *, keys: Keys | None = None, at: int | None = None) -> None:
    if messages:
        at = entries.now() if at is None else at
        added = [message_entry(message, at, journal.options, key) for message, key in _offers(messages, keys)]
        _write(journal, lambda sql, state: added)


def sync(
    journal: Journal, messages: Sequence[Message], *, keys: Keys | None = None, whole: bool = False, branch: bool = True
) -> None:
    """Store what the tape lacks of a framework's history. See `syncing.reconcile`."""
    offers = syncing.as_written(_offers(messages, keys)) if whole else _offers(messages, keys)
    system = [offer.message for offer in offers if offer.message.role == "system"]
    spoken = [offer for offer in offers if offer.message.role != "system"]

    def decide(sql: Sql, state: State) -> list[Entry]:
        place, known = syncing.reconcile(sql, state, spoken, whole=whole, branch=branch)
        new, at = [*syncing.changed_instructions(state, system, journal.options.system), *spoken[known:]], entries.now()
        jump = [] if place is None else [Entry.new("branch", {"to": place})]
        return [*jump, *(message_entry(message, at, journal.options, key) for message, key in new)]

    if offers or whole:
        _write(journal, decide)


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
        blocks = blocks_text(visible_blocks(journal, state, sql)[0])
        if (excess := tokens + options.counter.text(blocks) - journal.room_for_notes) > 0:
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


def _offers(messages: Sequence[Message], keys: Keys | None) -> list[Offer]:
    spelled = (key and stored_key(key) for key in keys) if keys is not None else [None] * len(messages)
    return [Offer(message, key) for message, key in zip(messages, spelled, strict=True)]


def _write(journal: Journal, decide: Callable[[Sql, State], Sequence[Entry]]) -> None:
    """A reply is stored together with the record of the prompt that it answers."""
    cache = journal.cache
    record, recorded = cache.unrecorded, False

    def with_record(sql: Sql, state: State) -> Sequence[Entry]:
        nonlocal recorded
        added = list(decide(sql, state))
        reply = next((index for index, entry in enumerate(added) if entry.kind == "assistant"), None)
        if record and reply is not None:
            added[reply:reply], recorded = record(state, added[:reply]), True
        return added

    journal.write(with_record)
    if recorded and cache.unrecorded is record:
        cache.unrecorded = None
