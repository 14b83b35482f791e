"""Turns LangChain's models into the plain functions and settings that the core takes."""

from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler, CallbackManager
from langchain_core.embeddings import Embeddings
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableConfig, RunnableSequence, RunnableWithFallbacks, ensure_config
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tracers import BaseTracer

from langchain_unlost.convert import to_core
from langchain_unlost.providers import window_of
from langchain_unlost.runnables import models_in, replace_models
from langchain_unlost.wrapped_model import unwrapped
from unlost import Budget, ConfigurationError
from unlost.api.adapters import model_budget
from unlost.providers.endings import finished
from unlost.providers.windows import unknown_ollama_window
from unlost.search.embedding import AsymmetricEmbedder
from unlost.support.calls import call, callers_context


def summarizer_from(model: Runnable[Any, Any], /) -> Callable[[str], str]:
    """Make a `summarizer=` or a `rewriter=` of a model. The app's usage callbacks see it, and its streams do not."""
    if not isinstance(model, Runnable):
        raise ConfigurationError(
            f"summarizer_from takes a LangChain model, not a {type(model).__name__}. A plain function from prompt to "
            "text needs no conversion: pass it as it is."
        )
    quiet = replace_models(model, _quiet)

    def summarize(prompt: str) -> str:
        # `call` hides the running chain, whose callbacks feed its streams.
        reply = call(quiet.invoke, prompt, callers_context().run(_metered))
        return finished(to_core(reply).text, getattr(reply, "response_metadata", None))

    return summarize


def embedder_from(embeddings: Embeddings, /) -> Callable[[list[str]], list[list[float]]]:
    """Make an `embedder=` of LangChain embeddings."""
    if not callable(getattr(embeddings, "embed_documents", None)):
        raise ConfigurationError(
            f"embedder_from takes LangChain Embeddings, not a {type(embeddings).__name__}. A plain function from texts "
            "to vectors needs no conversion: pass it as it is."
        )
    if not hasattr(embeddings, "embed_query"):
        return embeddings.embed_documents
    return AsymmetricEmbedder(embeddings.embed_documents, embeddings.embed_query)


def budget_from(model: Runnable[Any, Any], /, *, reply: int, **budget_settings: Any) -> Budget:
    """A Budget whose window is the model's input limit, or Ollama's `num_ctx`. With fallbacks, it is the smallest.

    Args:
        model: a chat model, also one with tools bound.
        reply: the tokens kept free for the reply.
        budget_settings: any other setting of Budget. `tokenizer` defaults to the model's name.
    """
    windows = [(_window(one, options, reply), _name(one)) for one, options in _bound(model, {})]
    return model_budget(*min(windows, key=itemgetter(0)), reply, budget_settings)


def _bound(runnable: Runnable[Any, Any], options: Mapping[str, Any]) -> list[tuple[object, Mapping[str, Any]]]:
    """Each model that may get the request, and the keyword arguments that are bound to it."""
    if isinstance(runnable, RunnableBindingBase):
        return _bound(runnable.bound, {**runnable.kwargs, **options})
    if isinstance(runnable, RunnableWithFallbacks):
        return [found for one in runnable.runnables for found in _bound(one, options)]
    if isinstance(runnable, RunnableSequence):
        return _bound(runnable.first, options)
    return [(unwrapped(one), options) for one in models_in(runnable)] or [(runnable, options)]


def _name(model: object) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name.strip()), type(model).__name__)


def _window(model: object, bound: Mapping[str, Any], reply: int) -> int:
    window = window_of(model, _name(model), bound) or 0
    if window <= 0 and hasattr(model, "num_ctx"):
        raise unknown_ollama_window(_name(model), reply)
    return window


def _quiet(model: BaseChatModel) -> BaseChatModel:
    """The model without the plugins around it, and without those of its own handlers that pass tokens on."""
    model = unwrapped(model)
    handlers: Any = getattr(model.callbacks, "handlers", model.callbacks) or []
    kept = [handler for handler in handlers if not _passes_tokens_on(handler)]
    return model if len(kept) == len(handlers) else model.model_copy(update={"callbacks": kept})


def _metered() -> RunnableConfig:
    """A config with those handlers of the running chain, and of `with` blocks around it, that only await the reply."""
    running = ensure_config()
    handlers = CallbackManager.configure(running.get("callbacks")).handlers
    meters = [h for h in handlers if _acts_on(h, "on_llm_end") and not _acts_on(h, "on_llm_new_token")]
    return {"run_name": "unlost.summarizer", "callbacks": meters, "metadata": running.get("metadata", {})}


def _passes_tokens_on(handler: BaseCallbackHandler) -> bool:
    return _acts_on(handler, "on_llm_new_token") and not isinstance(handler, BaseTracer)


def _acts_on(handler: BaseCallbackHandler, event: str) -> bool:
    """Usage handlers such as `get_openai_callback`'s define `on_llm_new_token` too, with a body that names nothing."""
    code = getattr(getattr(handler, event), "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars)
