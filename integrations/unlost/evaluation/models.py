"""One interface to the four kinds of model: an endpoint, a function, and either framework's model."""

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

_Ask = Callable[[list[dict[str, Any]]], Reply]


@dataclass(frozen=True, slots=True)
class Model:
    name: str
    """What reports call the model."""
    identity: str
    """What tells this model's replies from another model's in a cache."""
    send: Callable[[Request], Reply]


def as_model(model: object, name: str | None) -> Model:
    """Wraps whatever the user passed as a model. `name` is the user's own name for it, if there is one."""
    if isinstance(model, Endpoint):
        address = f"{model.model} at {model.base_url}"
        if name:
            return Model(name, identity=f"{name}: {address}", send=model._send)
        return Model(model.model, identity=address, send=model._send)

    ask: _Ask
    if _inherits(model, "langchain_core", "Runnable"):
        ask = partial(_ask_framework, "langchain", model)
    elif _inherits(model, "llama_index", "BaseLLM"):
        ask = partial(_ask_framework, "llama-index", model)
    elif callable(model) and not isinstance(model, type):
        ask = partial(_ask_function, model)
    else:
        raise ConfigurationError(
            f"Cannot ask a {type(model).__name__}. Pass an Endpoint(name, base_url=...), a LangChain or LlamaIndex "
            "model, or a function from a list of message dicts to the reply's text."
        )
    name = name or str(getattr(model, "__name__", type(model).__name__))
    return Model(name, identity=name, send=partial(_send, ask))


def _inherits(model: object, package: str, class_name: str) -> bool:
    """An `isinstance` by name, because the core imports no framework."""
    for base in type(model).__mro__:
        if base.__name__ == class_name and base.__module__.partition(".")[0] == package:
            return True
    return False


def _send(ask: _Ask, request: Request) -> Reply:
    """Asks, and turns any client's rate limit or outage into a TransientError. Other exceptions pass unchanged."""
    try:
        return ask(copied(request.messages))
    except Exception as error:
        status = client_errors.status_of(error)
        if not is_transient(status):
            raise
        message = f"The model answered HTTP {status} ({type(error).__name__})."
        raise TransientError(message, client_errors.retry_after(error)) from error


def _ask_function(function: Any, messages: list[dict[str, Any]]) -> Reply:
    answer = call(function, messages)
    return Reply(_text_of(answer))


def _ask_framework(framework: str, model: Any, messages: list[dict[str, Any]]) -> Reply:
    ask = entry_points.load("models", framework, "A framework's model")
    answer, prompt_tokens, completion_tokens = ask(model, messages)
    return Reply(_text_of(answer), prompt_tokens or 0, completion_tokens or 0, estimated=not prompt_tokens)


def _text_of(answer: object) -> str:
    if isinstance(answer, str):
        return without_thinking(answer)
    if isinstance(answer, Message) or (isinstance(answer, Mapping) and "role" in answer):
        return without_thinking(Message.parse(answer).text)
    raise ModelError(f"The model returned a {type(answer).__name__}. Make it return the reply's text.")
