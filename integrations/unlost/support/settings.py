"""Settings are pydantic models whose faults surface as ConfigurationError."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from unlost.errors import ConfigurationError


@contextmanager
def validating(subject: str) -> Iterator[None]:
    """Turns a pydantic ValidationError in the block into a ConfigurationError about `subject`."""
    try:
        yield
    except ValidationError as error:
        faults = "; ".join(_describe(fault) for fault in error.errors(include_url=False))
        raise ConfigurationError(f"{subject}: {faults}") from None


def _describe(fault: Any) -> str:
    name = ".".join(map(str, fault["loc"]))
    if fault["type"] == "extra_forbidden":
        return f"there is no setting named {name!r}; check its spelling or remove it"
    if fault["type"] == "missing":
        return f"{name} is required; pass it"
    if fault["type"] == "value_error":
        return str(fault["ctx"]["error"])
    return f"{name} is {fault['input']!r:.80}. {fault['msg']}"


def plain_function(value: object, name: str, example: str) -> object:
    """Checks, for a pydantic validator, that a setting is a plain function or None.

    Some of the frameworks' models are callable too, but not with the arguments that unlost passes. They are refused.
    """
    if value is None:
        return None
    is_framework_model = hasattr(value, "invoke") or hasattr(value, "get_text_embedding")
    if is_framework_model or not callable(value):
        raise ValueError(f"{name} is a {type(value).__name__}; pass a function, such as {example}")
    return value


class Settings(BaseModel):
    """An immutable group of settings, checked when it is built. Its `title` names it in errors."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, allow_inf_nan=False)

    def __init__(self, **values: Any) -> None:
        with validating(self.model_config.get("title") or type(self).__name__):
            super().__init__(**values)

    def __getstate__(self) -> dict[Any, Any]:
        """Leaves cached properties out of a pickle, since they may hold a lock or other conversations' text."""
        fields = {name: vars(self)[name] for name in type(self).model_fields}
        return {**super().__getstate__(), "__dict__": fields}
