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
    return window - _KEPT_FOR_OUTPUT if window in _SPLIT_WINDOWS and _OPENAI.search(name) else window


def prompt_limit(window: int | None, reply: object) -> int | None:
    """What a window leaves for the prompt. `reply` is the model's own limit on its output, if it has one.

    Some clients ask for the longest reply that the model can give, so at most an eighth is kept for it.
    """
    if not window or window <= 0:
        return None
    wanted = reply if isinstance(reply, int) and reply > 0 else _USUAL_REPLY
    return window - min(wanted, window // 8)


def unknown_ollama_window(model: str, reply: int) -> ConfigurationError:
    """Ollama loads a model with `num_ctx`, whatever the model could take."""
    return ConfigurationError(
        f"{model} has no num_ctx, so the Ollama server chooses its window, often 4,096 tokens, and cuts longer "
        "prompts without a word. Set num_ctx on the model, or give the server's: unlost.Budget(window, "
        f"reply={reply})."
    )
