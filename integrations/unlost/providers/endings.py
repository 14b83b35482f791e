"""Reads from a provider's reply whether the model finished it."""

from collections.abc import Mapping

from unlost.errors import UnfinishedReplyError

_REASON_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_NESTED_FIELDS = ("choices", "candidates")
_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "incomplete"}
_REFUSED = {"content_filter", "content_filtered", "refusal", "guardrail_intervened", "safety", "recitation"}


def finished(text: str, *details: object) -> str:
    """A reply's text; raise UnfinishedReplyError if the raw reply or its metadata says it was cut off or refused."""
    for detail in details:
        for name in _REASON_FIELDS:
            given = _field(detail, name)
            reason = str(getattr(given, "name", given)).lower()  # Gemini's is an enum.
            if reason in _CUT_OFF or reason in _REFUSED:
                raise UnfinishedReplyError(f"The reply ended early: {reason}.", text if reason in _CUT_OFF else "")
        for name in _NESTED_FIELDS:
            if isinstance(nested := _field(detail, name), list):
                finished(text, *nested[:1])
    return text


def _field(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
