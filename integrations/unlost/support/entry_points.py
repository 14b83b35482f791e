"""Finds what the framework adapters register as entry points, so that the core names none of them."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, Literal

from unlost.errors import needs

Kind = Literal["readers", "models"]


def load(kind: Kind, extra: str, feature: str) -> Any:
    """Loads the entry point named `extra` from the group `unlost.{kind}`.

    Each entry point is named after the extra that installs what it needs. If that is missing, the MissingExtraError
    names the `feature` that asked for it.
    """
    with needs(feature, extra=extra):
        if extra not in _registered(kind):
            raise ImportError(f"the entry point {extra} of unlost.{kind}")
        return _registered(kind)[extra].load()


@cache
def _registered(kind: Kind) -> dict[str, EntryPoint]:
    return {point.name: point for point in entry_points(group=f"unlost.{kind}")}
