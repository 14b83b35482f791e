"""Gives an endpoint, a function and either framework's model one shape."""

import importlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from unlost.calls import call
from unlost.errors import ConfigurationError
from unlost.evaluation.endpoint import Endpoint
from unlost.evaluation.exchange import ModelError, Reply, Request, TransientError, is_transient
from unlost.messages import Message, copied


@dataclass(frozen=True, slots=True)
class Model:
    """`identity` tells its replies from other models' in a cache."""

    name: str
    identity: str
    send: Callable[[Request], Reply]


def resolve(model: object, name: str | None) -> Model:
    if isinstance(model, Endpoint):
        identity = f"{model.model} at {model.base_url}"
        return Model(name or model.model, f"{name}: {identity}" if name else identity, model._send)
    lineage = {f"{kind.__module__.partition('.')[0]}.{kind.__name__}" for kind in type(model).__mro__}
    if "langchain_core.Runnable" in lineage:
        send = _ask_langchain
    elif "llama_index.BaseLLM" in lineage:
        send = _ask_llama_index
    elif callable(model) and not isinstance(model, type):
        send = _ask_function
    else:
        raise ConfigurationError(
            f"Cannot ask a {type(model).__name__}. Pass an Endpoint(name, base_url=...), a LangChain or LlamaIndex "
            "model, or a function from a list of message dicts to the reply's text."
        )
    name = name or str(getattr(model, "__name__", type(model).__name__))
    return Model(name, name, partial(_guarded, send, model))


def _guarded(send: Callable[[Any, list[dict[str, Any]]], Reply], model: object, request: Request) -> Reply:
    """Recognise a rate limit or an outage in any client's exception. Other exceptions are the caller's own."""
    try:
        return send(model, copied(request.messages))
    except Exception as error:
        response = getattr(error, "response", None)
        status = getattr(error, "status_code", None) or getattr(response, "status_code", None)
        if not is_transient(status):
            raise
        headers = getattr(response, "headers", None) or {}
        message = f"The model answered HTTP {status} ({type(error).__name__})."
        raise TransientError(message, headers.get("retry-after")) from error


def _ask_function(model: Any, messages: list[dict[str, Any]]) -> Reply:
    return Reply(_text(call(model, messages)))


def _ask_langchain(model: Any, messages: list[dict[str, Any]]) -> Reply:
    convert = importlib.import_module("langchain_unlost.convert")
    answer = model.invoke([convert.from_core(message) for message in messages])
    text = _text(convert.to_core(answer) if hasattr(answer, "content") else answer)
    usage = getattr(answer, "usage_metadata", None) or {}
    return _counted(text, usage.get("input_tokens"), usage.get("output_tokens"))


def _ask_llama_index(model: Any, messages: list[dict[str, Any]]) -> Reply:
    convert = importlib.import_module("llama_index_unlost.convert")
    answer = model.chat([convert.from_core(message) for message in messages])
    usage = answer.additional_kwargs
    return _counted(_text(convert.to_core(answer.message)), usage.get("prompt_tokens"), usage.get("completion_tokens"))


def _counted(text: str, prompt: int | None, completion: int | None) -> Reply:
    return Reply(text, prompt or 0, completion or 0, estimated=not prompt)


def _text(answer: object) -> str:
    if isinstance(answer, str):
        return answer
    if isinstance(answer, Message) or (isinstance(answer, Mapping) and "role" in answer):
        return Message.parse(answer).text
    raise ModelError(f"The model returned a {type(answer).__name__}. Make it return the reply's text.")
