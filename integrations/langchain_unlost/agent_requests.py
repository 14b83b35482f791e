"""What both middlewares need of an agent's model request. Importing this needs langchain 1.x."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.runnables import ensure_config, patch_config

from langchain_unlost.convert import to_core
from langchain_unlost.runnables import schemas
from langchain_unlost.stage import BUDGET, Stage
from unlost import Budget
from unlost.consolidation.policy import Consolidator

WAITING = "unlost_waiting"
"""In a request's state until MemoryMiddleware has had it: the consolidations that wait for memory's prompt."""


def system_of(request: ModelRequest) -> list[BaseMessage]:
    """The system message, if there is one. langchain 1.0 has it as a string only."""
    if message := getattr(request, "system_message", None):
        return [message]
    return [SystemMessage(request.system_prompt)] if request.system_prompt else []


def with_prompt(request: ModelRequest, messages: Sequence[BaseMessage]) -> ModelRequest:
    """The request with this whole prompt, whose system message goes where other middleware looks for it."""
    system = messages[0] if messages and isinstance(messages[0], SystemMessage) else None
    fields: dict[str, Any] = {"messages": list(messages[bool(system) :])}
    if hasattr(request, "system_message"):
        fields["system_message"] = system
    else:
        fields["system_prompt"] = to_core(system).text if system else None
    return request.override(**fields)


def waiting(request: ModelRequest) -> tuple[Consolidator, ...] | None:
    state: Mapping[str, Any] = request.state
    return state.get(WAITING)


def with_waiting(request: ModelRequest, policies: tuple[Consolidator, ...]) -> ModelRequest:
    state: Any = {**request.state, WAITING: policies}
    return replace(request, state=state)


def past_memory(request: ModelRequest, budget: Budget | None) -> ModelRequest:
    """The request once memory has had it: consolidation need wait no longer, and keeps to memory's budget."""
    state: Any = {**request.state, WAITING: None, BUDGET: budget}
    return replace(request, state=state)


def schemas_of(request: ModelRequest) -> list[Mapping[str, Any]]:
    """The tools' schemas, and the response format's, which is sent as a tool or much like one."""
    form: Any = request.response_format
    specs = getattr(form, "schema_specs", None)
    return list(schemas(request.tools, [spec.schema for spec in specs] if specs else getattr(form, "schema", None)))


def stage_for(request: ModelRequest, policies: Sequence[Consolidator]) -> Stage:
    prompt = [*system_of(request), *request.messages]
    state: Mapping[str, Any] = request.state
    config = patch_config(ensure_config(), configurable={BUDGET: state.get(BUDGET)})
    return Stage(prompt, policies, config, tools=schemas_of(request), passages_in_system=False)
