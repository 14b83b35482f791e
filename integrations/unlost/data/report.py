"""The result of an export, an import, an erasure or a reindexing."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataReport:
    """Says what a call of `Memory.export`, `import_`, `forget` or `reindex` did.

    Attributes:
        conversations: The ids of the conversations that the call covered, forks included.
        messages: The number of messages that the call exported, added, erased or indexed.
        skipped: The number of messages that an import did not add, because they were stored already.
        notes: Sentences about what is left for you to do or check. They may hold ids and labels, but never the text of
            a message, so they are safe to log.

    ```python
    import unlost

    memory = unlost.Memory()
    memory.conversation("c1").add({"role": "user", "content": "Hello."})
    memory.export("backup.jsonl")
    report = memory.import_("backup.jsonl")
    print(f"{report.messages} added, {report.skipped} skipped")
    ```

    ```output
    0 added, 1 skipped
    ```
    """

    conversations: tuple[str, ...]
    messages: int
    skipped: int = 0
    notes: tuple[str, ...] = ()
