"""Finds the tapes that a conversation's id or a user's id stands for."""

from collections.abc import Iterable

from unlost.errors import ConfigurationError
from unlost.storage import entries, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape


def checked_conversation(conversation: object) -> str | None:
    return None if conversation is None else tapes.checked_name(conversation, "The conversation's id")


def checked_user(user: object) -> str | None:
    return None if user is None else tapes.checked_name(user, "The user")


def selected(sql: Sql, conversation: str | None, user: str | None) -> list[Tape]:
    """Returns a conversation and its forks, or else a user's tapes, or else all. A base comes before its forks."""
    if conversation is not None:
        return tapes.with_forks(sql, _find_conversation(sql, conversation, user))
    if user is None:
        return tapes.every(sql)
    owned = tapes.owned_by(sql, user)
    if not owned:
        raise ConfigurationError(f"Nothing is stored for the user {user!r}. Check the id against `unlost inspect`.")
    return owned


def conversation_ids(chosen: Iterable[Tape]) -> tuple[str, ...]:
    return tuple(tape.name for tape in chosen if tape.kind == "conversation")


def message_count(sql: Sql, chosen: Iterable[Tape]) -> int:
    """Counts the messages on these tapes. A fork does not count those that it inherits."""
    return sum(entries.count(sql, lineage.own(tape), entries.MESSAGES) for tape in chosen)


def _find_conversation(sql: Sql, conversation: str, user: str | None) -> Tape:
    tape = tapes.find(sql, "conversation", conversation)
    if tape is None or user not in (None, tape.owner):
        whose = "" if user is None else f" of the user {user!r}"
        raise ConfigurationError(
            f"There is no conversation {conversation!r}{whose}. Check the id against `unlost inspect` or "
            "Memory.conversations()."
        )
    return tape
