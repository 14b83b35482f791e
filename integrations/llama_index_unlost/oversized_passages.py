"""Has the model read passages in parts if no single request has room for them, so that it reads every source."""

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
"""The variables in which LlamaIndex's templates take passages."""

_PART_SHARE = 0.6  # The share of the free room that one part takes. The rest is for the history.
_MIN_PART_TOKENS = 50


def condense_passages(
    prompt: BasePromptTemplate, values: dict[str, Any], llm: LLM, budget: Budget | None, predict: Callable[..., str]
) -> dict[str, Any]:
    """Returns the template's values. Passages that exceed the budget are replaced by the answers to their parts.

    A synthesizer splits its passages by the model's window, so this acts only if the budget is smaller than that.
    """
    variable = next((name for name in PASSAGE_VARIABLES if isinstance(values.get(name), str)), None)
    if variable is None:
        return values
    messages = prompt.format_messages(llm=llm, **{**values, variable: ""})
    history = find_tag(messages, MESSAGES)
    if budget is None and history and history.request.memory:
        budget = history.request.memory.budget
    if budget is None:
        return values

    # The first message, the last message and memory's blocks must stay. The rest of the history can give way.
    counter = budget.counter
    first_and_last = [messages[0], messages[-1]] if len(messages) > 1 else messages
    block_tokens = sum(section.tokens for section in history.prompt.head) if history else 0
    room = budget.max_tokens - counter.prompt(map(to_core, first_and_last)) - block_tokens
    part_tokens = int(_PART_SHARE * room)
    passages = values[variable]
    if counter.text(passages) <= room or part_tokens < _MIN_PART_TOKENS:
        return values

    splitter = TokenTextSplitter(
        chunk_size=part_tokens,
        chunk_overlap=0,
        separator="\n\n",
        backup_separators=["\n", " "],
        tokenizer=lambda text: range(counter.text(text)),
    )
    answers = [predict(prompt, **{**values, variable: part}) for part in splitter.split_text(passages)]
    return {**values, variable: "\n\n".join(answers)}
