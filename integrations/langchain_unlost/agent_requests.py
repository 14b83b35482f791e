"""What both middlewares need of an agent's model request. Importing this needs langchain 1.x."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES, to_core
from langchain_unlost.providers import target_of
from langchain_unlost.runnables import schemas
from langchain_unlost.tracing import reported
from unlost.consolidation.policy import Consolidator
from unlost.errors import BudgetError
from unlost.prompt.roles import one_system
from unlost.prompt.transit import Reference, last_reference
from unlost.request import Prepared, Request

WAITING = "unlost_waiting"
"""In a request's state until MemoryMiddleware has had it: the consolidations that wait for memory's prompt."""

_PROMPT_FIELDS = frozenset(
    {"system_message", "system_prompt", "messages", "tools", "response_format", "model", "model_settings"}
)


class _KeptFitted(ModelRequest):
    """A request that passes the last stage again whenever a middleware further in changes its prompt."""

    refit: Callable[[ModelRequest], ModelRequest] | None = None

    def override(self, **overrides: Any) -> ModelRequest:
        changed = _as(ModelRequest, self).override(**overrides)
        return kept_fitted(
            self.refit(changed) if self.refit and _PROMPT_FIELDS & overrides.keys() else changed, self.refit
        )

    def __setattr__(self, name: str, value: Any) -> None:
        """langchain 1.0's own middleware assigns."""
        super().__setattr__(name, value)
        if self.refit and name in _PROMPT_FIELDS:
            vars(self).update(vars(self.refit(_as(ModelRequest, self))))


def kept_fitted(request: ModelRequest, refit: Callable[[ModelRequest], ModelRequest] | None) -> ModelRequest:
    kept = _as(_KeptFitted, request)
    vars(kept)["refit"] = refit
    return kept


class _Unfitted(ModelRequest):
    """A request that is too large with all of its tools. A middleware further in may yet select among them.

    If none does, the agent meets the error when it reads the model's settings in order to call it.
    """

    error: BudgetError
    fit: Callable[[ModelRequest], ModelRequest]

    def __getattribute__(self, name: str) -> Any:
        if name == "model_settings":
            raise self.error
        return super().__getattribute__(name)

    def override(self, **overrides: Any) -> ModelRequest:
        changed = _as(ModelRequest, self).override(**overrides)
        try:
            return self.fit(changed) if "tools" in overrides else unfitted(changed, self.error, self.fit)
        except BudgetError as error:
            return unfitted(changed, error, self.fit)

    def __setattr__(self, name: str, value: Any) -> None:
        changed = self.override(**{name: value})
        object.__setattr__(self, "__class__", type(changed))
        vars(self).update(vars(changed))


def unfitted(request: ModelRequest, error: BudgetError, fit: Callable[[ModelRequest], ModelRequest]) -> ModelRequest:
    kept = object.__new__(_Unfitted)
    vars(kept).update(vars(request), error=error, fit=fit)
    return kept


def _as(kind: type[ModelRequest], request: ModelRequest) -> ModelRequest:
    return kind(**{field.name: vars(request)[field.name] for field in fields(request)})


def system_of(request: ModelRequest) -> list[BaseMessage]:
    """The system message, if there is one. langchain 1.0 has it as a string only."""
    if message := getattr(request, "system_message", None):
        return [message]
    return [SystemMessage(request.system_prompt)] if request.system_prompt else []


def with_prompt(request: ModelRequest, messages: Sequence[BaseMessage]) -> ModelRequest:
    """The request with this whole prompt, whose system message goes where other middleware looks for it."""
    system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
    changes: dict[str, Any] = {"messages": list(messages[bool(system) :])}
    if hasattr(request, "system_message"):
        changes["system_message"] = system
    else:
        changes["system_prompt"] = to_core(system).text if system else None
    return _as(ModelRequest, request).override(**changes)


def waiting(request: ModelRequest) -> tuple[Consolidator, ...] | None:
    state: Mapping[str, Any] = request.state
    return state.get(WAITING)


def with_waiting(request: ModelRequest, policies: tuple[Consolidator, ...] | None) -> ModelRequest:
    state: Any = {**request.state, WAITING: policies}
    return request.override(state=state) if isinstance(request, _Unfitted) else replace(request, state=state)


def schemas_of(request: ModelRequest) -> list[Mapping[str, Any]]:
    """The tools' schemas, and the response format's, which is sent as a tool or much like one."""
    form: Any = request.response_format
    specs = getattr(form, "schema_specs", None)
    return list(schemas(request.tools, [spec.schema for spec in specs] if specs else getattr(form, "schema", None)))


def last_stage(
    request: ModelRequest, policies: Sequence[Consolidator], tools: Sequence[Mapping[str, Any]] | None = None
) -> Request[BaseMessage]:
    messages = [*system_of(request), *request.messages]
    tools = schemas_of(request) if tools is None else tools
    target = target_of(request.model, request.model_settings, request.tools, movable=True)
    return Request(messages, MESSAGES, policies, tools=tools, passages_in_system=False, target=target)


def sendable(request: ModelRequest, prepared: Prepared[BaseMessage], policies: Sequence[Consolidator]) -> ModelRequest:
    """The request with its prepared prompt. It keeps its limit and memory's instructions, whatever follows."""
    config, origin = ensure_config(), prepared.prompt.origin

    def refit(changed: ModelRequest) -> ModelRequest:
        system = next(map(to_core, system_of(changed)), None)
        lost = [one for one in (origin.instructions if origin else ()) if not system or one.text not in system.text]
        if lost and (restored := one_system([system, *lost])):
            changed = with_prompt(changed, [*MESSAGES.from_core([restored]), *changed.messages])
        if changed.messages and last_reference(changed.messages, MESSAGES) is None:  # They were all made anew.
            place = Reference(prepared.prompt, prepared.rendered, len(prepared.rendered) - 1)
            *earlier, last = changed.messages
            changed = with_prompt(changed, [*system_of(changed), *earlier, MESSAGES.carrying(last, place)])
        again = last_stage(changed, policies).prepare(prepared.prompt.limit, prepared.receipt.learned)
        return _settled(with_prompt(changed, reported(again, config) if again.changed else again.messages), again)

    result = _settled(with_prompt(request, reported(prepared, config)), prepared)
    return result if prepared.prompt.limit is None else kept_fitted(result, refit)


def _settled(request: ModelRequest, prepared: Prepared[BaseMessage]) -> ModelRequest:
    if not prepared.moved:
        return request
    settings = {name: value for name, value in request.model_settings.items() if name != "cache_control"}
    return request.override(model_settings=settings)
