"""Asks a LangChain model, for the experiments."""

from typing import Any

from langchain_unlost.convert import from_core, to_core


def ask(model: Any, messages: list[dict[str, Any]]) -> tuple[object, int | None, int | None]:
    """The reply, and the tokens that the model reports for the prompt and for the reply."""
    answer = model.invoke([from_core(message) for message in messages])
    usage = getattr(answer, "usage_metadata", None) or {}
    reply = to_core(answer) if hasattr(answer, "content") else answer
    return reply, usage.get("input_tokens"), usage.get("output_tokens")
