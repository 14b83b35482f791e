"""Takes forgotten text out of the record of a past request, which is the body of a `prompt` entry.

A record mostly refers to messages by their seq. These functions handle the fields that hold text of their own, and
they change the record in place.
"""

from collections.abc import Collection
from typing import Any

from unlost.data.forgotten_text import ForgottenText
from unlost.messages.message import FORGOTTEN

PromptRecord = dict[str, Any]

_FIELDS_WITH_TEXT = ("query", "stand_ins", "examples", "edits", "steps", "placed", "passages")
_RESTATEMENT_FIELDS = ("before", "after", "closing")


def redact_quotations(record: PromptRecord, forgotten: ForgottenText) -> None:
    for name in _FIELDS_WITH_TEXT:
        if name in record:
            record[name] = forgotten.redact(record[name])


def drop_changes_to(record: PromptRecord, seqs: Collection[int]) -> None:
    """Drops what the record says of how these messages were cut or added to."""
    for name in ("cuts", "edits"):
        if name in record:
            record[name] = [change for change in record[name] if change["seq"] not in seqs]


def blank_restatements(record: PromptRecord) -> None:
    """Blanks what consolidation added to the user's turns. A model may have restated a message in any words."""
    for edit in record.get("edits", ()):
        for name in _RESTATEMENT_FIELDS:
            if name in edit:
                edit[name] = FORGOTTEN


def blank_summaries(record: PromptRecord) -> None:
    """Blanks the summaries that the record holds in full, because they were not stored as entries."""
    if isinstance(record.get("summary"), dict):
        record["summary"].update(text=FORGOTTEN, base=None, pinned=None)
    for summary in record.get("summaries", ()):
        if isinstance(summary, dict):
            summary["text"] = FORGOTTEN


def blank_passages(record: PromptRecord) -> None:
    """Blanks the retrieved passages, and the app's text around the question and before the history.

    That text holds what the app itself retrieved for the question.
    """
    for item in (*record.get("examples", ()), *record.get("placed", ())):
        item["message"] = {"role": item["message"]["role"], "content": FORGOTTEN}
    for place, (tokens, _) in record.get("passages", {}).items():
        record["passages"][place] = [tokens, FORGOTTEN]
    for edit in record.get("edits", ()):
        if "around" in edit:
            edit["around"] = [FORGOTTEN if text else "" for text in edit["around"]]
