"""Tells the core which model a request is for, and what its reply reports."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.outputs import LLMResult
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableParallel, RunnableSequence, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase

from langchain_unlost.convert import FRAMEWORK, to_core
from unlost.content import Opaque
from unlost.messages import NATIVE, Message
from unlost.providers import anthropic, bedrock, openai
from unlost.providers.learning import Receipt
from unlost.providers.target import STAMP, Breakpoints, Target

_NAME_FIELDS = ("base_model_id", "model_name", "model_id", "model")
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
    fields = vars(vars(model).get("wrapped", model))
    name = next((fields[field] for field in _NAME_FIELDS if fields.get(field) and isinstance(fields[field], str)), "")
    fixed = (fields.get("model_kwargs") or {}).get("cache_control")
    automatic = options.get("cache_control") or fixed
    style = _breakpoints(str(model._llm_type), name, fields)
    return Target(
        name,
        style,
        taken=sum(map(_has_breakpoint, tools or options.get("tools") or ())) if style else 0,
        automatic=automatic.get("ttl", "") if isinstance(automatic, Mapping) else None,
        movable=movable and not fixed and isinstance(style, anthropic.CacheControl),
        keeps_history=bool(fields.get("use_previous_response_id")),
        undercounts="num_ctx" in fields,
        stamp_of=_stamp_of,
        detached=_detached,
        later_systems=_later_systems,
    )


def target_in(chain: object) -> Target:
    """Of the model that a chain begins with or that its templates feed, if there is just one kind."""
    first, *others = [target_of(model) for model in _prompted(chain, True)] or [UNKNOWN]
    return first if all(other == first for other in others) else UNKNOWN


def read(reply: Any, receipt: Receipt) -> None:
    """Note the usage in a model's or an agent's reply, or in a chunk of one, and stamp it if it needs that."""
    for message in _messages_in(reply):
        usage: Mapping[str, Any] = message.usage_metadata or {}
        receipt.reported = max(receipt.reported, usage.get("input_tokens") or 0)
        if isinstance(message.content, str) and not message.response_metadata.get("id"):
            continue
        core = to_core(message)
        receipt.served = receipt.served or any(isinstance(part, Opaque) and _ran(part.block) for part in core.parts)
        if stamp := receipt.stamp_for(core, str(message.response_metadata.get("id", "")).startswith("resp_")):
            message.response_metadata = {STAMP: stamp, **message.response_metadata}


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


def _prompted(step: object, fed: bool) -> Iterator[object]:
    """What receives a prompt. Where that is no model, it may hide one."""
    inner = step
    while isinstance(inner, RunnableBindingBase):
        inner = inner.bound
    if isinstance(inner, RunnableSequence):
        for one in inner.steps:
            yield from _prompted(one, fed)
            fed = isinstance(one, BasePromptTemplate)
    elif isinstance(inner, RunnableWithFallbacks):
        for one in inner.runnables:
            yield from _prompted(one, fed)
    elif isinstance(parallel := getattr(inner, "mapper", inner), RunnableParallel):
        for one in parallel.steps__.values():
            yield from _prompted(one, fed)
    elif isinstance(inner, BaseChatModel):
        yield step
    elif fed and not isinstance(inner, BasePromptTemplate):
        yield None


def _messages_in(reply: Any) -> list[AIMessage]:
    if isinstance(reply, LLMResult):
        found = [getattr(one, "message", None) for generations in reply.generations for one in generations]
    elif isinstance(reply, dict):
        found = [reply.get("raw")]
    else:
        found = getattr(getattr(reply, "model_response", reply), "result", None) or [reply]
    return [message for message in found if isinstance(message, AIMessage)] if isinstance(found, list) else []


def _ran(block: Any) -> bool:
    kind = str(block.get("type")) if isinstance(block, Mapping) else ""
    return kind.startswith(("server_tool", "mcp_")) or kind.endswith("_call")


def _later_systems(messages: Sequence[Any]) -> list[int]:
    kinds = {kind for kind in set(map(type, messages[1:])) if issubclass(kind, SystemMessage)}
    return [index for index, one in enumerate(messages) if index and type(one) in kinds] if kinds else []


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


UNKNOWN = Target(stamp_of=_stamp_of, detached=_detached, later_systems=_later_systems)
