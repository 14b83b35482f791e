"""Finds the question in a chain's input, and the reply in its output."""

import logging
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, message_chunk_to_message
from langchain_core.prompt_values import PromptValue
from pydantic import BaseModel

from langchain_unlost.convert import to_core
from unlost import ConfigurationError
from unlost.messages.content import as_json

logger = logging.getLogger("unlost")

_USUAL_REPLY_KEYS = ("answer", "output", "response", "result", "text")


def question_in(inputs: Mapping[str, Any], key: str) -> Any:
    """Returns the question, which is a string, a message or a list of messages."""
    if key not in inputs:
        hint = " For an agent, use MemoryMiddleware." if "messages" in inputs else ""
        raise ConfigurationError(
            f"The input has no {key!r}; its keys are {list(inputs)}. Name the question's key with input_key=.{hint}"
        )
    question = inputs[key]
    return question.to_messages() if isinstance(question, PromptValue) else question


def reply_in(output: Any, key: str | None = None, input_keys: Collection[str] = ()) -> list[BaseMessage]:
    """Returns the reply as messages. Structured output becomes one message of JSON.

    Args:
        key: The reply's key, if the output is a dict and the app has named one.
        input_keys: The keys that a chain may copy from its input to its output. None of them is the reply.
    """
    if isinstance(output, Mapping):
        output = _reply_value(output, key, input_keys)
    items = output if isinstance(output, list | tuple) else [output]
    if items and all(isinstance(item, BaseMessage) for item in items):
        return [message_chunk_to_message(item) for item in items]
    if isinstance(output, BaseModel):
        output = output.model_dump()
    if output is None:
        return []
    return [AIMessage(str(as_json(output)))]


def partial_reply_in(output: Any, key: str | None) -> list[BaseMessage]:
    """Returns the text that a stream had shown when it broke off. Half a tool call or half a signature is of no use."""
    if isinstance(output, Mapping):
        keys = [key] if key else _USUAL_REPLY_KEYS
        output = next((output[name] for name in keys if name in output), None)
    text = "".join(to_core(message).text for message in reply_in(output))
    return [AIMessage(text, response_metadata={"incomplete": True})] if text else []


def join_chunks(chunks: Sequence[Any]) -> Any:
    """Returns a stream's whole output. Chunks that cannot be added are each a newer version of the whole."""
    whole = None
    for chunk in chunks:
        try:
            whole = chunk if whole is None else whole + chunk
        except TypeError:
            whole = chunk
    return whole


def _reply_value(output: Mapping[str, Any], key: str | None, input_keys: Collection[str]) -> Any:
    if key is not None:
        if key not in output:
            raise ConfigurationError(f"The output has no {key!r}; its keys are {list(output)}. Correct output_key=.")
        return output[key]
    new = {name: value for name, value in output.items() if name not in input_keys}
    for name in (*_USUAL_REPLY_KEYS, "raw"):
        if name in new:
            return new[name]
    if len(new) == 1:
        return next(iter(new.values()))
    _warn_of_whole_output()
    return new


@cache
def _warn_of_whole_output() -> None:
    logger.warning("The chain's output is stored whole, as JSON. If one of its keys is the reply, set output_key=.")
