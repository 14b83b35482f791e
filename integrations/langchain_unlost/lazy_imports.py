"""The public names that need more than langchain-core, and are therefore imported on first use."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any, NamedTuple

from unlost.errors import needs


class _Requirement(NamedTuple):
    package: str
    """What the user has to install."""
    paths: tuple[str, ...]
    """The requirement is met if any one of these paths exists in the installed packages."""


_AGENTS = _Requirement("langchain>=1.0", ("langchain/agents/middleware",))
_CHAT_HISTORY = _Requirement("langchain-core<2", ("langchain_core/chat_history.py",))
_BASE_MEMORY = _Requirement("langchain-classic", ("langchain_core/memory.py", "langchain_classic/base_memory.py"))

# Each name, with the module that defines it and what that module needs.
_LAZY_NAMES = {
    "ConsolidationMiddleware": ("consolidation_middleware", _AGENTS),
    "MemoryMiddleware": ("memory_middleware", _AGENTS),
    "TieredChatMessageHistory": ("chat_history", _CHAT_HISTORY),
    "TieredMemory": ("classic_memory", _BASE_MEMORY),
}


def load(name: str) -> Any:
    """Imports a name. If a package is missing, the error says what to install."""
    if name not in _LAZY_NAMES:
        raise AttributeError(f"module 'langchain_unlost' has no attribute {name!r}")
    module, requirement = _LAZY_NAMES[name]
    with needs(name, package=requirement.package):
        return getattr(importlib.import_module(f"langchain_unlost.{module}"), name)


def unavailable() -> list[str]:
    """Returns the names that would fail to load, without importing anything."""
    return [name for name, (_, requirement) in _LAZY_NAMES.items() if not any(map(_is_installed, requirement.paths))]


def _is_installed(path: str) -> bool:
    package, _, path_in_package = path.partition("/")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    if spec is None or spec.submodule_search_locations is None:
        return False
    return any(Path(folder, path_in_package).exists() for folder in spec.submodule_search_locations)
