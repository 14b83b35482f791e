"""Decides when a chat of mostly separate questions needs a recap."""

import re
from typing import Any

_QUESTION = re.compile(r"[?？]$|^(Question: )?(what|which|who|when|where|why|how|is|are|does|can)\b", re.IGNORECASE)


def is_refinement(messages: list[dict[str, Any]]) -> bool:
    """Whether the latest turn adds to a request, as "Only for LangChain." does, rather than asks a question.

    A small model that is reminded of unrelated questions tends to answer one of those again.
    """
    return not _QUESTION.search(messages[-1]["content"].splitlines()[-1])
