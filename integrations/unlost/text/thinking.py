"""Tells a model's answer from the `<think>` text that some models write before it."""

import re

_THINKING = re.compile(r"\s*<(think(?:ing)?)>.*?(?:</\1>|\Z)|(?:(?!<think>).)*?</think>(?=\s*\n)", re.DOTALL)


def thinking_end(text: str) -> int:
    """Returns where the answer starts. Some chat templates open the tag themselves, so a reply may only close it."""
    match = _THINKING.match(text) if "think" in text else None
    return match.end() if match else 0


def without_thinking(text: str) -> str:
    """Returns the answer alone. It is empty if the reply ended while the model was still thinking."""
    thought, closed, answer = text.partition("</think>")
    if closed and "<think>" not in thought:
        return answer.strip()
    return text[thinking_end(text) :].strip()
