"""Asks a LlamaIndex model, for the experiments."""

from typing import Any

from llama_index_unlost.convert import from_core, to_core


def ask(model: Any, messages: list[dict[str, Any]]) -> tuple[object, int | None, int | None]:
    """The reply, and the tokens that the model reports for the prompt and for the reply."""
    answer = model.chat([from_core(message) for message in messages])
    usage = answer.additional_kwargs
    return to_core(answer.message), usage.get("prompt_tokens"), usage.get("completion_tokens")
