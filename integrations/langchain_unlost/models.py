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
    """Turns a LangChain model into a function from a prompt to text, for `summarizer=` or `rewriter=`.

    The app's usage callbacks count the function's calls, but its tokens never appear in the app's streams. The function
    raises an error if the model's reply was cut off, so that half a summary is not kept.

    Args:
        model: A chat model, or any runnable that takes a string. It may be the app's own model.

    ```python
    import unlost
    from langchain_unlost import summarizer_from

    summarize = summarizer_from(model)
    memory = unlost.Memory("chat.db", max_tokens=8000, summarizer=summarize)
    print(type(summarize("Summarize: Ada wants to see Norway.")).__name__)
    ```

    ```output
    str
    ```
    """
    if not isinstance(model, Runnable):
        raise ConfigurationError(
            f"summarizer_from takes a LangChain model, not a {type(model).__name__}. A plain function from prompt to "
            "text needs no conversion: pass it as it is."
        )
    quiet_model = replace_models(model, _without_streaming)

    def summarize(prompt: str) -> str:
        config = callers_context().run(_config_for_usage_handlers)
        # `call` hides the running chain from the model, since that chain's callbacks feed its streams.
        reply = call(quiet_model.invoke, prompt, config)
        return finished(to_core(reply).text, getattr(reply, "response_metadata", None))

    return summarize


def embedder_from(embeddings: Embeddings, /) -> Callable[[list[str]], list[list[float]]]:
    """Turns LangChain embeddings into a function from texts to vectors, for `embedder=`.

    Args:
        embeddings: Any `Embeddings`. Messages are embedded with its `embed_documents`, and questions with its
            `embed_query`.

    ```python
    from langchain_unlost import embedder_from

    embedder = embedder_from(embeddings)  # For unlost.Memory(embedder=embedder).
    vectors = embedder(["I am Ada.", "I prefer trains."])
    print(len(vectors), "vectors")
    ```

    ```output
    2 vectors
    ```
    """
    if not callable(getattr(embeddings, "embed_documents", None)):
        raise ConfigurationError(
            f"embedder_from takes LangChain Embeddings, not a {type(embeddings).__name__}. A plain function from texts "
            "to vectors needs no conversion: pass it as it is."
        )
    if not hasattr(embeddings, "embed_query"):
        return embeddings.embed_documents
    return AsymmetricEmbedder(embeddings.embed_documents, embeddings.embed_query)


def budget_from(model: Runnable[Any, Any], /, *, reply: int, **budget_settings: Any) -> Budget:
    """Returns an `unlost.Budget` for the window that a model declares.

    The window is the input limit in the model's `profile`, or Ollama's `num_ctx`. If the model has fallbacks, it is the
    smallest of their windows.

    Args:
        model: A chat model, which may have tools or fallbacks bound.
        reply: The tokens to keep free for the model's reply.
        budget_settings: Any other setting of `unlost.Budget`. `tokenizer` defaults to the model's name.

    Raises:
        ConfigurationError: The model declares no window. Make an `unlost.Budget` yourself.

    ```python
    from langchain_unlost import budget_from

    budget = budget_from(model, reply=1000)
    print(budget.window - budget.max_tokens, "tokens are kept free")
    ```

    ```output
    1000 tokens are kept free
    ```
    """
    windows = [(_window(one, options, reply), _name(one)) for one, options in _models_with_options(model, {})]
    window, name = min(windows, key=itemgetter(0))
    return model_budget(window, name, reply, budget_settings)


def _models_with_options(
    runnable: Runnable[Any, Any], options: Mapping[str, Any]
) -> list[tuple[object, Mapping[str, Any]]]:
    """Returns each model that may get the request, with the keyword arguments that are bound to it."""
    if isinstance(runnable, RunnableBindingBase):
        return _models_with_options(runnable.bound, {**runnable.kwargs, **options})
    if isinstance(runnable, RunnableWithFallbacks):
        return [found for one in runnable.runnables for found in _models_with_options(one, options)]
    if isinstance(runnable, RunnableSequence):
        return _models_with_options(runnable.first, options)
    return [(unwrapped(one), options) for one in models_in(runnable)] or [(runnable, options)]


def _name(model: object) -> str:
    names = (getattr(model, field, None) for field in ("model_name", "model", "model_id"))
    return next((name for name in names if isinstance(name, str) and name.strip()), type(model).__name__)


def _window(model: object, bound: Mapping[str, Any], reply: int) -> int:
    window = window_of(model, _name(model), bound) or 0
    if window <= 0 and hasattr(model, "num_ctx"):
        raise unknown_ollama_window(_name(model), reply)
    return window


def _without_streaming(model: BaseChatModel) -> BaseChatModel:
    """Returns the model without unlost's wrapper, and without those of its own handlers that pass tokens on."""
    model = unwrapped(model)
    handlers: Any = getattr(model.callbacks, "handlers", model.callbacks) or []
    kept = [handler for handler in handlers if not _passes_tokens_on(handler)]
    return model if len(kept) == len(handlers) else model.model_copy(update={"callbacks": kept})


def _config_for_usage_handlers() -> RunnableConfig:
    """Returns a config with those of the running chain's handlers that read a finished reply, but no tokens."""
    running = ensure_config()
    handlers = CallbackManager.configure(running.get("callbacks")).handlers
    usage_handlers = [one for one in handlers if _acts_on(one, "on_llm_end") and not _acts_on(one, "on_llm_new_token")]
    return {"run_name": "unlost.summarizer", "callbacks": usage_handlers, "metadata": running.get("metadata", {})}


def _passes_tokens_on(handler: BaseCallbackHandler) -> bool:
    return _acts_on(handler, "on_llm_new_token") and not isinstance(handler, BaseTracer)


def _acts_on(handler: BaseCallbackHandler, event: str) -> bool:
    """Whether the handler's method for an event does anything.

    Usage handlers such as `get_openai_callback`'s define `on_llm_new_token` too, but its body uses no names.
    """
    code = getattr(getattr(handler, event), "__code__", None)
    return code is None or bool(code.co_names or code.co_freevars)
