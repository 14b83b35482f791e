"""Changes the past of tapes that live on, and then mends all that was derived from it.

An entry keeps its place, so handles, branches and forks stay true. It becomes a placeholder or an empty `erasure`.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from unlost.data import selection, stale_summaries
from unlost.data.forgotten_text import ForgottenText
from unlost.memory.sync.forgotten import trace_of
from unlost.memory.tape.state import digest, instructions_in_force
from unlost.memory.tool_specs import NAMES
from unlost.messages.content import ToolCall
from unlost.messages.message import FORGOTTEN, Message
from unlost.storage import codec, entries, erasing, lineage, passages
from unlost.storage.database import Sql
from unlost.storage.entries import Entry
from unlost.storage.tapes import Tape

_SPELLED_OUT = ("query", "stand_ins", "examples", "edits", "steps", "placed", "passages")
_RESTATED = ("before", "after", "closing")


class TapeEditor:
    """The caller holds the tapes' locks, and gives every fork of a tape along with it."""

    def __init__(self, sql: Sql, tapes: Sequence[Tape]) -> None:
        self.sql, self.tapes = sql, tapes
        self._changed: dict[int, dict[int, Entry]] = defaultdict(dict)
        self._messages: dict[int, set[int]] = defaultdict(set)
        self._traces: dict[int, dict[int, str | None]] = defaultdict(dict)

    @property
    def has_changes(self) -> bool:
        return any(self._changed.values())

    def read(self, *kinds: str) -> Iterator[tuple[Tape, Entry]]:
        for tape in self.tapes:
            yield from ((tape, entry) for entry in entries.read(self.sql, lineage.own(tape), kinds))

    def rewrite(self, tape: Tape, entry: Entry, value: Any, **fields: Any) -> bool:
        """Whether that changed it."""
        new = entry._replace(body=codec.dumps(value), **fields)
        if new.kind == entry.kind and new.value == entry.value:
            return False
        erasing.put(self.sql, tape, new)
        self._changed[tape.id][entry.seq] = new
        if entry.kind in entries.SPOKEN:
            self._messages[tape.id].add(entry.seq)
        if entry.kind in entries.SPOKEN or new.kind == "system":
            self._traces[tape.id].setdefault(entry.seq, trace_of(entry.kind, entry.digest))
        return True

    def remove(self, tape: Tape, entry: Entry) -> bool:
        """A message's id stays, so that a framework which still has the message does not store it again."""
        key = entry.key if entry.kind in entries.SPOKEN else None
        cleared = dict.fromkeys(("digest", "source", "counted_by", "tokens"))
        return self.rewrite(tape, entry, {}, kind="erasure", key=key, **cleared)

    def blank(self, tape: Tape, entry: Entry) -> bool:
        """Leave of a message what a valid conversation needs: its role, and the ids and names of its calls."""
        message = Message.parse(entry.value)
        data: dict[str, Any] = {"role": message.data["role"], "content": "" if entry.kind == "system" else FORGOTTEN}
        if entry.kind == "tool":
            data.update((name, message.data[name]) for name in ("tool_call_id", "name") if name in message.data)
        if message.calls:
            data["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": "{}"}}
                for call in message.calls
            ]
        return self.rewrite(tape, entry, data, digest=digest(Message.parse(data)), counted_by=None, tokens=None)

    def instructions_in_force(self) -> set[str | None]:
        """The digests of the system messages that any of the tapes still sends."""
        wholes = (lineage.ancestry(self.sql, tape) for tape in self.tapes)
        return {entry.digest for whole in wholes for entry in instructions_in_force(self.sql, whole)}

    def finish(self, quotations: ForgottenText) -> tuple[str, ...]:
        """Mend what was derived, tell other processes, and return the conversations that changed."""
        self._blank_tool_traffic(quotations)
        wholes = {tape.id: lineage.ancestry(self.sql, tape) for tape in self.tapes}
        for tape, entry, value in stale_summaries.mended(self.sql, self.tapes, self._messages):
            if value is None:
                self.remove(tape, entry)
            else:
                self.rewrite(tape, entry, value)
        answering = {}
        for tape in self.tapes:
            gone = self._inherited(wholes[tape.id], self._messages)
            answering[tape.id] = self._prompts_answering(wholes[tape.id], gone)
            self._mend_references(tape, gone, answering[tape.id], quotations)
        self._mend_system_texts(wholes, answering, quotations)
        touched = [tape for tape in self.tapes if self._inherited(wholes[tape.id], self._changed)]
        for tape in touched:
            own = self._changed[tape.id]
            if any(entry.kind in ("document", "anchor") for entry in own.values()):
                passages.clear(self.sql, tape)  # What is left of it has to be indexed again.
            elif own:
                passages.remove(self.sql, tape, own.keys())
            traces = [[seq, trace] for seq, trace in self._traces[tape.id].items()]
            entries.append(self.sql, tape.id, tape.head, [Entry.new("erasure", {"traces": traces})])
        return selection.names(touched)

    def _inherited(self, whole: entries.Line, changes: dict[int, Any]) -> dict[int, Entry]:
        return {
            seq: self._changed[span.tape][seq] for span in whole for seq in changes[span.tape] if seq <= span.through
        }

    def _blank_tool_traffic(self, quotations: ForgottenText) -> None:
        """The memory tools' calls and results hold copies of what was stored."""
        ours: set[str | None] = set()
        for tape, entry in self.read("assistant", "tool"):
            message = Message.parse(entry.value)
            calls = [call for call in message.calls if call.name in NAMES]
            ours = ours - {call.id for call in message.calls} | {call.id for call in calls}
            result = entry.kind == "tool" and (message.call_id in ours or message.text.startswith("<memory_data>"))
            copies = [message.text] if result else [text for call in calls for text in arguments_of(call).values()]
            if any(map(quotations.within, copies)):
                self.blank(tape, entry)

    def _mend_references(
        self, tape: Tape, gone: dict[int, Entry], answering: set[int], quotations: ForgottenText
    ) -> None:
        removed = max((seq for seq, entry in gone.items() if entry.kind == "erasure"), default=0)
        first, last = min(gone, default=0), max(gone, default=0)
        for entry in entries.read(self.sql, lineage.own(tape), ("prompt", "notes", "correction")):
            value = entry.value
            if entry.kind == "prompt" and value.get("start", 0) < removed:
                self.remove(tape, entry)
            elif entry.kind == "prompt":
                showed = value.get("start", 0) < last and first < entry.seq
                record = _mended_record(value, gone, quotations, showed)
                if entry.seq in answering:
                    record = _without_passages(record)
                self.rewrite(tape, entry, record)
            elif entry.kind == "notes":
                self.rewrite(
                    tape, entry, {**value, "quotes": [span for span in value["quotes"] if span[0] not in gone]}
                )
            elif entry.kind == "correction" and str(entry.key).partition(":")[0] in map(str, gone):
                self.remove(tape, entry)
            else:
                self.rewrite(tape, entry, quotations.removed(value))

    def _prompts_answering(self, whole: entries.Line, gone: dict[int, Entry]) -> set[int]:
        """The records of the requests whose question or reply is gone. A record stands just before its reply."""
        if not gone:
            return set()
        found, question = set(), 0
        for entry in entries.outline(self.sql, whole, ("user", "prompt")):
            if entry.kind == "user":
                question = entry.seq
            elif question in gone or entry.seq + 1 in gone:
                found.add(entry.seq)
        return found

    def _mend_system_texts(
        self, wholes: dict[int, entries.Line], answering: dict[int, set[int]], quotations: ForgottenText
    ) -> None:
        """A request's system text may hold its passages. It stays only while the request of a kept turn names it."""
        named = set()
        for tape, entry in self.read("prompt"):
            if entry.seq not in answering[tape.id]:
                record = entry.value
                keys = (record.get("system"), record.get("app_system"))
                # A fork's request may name a text that one of its bases holds.
                named |= {(span.tape, key) for span in wholes[tape.id] for key in keys}
        for tape, entry in self.read("preamble"):
            if (tape.id, entry.key) in named:
                self.rewrite(tape, entry, quotations.removed(entry.value))
            else:
                self.remove(tape, entry)


