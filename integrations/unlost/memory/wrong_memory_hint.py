"""Names the fix when a core object is passed where a framework wants its own memory class."""

from typing import TYPE_CHECKING, NoReturn

from unlost.errors import ConfigurationError

_CHAT_MEMORY_CALLS = frozenset(prefix + name for prefix in ("", "a") for name in ("get", "get_all", "put", "set"))


class _MisplacedError(ConfigurationError, AttributeError):
    """Also an AttributeError, so that `hasattr` still answers."""


class NoFrameworkMemory:
    """LlamaIndex takes any object as `memory=`, and first fails when it calls one of these methods."""

    if not TYPE_CHECKING:  # A type checker would take every name for an attribute.

        def __getattr__(self, name: str) -> NoReturn:
            missing = f"{type(self).__name__!r} object has no attribute {name!r}"
            if name not in _CHAT_MEMORY_CALLS:
                raise AttributeError(missing, name=name, obj=self)
            raise _MisplacedError(
                f"{missing}. As the memory of a LlamaIndex engine or agent, pass "
                "llama_index_unlost.TieredMemory(memory.conversation(id))."
            )
