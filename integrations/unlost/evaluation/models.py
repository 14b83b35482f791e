"""Gives an endpoint, a function and either framework's model one shape."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from unlost.errors import ConfigurationError
from unlost.evaluation.endpoint import Endpoint
from unlost.evaluation.errors import ModelError, TransientError, is_transient
from unlost.evaluation.request import Reply, Request
from unlost.messages.message import Message, copied
from unlost.support import client_errors, entry_points
from unlost.support.calls import call
from unlost.text.thinking import without_thinking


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
    send: Callable[[Any, list[dict[str, Any]]], Reply]
    if "langchain_core.Runnable" in lineage:
        send = partial(_ask_framework, "langchain")
    elif "llama_index.BaseLLM" in lineage:
        send = partial(_ask_framework, "llama-index")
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
        if not is_transient(status := client_errors.status_of(error)):
            raise
        message = f"The model answered HTTP {status} ({type(error).__name__})."
        raise TransientError(message, client_errors.retry_after(error)) from error


def _ask_function(model: Any, messages: list[dict[str, Any]]) -> Reply:
    return Reply(_text(call(model, messages)))


def _ask_framework(extra: str, model: Any, messages: list[dict[str, Any]]) -> Reply:
    answer, prompt, completion = entry_points.load("models", extra, "A framework's model")(model, messages)
    return Reply(_text(answer), prompt or 0, completion or 0, estimated=not prompt)


def _text(answer: object) -> str:
    if isinstance(answer, str):
        return without_thinking(answer)
    if isinstance(answer, Message) or (isinstance(answer, Mapping) and "role" in answer):
        return without_thinking(Message.parse(answer).text)
    raise ModelError(f"The model returned a {type(answer).__name__}. Make it return the reply's text.")
