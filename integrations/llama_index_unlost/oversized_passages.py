"""Passages that no single request has room for are read in parts, so that the model reads every source."""

from collections.abc import Callable
from typing import Any

from llama_index.core.llms import LLM
from llama_index.core.node_parser import TokenTextSplitter
from llama_index.core.prompts import BasePromptTemplate

from llama_index_unlost.convert import to_core
from llama_index_unlost.message_format import MESSAGES
from unlost import Budget
from unlost.api.adapters import find_tag

PASSAGE_VARIABLES = ("context_str", "context_msg")
_PART_SHARE = 0.6  # The rest is for the history.
_SMALLEST_PART = 50


def condensed(
    prompt: BasePromptTemplate, values: dict[str, Any], llm: LLM, budget: Budget | None, predict: Callable[..., str]
) -> dict[str, Any]:
    """The template's values. Passages that exceed the budget are replaced by the answers to each part of them.

    A synthesizer splits its passages by the model's window, so this acts only where the budget is smaller.
    """
    name = next((name for name in PASSAGE_VARIABLES if isinstance(values.get(name), str)), None)
    if name is None:
        return values
    messages = prompt.format_messages(llm=llm, **{**values, name: ""})
    history = find_tag(messages, MESSAGES)
    budget = budget or (history.request.memory.budget if history and history.request.memory else None)
    if budget is None:
        return values

    # The history between the first message and the last can give way, apart from memory's blocks.
    counter = budget.counter
    ends = messages[:1] + messages[1:][-1:]
    blocks = sum(section.tokens for section in history.prompt.head) if history else 0
    room = budget.max_tokens - counter.prompt(map(to_core, ends)) - blocks
    part = int(_PART_SHARE * room)
    if counter.text(values[name]) <= room or part < _SMALLEST_PART:
        return values
    splitter = TokenTextSplitter(
        chunk_size=part,
        chunk_overlap=0,
        separator="\n\n",
        backup_separators=["\n", " "],
        tokenizer=lambda text: range(counter.text(text)),
    )
    answers = [predict(prompt, **{**values, name: text}) for text in splitter.split_text(values[name])]
    return {**values, name: "\n\n".join(answers)}
