"""Changes past entries of tapes that stay in use, and then mends all that was derived from those entries.

An entry keeps its seq, so that handles, branches and forks stay valid. It becomes a placeholder or an empty `erasure`.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from unlost.data import prompt_records, selection, stale_summaries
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


class TapeEditor:
    """Call `rewrite`, `remove` or `blank` for each entry that must change, and then `finish`.

    The caller holds the tapes' locks, and gives every fork of a tape along with it.
    """

    def __init__(self, sql: Sql, tapes: Sequence[Tape]) -> None:
        self.sql = sql
        self.tapes = tapes
        self._ancestries = {tape.id: lineage.ancestry(sql, tape) for tape in tapes}
        # Each of these is keyed by a tape's id, and then by seq.
        self._changed: dict[int, dict[int, Entry]] = defaultdict(dict)
        self._erased_messages: dict[int, set[int]] = defaultdict(set)
        self._traces: dict[int, dict[int, str | None]] = defaultdict(dict)

    @property
    def has_changes(self) -> bool:
        return any(self._changed.values())

    def read(self, *kinds: str) -> Iterator[tuple[Tape, Entry]]:
        """Yields every entry of these kinds, with the tape that holds it."""
        for tape in self.tapes:
            for entry in entries.read(self.sql, lineage.own(tape), kinds):
                yield tape, entry

    def rewrite(self, tape: Tape, entry: Entry, value: Any, **fields: Any) -> bool:
        """Gives an entry a new body, and any other new fields. Returns whether that changed its body or its kind."""
        new = entry._replace(body=codec.dumps(value), **fields)
        if new.kind == entry.kind and new.value == entry.value:
            return False
        erasing.put(self.sql, tape, new)
        self._changed[tape.id][entry.seq] = new
        if entry.kind in entries.SPOKEN:
            self._erased_messages[tape.id].add(entry.seq)
        if entry.kind in entries.SPOKEN or new.kind == "system":
            self._traces[tape.id].setdefault(entry.seq, trace_of(entry.kind, entry.digest))
        return True

    def remove(self, tape: Tape, entry: Entry) -> bool:
        """Turns an entry into an empty erasure.

        A message keeps its id, so that a framework which still has the message does not store it again.
        """
        key = entry.key if entry.kind in entries.SPOKEN else None
        return self.rewrite(
            tape, entry, {}, kind="erasure", key=key, digest=None, source=None, counted_by=None, tokens=None
        )

    def blank(self, tape: Tape, entry: Entry) -> bool:
        """Leaves of a message only what a valid conversation needs: its role, and the ids and names of its calls."""
        message = Message.parse(entry.value)
        content = "" if entry.kind == "system" else FORGOTTEN
        data: dict[str, Any] = {"role": message.data["role"], "content": content}
        if entry.kind == "tool":
            data.update((name, message.data[name]) for name in ("tool_call_id", "name") if name in message.data)
        if message.calls:
            data["tool_calls"] = [
                {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": "{}"}}
                for call in message.calls
            ]
        return self.rewrite(tape, entry, data, digest=digest(Message.parse(data)), counted_by=None, tokens=None)

    def instructions_in_force(self) -> set[str | None]:
        """Returns the digests of the system messages that any of the tapes still sends."""
        digests: set[str | None] = set()
        for whole in self._ancestries.values():
            digests.update(entry.digest for entry in instructions_in_force(self.sql, whole))
        return digests

    def finish(self, forgotten: ForgottenText) -> tuple[str, ...]:
        """Mends what was derived from the changed entries, and returns the ids of the conversations that changed."""
        self._blank_memory_tool_traffic(forgotten)
        self._mend_summaries()

        prompts_of_erased_turns = {}
        for tape in self.tapes:
            erased = self._seen_by(tape, self._erased_messages)
            prompts_of_erased_turns[tape.id] = self._find_prompts_of(tape, erased)
            self._mend_prompts(tape, erased, prompts_of_erased_turns[tape.id], forgotten)
            self._mend_notes(tape, erased, forgotten)
        self._mend_system_texts(prompts_of_erased_turns, forgotten)

        changed_tapes = [tape for tape in self.tapes if self._seen_by(tape, self._changed)]
        for tape in changed_tapes:
            self._mend_text_index(tape)
            self._announce_erasure(tape)
        return selection.conversation_ids(changed_tapes)

    def _seen_by(self, tape: Tape, seqs_by_tape: Mapping[int, Collection[int]]) -> dict[int, Entry]:
        """Returns those of the changed entries that a tape holds or inherits, in their new form."""
        seen = {}
        for span in self._ancestries[tape.id]:
            for seq in seqs_by_tape.get(span.tape, ()):
                if seq <= span.through:
                    seen[seq] = self._changed[span.tape][seq]
        return seen

    def _blank_memory_tool_traffic(self, forgotten: ForgottenText) -> None:
        """The calls and results of the memory tools hold copies of what was stored."""
        memory_call_ids: set[str | None] = set()
        for tape, entry in self.read("assistant", "tool"):
            message = Message.parse(entry.value)
            memory_calls = [call for call in message.calls if call.name in NAMES]
            memory_call_ids -= {call.id for call in message.calls}  # A model may reuse an id for another tool.
            memory_call_ids |= {call.id for call in memory_calls}

            texts = [text for call in memory_calls for text in arguments_of(call).values()]
            is_from_memory = message.call_id in memory_call_ids or message.text.startswith("<memory_data>")
            if entry.kind == "tool" and is_from_memory:
                texts = [message.text]
            if any(forgotten.is_quoted_in(text) for text in texts):
                self.blank(tape, entry)

    def _mend_summaries(self) -> None:
        for tape, entry, new_body in stale_summaries.find(self.sql, self.tapes, self._erased_messages):
            if new_body is None:
                self.remove(tape, entry)
            else:
                self.rewrite(tape, entry, new_body)

    def _find_prompts_of(self, tape: Tape, erased: dict[int, Entry]) -> set[int]:
        """Returns the seqs of the prompt records whose question or reply is erased."""
        if not erased:
            return set()
        found = set()
        question = 0
        for entry in entries.outline(self.sql, self._ancestries[tape.id], ("user", "prompt")):
            if entry.kind == "user":
                question = entry.seq
            elif question in erased or entry.seq + 1 in erased:  # A record stands just before its reply.
                found.add(entry.seq)
        return found

    def _mend_prompts(
        self, tape: Tape, erased: dict[int, Entry], of_erased_turns: set[int], forgotten: ForgottenText
    ) -> None:
        first_erased = min(erased, default=0)
        last_erased = max(erased, default=0)
        last_removed = max((seq for seq, entry in erased.items() if entry.kind == "erasure"), default=0)
        for entry in entries.read(self.sql, lineage.own(tape), ["prompt"]):
            record = entry.value
            start = record.get("start", 0)  # The request showed the messages after this seq.
            if start < last_removed:  # A removed message leaves no placeholder, so the request cannot be shown.
                self.remove(tape, entry)
                continue
            prompt_records.redact_quotations(record, forgotten)
            prompt_records.drop_changes_to(record, erased)
            if start < last_erased and first_erased < entry.seq:
                prompt_records.blank_restatements(record)
            if erased:
                prompt_records.blank_summaries(record)
            if entry.seq in of_erased_turns:
                prompt_records.blank_passages(record)
            self.rewrite(tape, entry, record)

    def _mend_notes(self, tape: Tape, erased: dict[int, Entry], forgotten: ForgottenText) -> None:
        """Drops the notes that were taken from erased messages, and the app's corrections of those notes."""
        erased_seqs = {str(seq) for seq in erased}
        for entry in entries.read(self.sql, lineage.own(tape), ("notes", "correction")):
            value = entry.value
            if entry.kind == "notes":
                value["quotes"] = [quote for quote in value["quotes"] if quote[0] not in erased]
                self.rewrite(tape, entry, value)
                continue
            corrected_seq, _, _ = str(entry.key).partition(":")
            if corrected_seq in erased_seqs:
                self.remove(tape, entry)
            else:
                self.rewrite(tape, entry, forgotten.redact(value))

    def _mend_system_texts(self, prompts_of_erased_turns: dict[int, set[int]], forgotten: ForgottenText) -> None:
        """A request's system text may hold its passages. It stays only while the request of a kept turn names it."""
        still_named = set()
        for tape, entry in self.read("prompt"):
            if entry.seq in prompts_of_erased_turns[tape.id]:
                continue
            record = entry.value
            for span in self._ancestries[tape.id]:  # A fork's request may name a text that one of its bases holds.
                still_named.add((span.tape, record.get("system")))
                still_named.add((span.tape, record.get("app_system")))
        for tape, entry in self.read("preamble"):
            if (tape.id, entry.key) in still_named:
                self.rewrite(tape, entry, forgotten.redact(entry.value))
            else:
                self.remove(tape, entry)

    def _mend_text_index(self, tape: Tape) -> None:
        changed = self._changed[tape.id]
        if any(entry.kind in ("document", "anchor") for entry in changed.values()):
            passages.clear(self.sql, tape)  # These keep some of their text, which has to be indexed again.
        elif changed:
            passages.remove(self.sql, tape, changed.keys())

    def _announce_erasure(self, tape: Tape) -> None:
        """Appends the entry that makes other processes drop their caches, and that keeps erased messages out."""
        traces = [[seq, trace] for seq, trace in self._traces[tape.id].items()]
        entries.append(self.sql, tape.id, tape.head, [Entry.new("erasure", {"traces": traces})])


def arguments_of(call: ToolCall) -> dict[str, str]:
    """Returns a call's arguments as texts. Arguments that are not a JSON object count as one text."""
    try:
        return {name: str(value) for name, value in json.loads(call.arguments).items()}
    except (ValueError, AttributeError, RecursionError):
        return {"content": call.arguments}
