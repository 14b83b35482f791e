"""Tells the core which model a request is for, and what its reply reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.prompts import BasePromptTemplate, MessagesPlaceholder
from langchain_core.runnables import RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langchain_unlost.convert import FRAMEWORK, to_core
from unlost.api.adapters import STAMP, Breakpoints, PendingRequest, Target
from unlost.messages.content import Opaque
from unlost.messages.message import NATIVE, Message
from unlost.providers import anthropic, bedrock, openai, windows

_NAME_FIELDS = ("base_model_id", "model_name", "model_id", "model")
_REPLY_FIELDS = ("max_tokens", "max_output_tokens", "num_predict")
_CALL_IDS = "__openai_function_call_ids__"


def target_of(
    model: object, options: Mapping[str, Any] | None = None, tools: Sequence[Any] = (), *, movable: bool = False
) -> Target:
    """`options` are the call's keyword arguments. `movable` says that `cache_control` can be taken out of them."""
    options = options or {}
    while isinstance(model, RunnableBindingBase):
        options, model = {**model.kwargs, **options}, model.bound
    if not isinstance(model, BaseChatModel):
        return UNKNOWN
    model = vars(model).get("wrapped", model)
    fields = vars(model)
    name = next((fields[field] for field in _NAME_FIELDS if fields.get(field) and isinstance(fields[field], str)), "")
    fixed = (fields.get("model_kwargs") or {}).get("cache_control")
    automatic = options.get("cache_control") or fixed
    style = _breakpoints(str(model._llm_type), name, fields)
    reply = next(filter(None, (options.get(field) or fields.get(field) for field in _REPLY_FIELDS)), None)
    return Target(
        name,
        window=windows.prompt_limit(window_of(model, name, options), reply),
        alternates="mistral" in str(model._llm_type),
        breakpoints=style,
        taken=sum(map(_has_breakpoint, tools or options.get("tools") or ())) if style else 0,
        automatic=automatic.get("ttl", "") if isinstance(automatic, Mapping) else None,
        movable=movable and not fixed and isinstance(style, anthropic.CacheControl),
        keeps_history=bool(fields.get("use_previous_response_id")),
        undercounts="num_ctx" in fields,
        stamp_of=_stamp_of,
        detached=_detached,
    )


def window_of(model: object, name: str, options: Mapping[str, Any]) -> int | None:
    """The model's input limit, or Ollama's `num_ctx`. None if it declares none."""
    if hasattr(model, "num_ctx"):
        given = options.get("options")  # They replace all of the model's own.
        window: int | None = model.num_ctx if given is None else given.get("num_ctx")
        return window
    try:
        return windows.input_limit(name, (getattr(model, "profile", None) or {}).get("max_input_tokens") or 0) or None
    except ImportError:  # langchain-core 1.0 keeps profiles in a package of their own.
        return None


def prompted_models(chain: object) -> list[object]:
    """What the chain begins with, or its templates feed. One that is no model may hide one."""
    return list(_prompted(chain, True))


def target_in(chain: object, options: Mapping[str, Any] | None = None) -> Target:
    """Of the chain's prompted model. Of several kinds, only the smallest window that the history goes to is known."""
    targets = [target_of(model, options) for model in prompted_models(chain)] or [UNKNOWN]
    if all(target == targets[0] for target in targets):
        return targets[0]
    sizes = [target_of(model, options).window for model in _prompted(chain, True, with_history=True)]
    return replace(UNKNOWN, window=min(filter(None, sizes), default=None))


def read(reply: Any, pending: PendingRequest) -> None:
    """Note the usage in a model's or an agent's reply, or in a chunk of one, and stamp it if it needs that."""
    for message in _messages_in(reply):
        usage: Mapping[str, Any] = message.usage_metadata or {}
        metadata = message.response_metadata
        has_searched = bool(metadata.get("grounding_metadata") or message.additional_kwargs.get("tool_outputs"))
        pending.report_usage(usage.get("input_tokens") or 0, includes_server_tools=has_searched)
        if isinstance(message.content, str) and not metadata.get("id"):
            continue
        core = to_core(message)
        if any(isinstance(part, Opaque) and _is_servers_tool(part.kind) for part in core.parts):
            pending.report_usage(0, includes_server_tools=True)
        if stamp := pending.stamp_for(core, is_stored=str(metadata.get("id", "")).startswith("resp_")):
            message.response_metadata = {STAMP: stamp, **metadata}


