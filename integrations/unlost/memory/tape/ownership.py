"""Who may use a conversation. This is the one place that decides it.

A conversation belongs to the first user who is named on it, and opens for no other. A guest, which is an adapter's
call that names no user, may use only one that has no owner. The operator's `memory.conversation(id)` opens any.
"""

from unlost.errors import ConfigurationError
from unlost.storage import entries, erasing, lineage, tapes
from unlost.storage.database import Sql
from unlost.storage.tapes import Tape


class OwnershipError(ConfigurationError):
    """The conversation is not the caller's."""

    def __init__(self, conversation: str, reason: str) -> None:
        super().__init__(conversation, reason)
        self.conversation = conversation
        self._reason = reason

    def __str__(self) -> str:
        return f"The conversation {self.conversation!r} {self._reason}"


def check(tape: Tape, user: str | None, *, guest: bool) -> None:
    """Raise unless the caller, who named `user`, may read and write the tape."""
    if user is not None and tape.owner != user:
        holder = "another user" if tape.owner else "no user"
        raise OwnershipError(
            tape.name,
            f"was started for {holder}, so it cannot be opened for the user {user!r}. Give each user's conversations "
            "ids of their own.",
        )
    if guest and tape.owner is not None:
        raise OwnershipError(
            tape.name,
            "belongs to a user, and this call names none. Name the user on every call: as user_id in a run's config "
            "or context, or with memory.conversation(id, user=...). Give a guest a conversation with another id.",
        )


def open_for(sql: Sql, name: str, user: str | None) -> Tape:
    """Lock a conversation, which is made if it is new. One that has no owner becomes the user's, with its forks."""
    found = tapes.find(sql, "conversation", name) or tapes.lock_or_create(sql, "conversation", name, user)
    if user is not None and found.owner is None:
        for member in tapes.locked_family(sql, found):
            if member.owner is None:  # Another user may have come first.
                _give(sql, member, user)
    return tapes.lock_or_create(sql, "conversation", name, user)


def _give(sql: Sql, tape: Tape, user: str) -> None:
    erasing.mark_rewritten(sql, tape)
    tapes.set_owner(sql, tape, user)
    # A guest's archive is on the conversation's tape, and a user's is on the user's.
    for document in entries.latest_by_key(sql, lineage.own(tape), "document"):
        shared = tapes.lock_or_create(sql, "user", user, user)
        if entries.latest(sql, lineage.ancestry(sql, shared), "document", document.key) is None:
            entries.append(sql, shared.id, shared.head, [document._replace(source=tape.name)])
