"""Which tapes a conversation's or a user's id stands for."""

from unlost.errors import ConfigurationError
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape


def checked(conversation: object, user: object) -> tuple[str | None, str | None]:
    return (
        None if conversation is None else tapes.checked_name(conversation, "The conversation's id"),
        None if user is None else tapes.checked_name(user, "The user"),
    )


def selected(sql: Sql, conversation: str | None, user: str | None) -> list[Tape]:
    """A conversation and its forks, or else a user's tapes, or else all. A base comes before its forks."""
    if conversation is not None:
        tape = tapes.find(sql, "conversation", conversation)
        if tape is None or user not in (None, tape.owner):
            whose = "" if user is None else f" of the user {user!r}"
            raise ConfigurationError(
                f"There is no conversation {conversation!r}{whose}. Check the id against `unlost inspect` or "
                "Memory.conversations()."
            )
        return tapes.with_forks(sql, tape)
    if user is None:
        return tapes.every(sql)
    if owned := tapes.owned_by(sql, user):
        return owned
    raise ConfigurationError(f"Nothing is stored for the user {user!r}. Check the id against `unlost inspect`.")


def names(chosen: list[Tape]) -> tuple[str, ...]:
    return tuple(tape.name for tape in chosen if tape.kind == "conversation")


def message_count(sql: Sql, chosen: list[Tape]) -> int:
    return sum(entries.count(sql, lineage.own(tape), entries.MESSAGES) for tape in chosen)
