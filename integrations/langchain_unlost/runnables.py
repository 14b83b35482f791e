"""Finds the chat models and the tool schemas inside a chain, or inside what `bind_tools` and the like return."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.prompts import BasePromptTemplate, MessagesPlaceholder
from langchain_core.runnables import Runnable, RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.utils.function_calling import convert_to_openai_tool

AnyRunnable = Runnable[Any, Any]

_SCHEMA_OPTIONS = ("tools", "functions", "response_format", "format", "response_json_schema", "output_config")


def replace_models(runnable: AnyRunnable, replace: Callable[[BaseChatModel], BaseChatModel]) -> AnyRunnable:
    """Returns a copy of `runnable` in which each chat model that receives its input is replaced."""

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
    """Returns the chat models that receive the input of `runnable`."""
    found: list[BaseChatModel] = []

    def note(model: BaseChatModel) -> BaseChatModel:
        found.append(model)
        return model

    replace_models(runnable, note)
    return found


def prompted_models(chain: object, *, with_history: bool = False) -> list[object]:
    """Returns the chain's chat models, each with its bindings.

    A step that is sent a prompt but is no chat model may hide one. The list has None in its place.

    Args:
        with_history: Whether to leave out fallbacks, and a step that follows a template with no placeholder.
    """
    return list(_prompted_models(chain, gets_prompt=True, with_history=with_history))


def _prompted_models(step: object, gets_prompt: bool, with_history: bool) -> Iterator[object]:
    inner = step
    while isinstance(inner, RunnableBindingBase):
        inner = inner.bound
    branches = getattr(inner, "mapper", inner)  # `assign` keeps its RunnableParallel there.

    if isinstance(inner, RunnableSequence):
        is_skipped = False
        for child in inner.steps:
            if not is_skipped:
                yield from _prompted_models(child, gets_prompt, with_history)
            gets_prompt = isinstance(child, BasePromptTemplate)
            is_skipped = with_history and gets_prompt and not _has_placeholder(child)
    elif isinstance(inner, RunnableWithFallbacks):
        alternatives = [inner.runnable] if with_history else inner.runnables
        for child in alternatives:
            yield from _prompted_models(child, gets_prompt, with_history)
    elif isinstance(branches, RunnableParallel):
        for child in branches.steps__.values():
            yield from _prompted_models(child, gets_prompt, with_history)
    elif isinstance(inner, BaseChatModel):
        yield step
    elif gets_prompt and not isinstance(inner, BasePromptTemplate):
        yield None


def _has_placeholder(template: object) -> bool:
    return any(isinstance(part, MessagesPlaceholder) for part in getattr(template, "messages", ()))


def bound_schemas(runnable: AnyRunnable) -> list[Mapping[str, Any]]:
    """Returns the schemas that are bound to the model with which `runnable` begins."""
    if isinstance(runnable, RunnableBindingBase):
        return schemas_among(runnable.kwargs) or bound_schemas(runnable.bound)
    if isinstance(runnable, RunnableSequence):
        return bound_schemas(runnable.first)
    if isinstance(runnable, RunnableParallel):
        return [schema for step in runnable.steps__.values() for schema in bound_schemas(step)]
    if isinstance(runnable, RunnableWithFallbacks):
        return bound_schemas(runnable.runnable)
    return []


def schemas_among(options: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Returns the schemas among a model call's keyword arguments, by the names that providers give them."""
    return list(schemas(*(options.get(name) for name in _SCHEMA_OPTIONS)))


def schemas(*values: Any) -> Iterator[Mapping[str, Any]]:
    """Yields the JSON schemas of tools and response formats, each given alone, in a list, or as None."""
    for value in values:
        if isinstance(value, list | tuple):
            yield from schemas(*value)
        elif isinstance(value, Mapping):
            yield value
        elif value is not None:
            yield _tool_schema(value)


def _tool_schema(tool: Any) -> Mapping[str, Any]:
    try:
        schema = convert_to_openai_tool(tool)
    except (ValueError, TypeError):  # It is a provider's own kind of tool object.
        return {"tool": str(tool)}
    extras = getattr(tool, "extras", None) or {}
    return {**schema, "defer_loading": True} if extras.get("defer_loading") else schema
