"""Takes a forgotten edit out of the later versions of a block. Each version is a whole copy, so it has the edit too."""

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
    """Yields the versions that follow a forgotten one of the same block, without the lines that it added."""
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
    old = [line.strip() for line in before.split("\n")]
    new = [line.strip() for line in after.split("\n")]
    known = set(old)
    for change, old_start, old_stop, new_start, new_stop in SequenceMatcher(
        None, old, new, autojunk=False
    ).get_opcodes():
        if change == "equal":
            continue
        for written, replaced in zip_longest(new[new_start:new_stop], old[old_start:old_stop], fillvalue=""):
            if written not in known and written not in replaced:
                was_only_moved = replaced in new
                yield written, "" if was_only_moved else replaced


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
    """Whether the text is in the line by more than chance: it is long, or the line starts with it as whole words."""
    if len(written.encode("utf-8", "replace")) >= _DISTINCTIVE:
        return True
    return bool(re.match(rf"\s*{re.escape(written)}(?!\w)", line))