def arguments_of(call: ToolCall) -> dict[str, str]:
    with suppress(ValueError, AttributeError, RecursionError):
        return {name: str(value) for name, value in json.loads(call.arguments).items()}
    return {"content": call.arguments}


def _without_passages(record: dict[str, Any]) -> dict[str, Any]:
    """The app's text around a question, or before the history, holds what was retrieved for it."""
    for example in (*record.get("examples", ()), *record.get("placed", ())):
        example["message"] = {"role": example["message"]["role"], "content": FORGOTTEN}
    for section in record.get("passages", {}).values():
        section[1] = FORGOTTEN
    for edit in record.get("edits", ()):
        if "around" in edit:
            edit["around"] = [text and FORGOTTEN for text in edit["around"]]
    return record


def _mended_record(record: dict[str, Any], gone: dict[int, Entry], quotations: ForgottenText, showed: bool) -> Any:
    record = {name: quotations.removed(value) if name in _SPELLED_OUT else value for name, value in record.items()}
    if "cuts" in record:
        record["cuts"] = [cut for cut in record["cuts"] if cut["seq"] not in gone]
    if "edits" in record:
        record["edits"] = [edit for edit in record["edits"] if edit["seq"] not in gone]
    for edit in record.get("edits", ()) if showed else ():  # A model may have restated it in other words.
        edit.update((name, FORGOTTEN) for name in _RESTATED if name in edit)
    if gone and isinstance(record.get("summary"), dict):
        record["summary"] = {**record["summary"], "text": FORGOTTEN, "base": None, "pinned": None}
    for summary in record.get("summaries", ()):
        if gone and isinstance(summary, dict):
            summary["text"] = FORGOTTEN
    return record
