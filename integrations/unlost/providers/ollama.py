"""The rules of Ollama's server."""

from unlost.errors import ConfigurationError


def window(model: str, num_ctx: int | None, reply: int) -> int:
    """Ollama loads a model with `num_ctx`, whatever the model could take."""
    if not num_ctx or num_ctx <= 0:
        raise ConfigurationError(
            f"{model} has no num_ctx, so the Ollama server chooses its window, often 4,096 tokens, and cuts longer "
            "prompts without a word. Set num_ctx on the model, or give the server's: unlost.Budget(window, "
            f"reply={reply})."
        )
    return num_ctx
