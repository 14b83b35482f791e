"""Cheaper forms of `dataclass` and `replace`, for the values that each turn makes and copies many times."""

import dataclasses
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dataclasses import dataclass as light_dataclass
    from dataclasses import replace as altered
else:

    def light_dataclass(*, frozen: bool, slots: bool = False) -> Any:
        """Only the type checker holds it `frozen`, since the guard at run time slows every `__init__`."""
        return dataclasses.dataclass(unsafe_hash=frozen, slots=slots)

    def altered(value: Any, /, **changes: Any) -> Any:
        """For a dataclass without slots. It copies the fields at once, and not one by one through `__init__`."""
        made = object.__new__(type(value))
        vars(made).update(vars(value), **changes)
        if finish := getattr(made, "__post_init__", None):
            finish()
        return made
