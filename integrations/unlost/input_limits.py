"""Models whose prompt may hold less than the window that the frameworks' tables give."""

import re

# OpenAI keeps 128,000 tokens of these windows for output, however short a reply is asked for, and refuses a longer
# prompt: "Input tokens exceed the configured limit of 272000 tokens".
_OPENAI = re.compile(r"gpt-[5-9]", re.IGNORECASE)
_SPLIT_WINDOWS = (400_000, 1_050_000)
_KEPT_FOR_OUTPUT = 128_000


def input_limit(name: str, window: int) -> int:
    return window - _KEPT_FOR_OUTPUT if window in _SPLIT_WINDOWS and _OPENAI.search(name) else window
