"""What an export, an import, an erasure or a reindexing did."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataReport:
    """What `Memory.export`, `import_`, `forget` or `reindex` did."""

    conversations: tuple[str, ...]
    """The ids of the conversations that it covered, forks included."""
    messages: int
    """How many messages it wrote, added, erased or indexed."""
    skipped: int = 0
    """How many messages of an imported file were stored already."""
    notes: tuple[str, ...] = ()
    """What is left to do or to check. They hold ids and labels, never message text."""
