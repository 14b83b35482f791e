"""Finds the chat model inside the runnables that `bind_tools`, `with_structured_output` and the like return."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_openai_tool

AnyRunnable = Runnable[Any, Any]

_SCHEMA_OPTIONS = ("tools", "functions", "response_format", "format", "response_json_schema", "output_config")


def replace_models(runnable: AnyRunnable, replace: Callable[[BaseChatModel], BaseChatModel]) -> AnyRunnable:
    """A copy of `runnable` in which each chat model that receives its input is replaced."""

    def inside(inner: AnyRunnable) -> AnyRunnable:
        return replace_models(inner, replace)

    if isinstance(runnable, BaseChatModel):
        return replace(runnable)
    if isinstance(runnable, RunnableBindingBase):
        return runnable.model_copy(update={"bound": inside(runnable.bound)})
    if isinstance(runnable, RunnableSequence):
        return runnable.model_copy(update={"first": inside(runnable.first)})
    if isinstance(runnable, RunnableParallel):
        return runnable.model_copy(update={"steps__": {key: inside(step) for key, step in runnable.steps__.items()}})
    if isinstance(runnable, RunnableWithFallbacks):
        fallbacks = [inside(fallback) for fallback in runnable.fallbacks]
        return runnable.model_copy(update={"runnable": inside(runnable.runnable), "fallbacks": fallbacks})
    return runnable


def models_in(runnable: AnyRunnable) -> list[BaseChatModel]:
    """The chat models that receive the input of `runnable`."""
    found: list[BaseChatModel] = []

    def note(model: BaseChatModel) -> BaseChatModel:
        found.append(model)
        return model

    replace_models(runnable, note)
    return found


def bound_schemas(runnable: AnyRunnable) -> list[Mapping[str, Any]]:
    """The schemas that are bound to the model with which `runnable` begins."""
    if isinstance(runnable, RunnableBindingBase):
        return schemas_among(runnable.kwargs) or bound_schemas(runnable.bound)
    if isinstance(runnable, RunnableSequence):
        return bound_schemas(runnable.first)
    if isinstance(runnable, RunnableParallel):
        return [schema for step in runnable.steps__.values() for schema in bound_schemas(step)]
    return bound_schemas(runnable.runnable) if isinstance(runnable, RunnableWithFallbacks) else []


def schemas_among(options: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """The schemas among a model call's keyword arguments, by the names that providers give them."""
    return list(schemas(*(options.get(name) for name in _SCHEMA_OPTIONS)))


def schemas(*values: Any) -> Iterator[Mapping[str, Any]]:
    """The JSON schemas of tools and response formats, each given alone, in a list, or as None."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from schemas(*value)
        elif isinstance(value, Mapping):
            yield value
        elif value is not None:
            try:
                is_deferred = (getattr(value, "extras", None) or {}).get("defer_loading")
                yield {**convert_to_openai_tool(value), **({"defer_loading": True} if is_deferred else {})}
            except (ValueError, TypeError):  # A provider's own kind of tool object.
                yield {"tool": str(value)}
