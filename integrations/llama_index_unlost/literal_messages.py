"""Keeps finished messages from being read as templates, which would replace text such as `{context_str}` in them."""

import copy
import re
from typing import Any

from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.prompts import ChatPromptTemplate

_VARIABLE = re.compile(r"\{[^\W\d][\w.]*\}")


class FinishedPrompt(ChatPromptTemplate):  # type: ignore[no-redef]
    """Messages that have been formatted already, for a method that takes only templates."""

    def format_messages(self, llm: Any = None, **kwargs: Any) -> list[ChatMessage]:
        messages = copy.deepcopy(self.message_templates)
        return messages if self.output_parser is None else self.output_parser.format_messages(messages)


class _LiteralMessage(ChatMessage):
    """A message that comes out of a ChatPromptTemplate as it went in."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ChatMessage) and vars(self) == vars(other)

    def get_template_vars(self) -> list[str]:
        return []

    def format_vars(self, **kwargs: Any) -> Any:
        return ChatMessage.model_construct(**copy.deepcopy(vars(self)))

    def model_copy(self, **kwargs: Any) -> Any:
        made = super().model_copy(**kwargs)
        # In versions without format_vars, a template copies each message and then assigns it the substituted blocks.
        if not hasattr(ChatMessage, "format_vars") and not kwargs:
            return _Unsubstituted.model_construct(**vars(made))
        return made


class _Unsubstituted(_LiteralMessage):
    """Ignores the first assignment of blocks, and then becomes an ordinary _LiteralMessage."""

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, "__class__", _LiteralMessage)
        if name != "blocks":
            setattr(self, name, value)


def as_literal(message: ChatMessage) -> ChatMessage:
    """Protects a message from the context engines, which format the history as part of their template."""
    is_plain_text = all(type(block) is TextBlock and not _VARIABLE.search(block.text) for block in message.blocks)
    is_untagged = type(message.additional_kwargs) is dict  # Formatting would turn a TaggedDict into a plain dict.
    if is_plain_text and is_untagged:
        return message
    return _LiteralMessage.model_construct(**vars(message))
