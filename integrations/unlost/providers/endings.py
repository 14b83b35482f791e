"""Reads from a provider's reply whether the model finished it."""

from collections.abc import Mapping

from unlost.errors import UnfinishedReplyError

_REASON_FIELDS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_NESTED_FIELDS = ("choices", "candidates")
_CUT_OFF = {"length", "max_tokens", "model_length", "model_context_window_exceeded", "incomplete"}
_REFUSED = {"content_filter", "content_filtered", "refusal", "guardrail_intervened", "safety", "recitation"}


def finished(text: str, *details: object) -> str:
    """Returns a reply's text, after checking that the model finished it.

    Args:
        details: The raw reply and its metadata, in any provider's shape.

    Raises:
        UnfinishedReplyError: One of the details says that the reply was cut off or refused.
    """
    for detail in details:
        for name in _REASON_FIELDS:
            given = _field(detail, name)
            reason = str(getattr(given, "name", given)).lower()  # Gemini's reason is an enum.
            if reason in _CUT_OFF:
                raise UnfinishedReplyError(f"The reply ended early: {reason}.", text)
            if reason in _REFUSED:
                raise UnfinishedReplyError(f"The reply ended early: {reason}.")
        for name in _NESTED_FIELDS:
            alternatives = _field(detail, name)
            if isinstance(alternatives, list) and alternatives:
                finished(text, alternatives[0])
    return text


def _field(holder: object, name: str) -> object:
    return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
