"""How much of a prompt a model takes, from what the frameworks report of it."""

import re

from unlost.errors import ConfigurationError

# OpenAI keeps 128,000 tokens of these windows for output, however short a reply is asked for, and refuses a longer
# prompt: "Input tokens exceed the configured limit of 272000 tokens".
_OPENAI = re.compile(r"gpt-[5-9]", re.IGNORECASE)
_SPLIT_WINDOWS = (400_000, 1_050_000)
_KEPT_FOR_OUTPUT = 128_000
_USUAL_REPLY = 4096


def input_limit(name: str, window: int) -> int:
    """Returns the most input tokens that a model takes. For most models, that is its whole window."""
    if window in _SPLIT_WINDOWS and _OPENAI.search(name):
        return window - _KEPT_FOR_OUTPUT
    return window


def prompt_limit(window: int | None, reply: object) -> int | None:
    """Returns what a window leaves for the prompt. `reply` is the model's own limit on its output, if it has one.

    Some clients ask for the longest reply that the model can give, so at most an eighth of the window is kept for it.
    """
    if not window or window <= 0:
        return None
    wanted = reply if isinstance(reply, int) and reply > 0 else _USUAL_REPLY
    return window - min(wanted, window // 8)


def unknown_ollama_window(model: str, reply: int) -> ConfigurationError:
    """Returns the error for an Ollama model with no `num_ctx`. That setting, not the model, decides the window."""
    return ConfigurationError(
        f"{model} has no num_ctx, so the Ollama server chooses its window, often 4,096 tokens, and cuts longer "
        "prompts without a word. Set num_ctx on the model, or give the server's: unlost.Budget(window, "
        f"reply={reply})."
    )
