"""Turns LangChain's models into the plain functions and settings that the core takes."""

from collections.abc import Callable
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable
from langchain_core.tracers import BaseTracer

from langchain_unlost.convert import to_core
from langchain_unlost.runnables import models_in, replace_models
from langchain_unlost.wrapper import unwrapped
from unlost import Budget, ConfigurationError
from unlost.budget.shares import model_budget
from unlost.calls import call


def summarizer_from(model: Runnable[Any, Any], /) -> Callable[[str], str]:
    """Make a `summarizer=` or a `rewriter=` of a model. Its tokens never show in the user's stream."""
    if not isinstance(model, Runnable):
        raise ConfigurationError(
            f"summarizer_from takes a LangChain model, not a {type(model).__name__}. A plain function from prompt to "
            "text needs no conversion: pass it as it is."
        )
    quiet = replace_models(model, _quiet)

    def summarize(prompt: str) -> str:
        # `call` hides the running chain, whose callbacks feed its streams.
        return to_core(call(quiet.invoke, prompt, {"run_name": "unlost.summarizer"})).text

    return summarize


def embedder_from(embeddings: Embeddings, /) -> Callable[[list[str]], list[list[float]]]:
    """Make an `embedder=` of LangChain embeddings."""
    if not callable(getattr(embeddings, "embed_documents", None)):
        raise ConfigurationError(
            f"embedder_from takes LangChain Embeddings, not a {type(embeddings).__name__}. A plain function from texts "
            "to vectors needs no conversion: pass it as it is."
        )
    return embeddings.embed_documents


def budget_from(model: Runnable[Any, Any], /, *, reply: int, **budget_settings: Any) -> Budget:
    """A Budget whose window is read from the model's profile. With fallbacks, it is the smallest of their windows.

    Args:
        model: a chat model, also one with tools bound.
        reply: the tokens kept free for the reply.
        budget_settings: any other setting of Budget. `tokenizer` defaults to the model's name.
    """
    smallest = min(map(unwrapped, models_in(model)), key=_window, default=model)
    names = (getattr(smallest, field, None) for field in ("model_name", "model", "model_id"))
    name = next((name for name in names if isinstance(name, str) and name.strip()), type(smallest).__name__)
    return model_budget(_window(smallest), name, reply, budget_settings)


def _window(model: object) -> int:
    try:
        return (getattr(model, "profile", None) or {}).get("max_input_tokens") or 0
    except ImportError:  # langchain-core 1.0 keeps profiles in a package of their own.
        return 0


def _quiet(model: BaseChatModel) -> BaseChatModel:
    """The model without the plugins around it, and without those of its own handlers that pass tokens on."""
    model = unwrapped(model)
    handlers: Any = getattr(model.callbacks, "handlers", model.callbacks) or []
    kept = [handler for handler in handlers if not _passes_tokens_on(handler)]
    return model if len(kept) == len(handlers) else model.model_copy(update={"callbacks": kept})


def _passes_tokens_on(handler: BaseCallbackHandler) -> bool:
    listens = type(handler).on_llm_new_token.__module__ != BaseCallbackHandler.__module__
    return listens and not isinstance(handler, BaseTracer)
