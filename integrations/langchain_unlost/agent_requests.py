"""Reads and rewrites an agent's `ModelRequest`, for both middlewares. Importing this module needs langchain 1.x.

Middleware is nested. An outer middleware is listed earlier and sees a request first, and an inner one sees it later.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import ensure_config

from langchain_unlost.convert import MESSAGES, to_core
from langchain_unlost.providers import target_of
from langchain_unlost.runnables import schemas
from langchain_unlost.tracing import traced_messages
from unlost import BudgetError
from unlost.api.adapters import AppRequest, BuiltRequest, Consolidator, PendingRequest, RetryState, build_request

_WAITING = "unlost_waiting"
"""The key, in a request's state, of the consolidation policies that wait for MemoryMiddleware to build the prompt."""

_PROMPT_FIELDS = frozenset(
    {"system_message", "system_prompt", "messages", "tools", "response_format", "model", "model_settings"}
)

Fit = Callable[[ModelRequest], ModelRequest]


class _FittedRequest(ModelRequest):
    """A request that unlost has built. It is built again whenever an inner middleware changes its prompt."""

    pending: PendingRequest | None = None

    def override(self, **overrides: Any) -> ModelRequest:
        changed = _copy_as(ModelRequest, self).override(**overrides)
        if self.pending and _PROMPT_FIELDS & overrides.keys():
            earlier = self.pending.request
            return rebuild(changed, earlier.consolidators, earlier.attempts, self.pending)
        return _with_pending(changed, self.pending)

    def __setattr__(self, name: str, value: Any) -> None:
        """The middleware of langchain 1.0 assigns to a request instead of calling `override`."""
        super().__setattr__(name, value)
        if self.pending and name in _PROMPT_FIELDS:
            rebuilt = self.override(**{name: value})
            vars(self).update(vars(rebuilt))


class _OversizedRequest(ModelRequest):
    """A request that is too large with all of its tools. It is fitted if an inner middleware selects among them.

    If no middleware does, the agent gets the error when it reads `model_settings` in order to call the model.
    """

    error: BudgetError
    fit: Fit

    def __getattribute__(self, name: str) -> Any:
        if name == "model_settings":
            raise self.error
        return super().__getattribute__(name)

    def override(self, **overrides: Any) -> ModelRequest:
        changed = _copy_as(ModelRequest, self).override(**overrides)
        if "tools" not in overrides:
            return oversized(changed, self.error, self.fit)
        try:
            return self.fit(changed)
        except BudgetError as error:
            return oversized(changed, error, self.fit)

    def __setattr__(self, name: str, value: Any) -> None:
        changed = self.override(**{name: value})
        object.__setattr__(self, "__class__", type(changed))
        vars(self).update(vars(changed))


def oversized(request: ModelRequest, error: BudgetError, fit: Fit) -> ModelRequest:
    """Returns a copy of the request that calls `fit` when its tools change, and raises `error` if they never do."""
    copy = object.__new__(_OversizedRequest)
    vars(copy).update(vars(request), error=error, fit=fit)
    return copy


def pending_of(request: ModelRequest) -> PendingRequest | None:
    """Returns what an outer middleware of unlost's has built, if the request comes from one."""
    return request.pending if isinstance(request, _FittedRequest) else None


def system_messages(request: ModelRequest) -> list[BaseMessage]:
    """Returns a list of the system message, or an empty list. In langchain 1.0 a request has it only as a string."""
    if message := getattr(request, "system_message", None):
        return [message]
    return [SystemMessage(request.system_prompt)] if request.system_prompt else []


def waiting_policies(request: ModelRequest) -> tuple[Consolidator, ...] | None:
    """Returns the policies that wait for an inner MemoryMiddleware, or None if no such middleware follows."""
    state: Mapping[str, Any] = request.state
    return state.get(_WAITING)


def with_waiting_policies(request: ModelRequest, policies: tuple[Consolidator, ...] | None) -> ModelRequest:
    state: Any = {**request.state, _WAITING: policies}
    if isinstance(request, _OversizedRequest):  # `replace` would read its model_settings.
        return request.override(state=state)
    return replace(request, state=state)


def describe(request: ModelRequest, policies: tuple[Consolidator, ...], attempts: RetryState) -> AppRequest:
    """Describes everything about the request but its messages to the core."""
    return AppRequest(
        consolidators=policies,
        tools=_schemas_of(request),
        target=target_of(request.model, request.model_settings, request.tools, movable=True),
        passages_in_system=False,
        attempts=attempts,
    )


def rebuild(
    request: ModelRequest, policies: tuple[Consolidator, ...], attempts: RetryState, earlier: PendingRequest | None
) -> ModelRequest:
    """Consolidates and fits the messages that the request holds now."""
    messages = [*system_messages(request), *request.messages]
    built = build_request(messages, MESSAGES, describe(request, policies, attempts), earlier)
    return with_built_prompt(request, built)


def with_built_prompt(request: ModelRequest, built: BuiltRequest[BaseMessage]) -> ModelRequest:
    """Returns a copy of the request that holds the prompt which the core has built for it."""
    request = _with_messages(request, traced_messages(built, ensure_config()))
    if built.pending.adapted.moved_automatic_mark:
        settings = {name: value for name, value in request.model_settings.items() if name != "cache_control"}
        request = request.override(model_settings=settings)
    return _with_pending(request, built.pending)


def _with_messages(request: ModelRequest, messages: Sequence[BaseMessage]) -> ModelRequest:
    """A leading system message goes in the request's own field, where other middleware looks for it."""
    system = None
    if messages and isinstance(messages[0], SystemMessage):
        system, messages = messages[0], messages[1:]
    changes: dict[str, Any] = {"messages": list(messages)}
    if hasattr(request, "system_message"):
        changes["system_message"] = system
    else:
        changes["system_prompt"] = to_core(system).text if system else None
    return _copy_as(ModelRequest, request).override(**changes)


def _with_pending(request: ModelRequest, pending: PendingRequest | None) -> ModelRequest:
    fitted = _copy_as(_FittedRequest, request)
    vars(fitted)["pending"] = pending
    return fitted


def _copy_as(request_class: type[ModelRequest], request: ModelRequest) -> ModelRequest:
    values = vars(request)
    return request_class(**{field.name: values[field.name] for field in fields(request)})


def _schemas_of(request: ModelRequest) -> list[Mapping[str, Any]]:
    """Returns the schemas of the tools and of the response format, which is sent as a tool or much like one."""
    response_format: Any = request.response_format
    if specs := getattr(response_format, "schema_specs", None):
        return list(schemas(request.tools, [spec.schema for spec in specs]))
    return list(schemas(request.tools, getattr(response_format, "schema", None)))