def is_blank(chunk: Any) -> bool:
    """Whether a stream's chunk shows nothing, as one that only names the response does."""
    if isinstance(chunk, BaseMessage):
        return not (chunk.content or chunk.additional_kwargs or getattr(chunk, "tool_call_chunks", None))
    if isinstance(chunk, Mapping):
        return all(map(is_blank, chunk.values()))
    return isinstance(chunk, str) and not chunk


def _breakpoints(kind: str, name: str, fields: Mapping[str, Any]) -> Breakpoints | None:
    if "converse" in kind or fields.get("beta_use_converse_api"):
        return bedrock.cache_points(name)
    if "bedrock" in kind:
        return anthropic.CACHE_CONTROL if bedrock.cache_points(name) and anthropic.version(name) else None
    if "anthropic" in kind:
        return anthropic.CACHE_CONTROL if anthropic.version(name) else None
    return openai.cache_breakpoints(name) if "prompt_cache_options" in fields else None


def _has_breakpoint(tool: Any) -> bool:
    held = tool if isinstance(tool, Mapping) else getattr(tool, "extras", None) or {}
    return "cache_control" in held or "cachePoint" in held


def _prompted(step: object, fed: bool, *, with_history: bool = False) -> Iterator[object]:
    """What receives a prompt. Where that is no model, it may hide one.

    `with_history` leaves out fallbacks, and what follows a template that has no placeholder.
    """
    inner = step
    while isinstance(inner, RunnableBindingBase):
        inner = inner.bound
    if isinstance(inner, RunnableSequence):
        is_skipped = False
        for one in inner.steps:
            if not is_skipped:
                yield from _prompted(one, fed, with_history=with_history)
            fed = isinstance(one, BasePromptTemplate)
            is_skipped = with_history and fed and not _has_placeholder(one)
    elif isinstance(inner, RunnableWithFallbacks):
        for one in [inner.runnable] if with_history else inner.runnables:
            yield from _prompted(one, fed, with_history=with_history)
    elif isinstance(parallel := getattr(inner, "mapper", inner), RunnableParallel):
        for one in parallel.steps__.values():
            yield from _prompted(one, fed, with_history=with_history)
    elif isinstance(inner, BaseChatModel):
        yield step
    elif fed and not isinstance(inner, BasePromptTemplate):
        yield None


def _has_placeholder(template: object) -> bool:
    return any(isinstance(part, MessagesPlaceholder) for part in getattr(template, "messages", ()))


def _messages_in(reply: Any) -> list[AIMessage]:
    if isinstance(reply, LLMResult):
        found = [getattr(one, "message", None) for generations in reply.generations for one in generations]
    elif isinstance(reply, dict):
        found = [reply.get("raw")]
    else:
        found = getattr(getattr(reply, "model_response", reply), "result", None) or [reply]
    return [message for message in found if isinstance(message, AIMessage)] if isinstance(found, list) else []


def _is_servers_tool(kind: str) -> bool:
    return kind.startswith(("server_tool", "mcp_")) or kind.endswith("_call")


def _stamp_of(message: Message) -> object:
    return message.native(FRAMEWORK).get("response_metadata", {}).get(STAMP)


def _detached(message: Message) -> Message:
    """langchain-openai finds a stored response by the metadata's id and, in its 0.3 format, the items by the others."""
    native = dict(was := message.native(FRAMEWORK))
    if str(native.get("response_metadata", {}).get("id")).startswith("resp_"):
        native["response_metadata"] = {key: value for key, value in was["response_metadata"].items() if key != "id"}
    if "reasoning" not in message.data:
        if str(native.get("id")).startswith("msg_"):
            del native["id"]
        if _CALL_IDS in native.get("additional_kwargs", {}):
            native["additional_kwargs"] = {**was["additional_kwargs"], _CALL_IDS: {}}
    return message if native == was else message.replace(**{NATIVE: {**message.data[NATIVE], FRAMEWORK: native}})


UNKNOWN = Target(stamp_of=_stamp_of, detached=_detached)
