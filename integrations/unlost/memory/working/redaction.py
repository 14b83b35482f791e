"""Undoes forgotten edits in the later versions of a block, each of which is a whole copy."""

import re
from collections.abc import Callable, Iterable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest

from unlost.storage import codec
from unlost.storage.entries import Entry

_DISTINCTIVE = 8
"""A line this long is also taken out of a longer line. A shorter one may stand there by chance."""

_Edit = tuple[str, str]
"""A line that was written, and what it replaced."""


def later_versions(versions: Iterable[Entry], forgotten: Callable[[Entry], bool]) -> Iterator[Entry]:
    """The versions that follow a forgotten one of the same block, without the lines that it added."""
    texts: dict[str | None, str] = {}
    edits: dict[str | None, list[_Edit]] = {}
    for entry in versions:
        block = entry.value
        before, text = texts.get(entry.key, ""), block["value"] if block else ""
        texts[entry.key] = text
        if forgotten(entry):
            edits.setdefault(entry.key, []).extend(_edits(before, text))
        elif block and edits.get(entry.key):
            yield entry._replace(body=codec.dumps({**block, "value": _undone(text, edits[entry.key])}))


def _edits(before: str, after: str) -> Iterator[_Edit]:
    old, new = ([line.strip() for line in text.split("\n")] for text in (before, after))
    known = set(old)
    for change, start, stop, first, last in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if change != "equal":
            for written, replaced in zip_longest(new[first:last], old[start:stop], fillvalue=""):
                if written not in known and written not in replaced:
                    yield written, "" if replaced in new else replaced


def _undone(text: str, edits: list[_Edit]) -> str:
    kept = []
    for line in text.split("\n"):
        undone = line
        for written, replaced in reversed(edits):
            if undone.strip() == written or (written in undone and _stands_out(written, undone)):
                undone = undone.replace(written, replaced)
        if undone == line or undone.strip():
            kept.append(undone)
    return "\n".join(kept)


def _stands_out(written: str, line: str) -> bool:
    """Long enough, or at the start of the line as whole words, where text that was added to it leaves it."""
    return len(written.encode("utf-8", "replace")) >= _DISTINCTIVE or bool(
        re.match(rf"\s*{re.escape(written)}(?!\w)", line)
    )
