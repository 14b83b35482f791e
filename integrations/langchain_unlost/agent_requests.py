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
from unlost import BudgetError
from unlost.api.adapters import AppRequest, BuiltRequest, Consolidator, PendingRequest, RetryState, build_request

WAITING = "unlost_waiting"
"""In a request's state until MemoryMiddleware has had it: the consolidations that wait for memory's prompt."""

_PROMPT_FIELDS = frozenset(
    {"system_message", "system_prompt", "messages", "tools", "response_format", "model", "model_settings"}
)


class _BuiltRequest(ModelRequest):
    """A request that is built again whenever a middleware further in changes its prompt."""

    pending: PendingRequest | None = None

    def override(self, **overrides: Any) -> ModelRequest:
        changed = _as(ModelRequest, self).override(**overrides)
        if self.pending and _PROMPT_FIELDS & overrides.keys():
            return rebuilt(changed, self.pending.request.consolidators, self.pending.request.attempts, self.pending)
        return _with_pending(changed, self.pending)

    def __setattr__(self, name: str, value: Any) -> None:
        """langchain 1.0's own middleware assigns."""
        super().__setattr__(name, value)
        if self.pending and name in _PROMPT_FIELDS:
            vars(self).update(vars(self.override(**{name: value})))


def _with_pending(request: ModelRequest, pending: PendingRequest | None) -> ModelRequest:
    built = _as(_BuiltRequest, request)
    vars(built)["pending"] = pending
    return built


def pending_of(request: ModelRequest) -> PendingRequest | None:
    """What a middleware further out has built, if the request comes from one."""
    return request.pending if isinstance(request, _BuiltRequest) else None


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


def described(request: ModelRequest, policies: tuple[Consolidator, ...], attempts: RetryState) -> AppRequest:
    return AppRequest(
        consolidators=policies,
        tools=schemas_of(request),
        target=target_of(request.model, request.model_settings, request.tools, movable=True),
        passages_in_system=False,
        attempts=attempts,
    )


def rebuilt(
    request: ModelRequest, policies: tuple[Consolidator, ...], attempts: RetryState, earlier: PendingRequest | None
) -> ModelRequest:
    """The request, built of its own messages."""
    messages = [*system_of(request), *request.messages]
    return sendable(request, build_request(messages, MESSAGES, described(request, policies, attempts), earlier))


def sendable(request: ModelRequest, built: BuiltRequest[BaseMessage]) -> ModelRequest:
    """The request with the prompt that was built for it."""
    request = with_prompt(request, reported(built, ensure_config()))
    if built.pending.adapted.moved_automatic_mark:
        settings = {name: value for name, value in request.model_settings.items() if name != "cache_control"}
        request = request.override(model_settings=settings)
    return _with_pending(request, built.pending)
