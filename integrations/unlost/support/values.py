"""The decorator for the small immutable objects that every prompt is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

from typing_extensions import dataclass_transform

T = TypeVar("T")


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def value_class(*, eq: bool = True, slots: bool = False) -> Callable[[type[T]], type[T]]:
    """Makes a dataclass that mypy treats as frozen, though Python does not check that.

    A frozen dataclass takes several times as long to make, and one turn makes dozens of these.
    """
    return dataclass(eq=eq, unsafe_hash=eq, slots=slots)
