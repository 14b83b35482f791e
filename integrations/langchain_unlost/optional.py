"""The public names that need more than langchain-core, and are therefore loaded on first use."""

import importlib
import importlib.util
from pathlib import Path
from typing import Any

from unlost.errors import needs

# For each name: its module, what to install, and the files of which one shows that it is installed.
_AGENTS = ("langchain>=1.0", ("langchain/agents/middleware",))
_NAMES = {
    "ConsolidationMiddleware": ("consolidation_middleware", *_AGENTS),
    "MemoryMiddleware": ("memory_middleware", *_AGENTS),
    "TieredChatMessageHistory": ("history", "langchain-core<2", ("langchain_core/chat_history.py",)),
    "TieredMemory": ("classic", "langchain-classic", ("langchain_core/memory.py", "langchain_classic/base_memory.py")),
}


def load(name: str) -> Any:
    if name not in _NAMES:
        raise AttributeError(f"module 'langchain_unlost' has no attribute {name!r}")
    module, package, _ = _NAMES[name]
    with needs(name, package=package):
        return getattr(importlib.import_module(f"langchain_unlost.{module}"), name)


def unavailable() -> list[str]:
    """The names that would fail to load. Finding out imports nothing."""
    return [name for name, (_, _, files) in _NAMES.items() if not any(map(_installed, files))]


def _installed(file: str) -> bool:
    package, _, inside = file.partition("/")
    try:
        spec = importlib.util.find_spec(package)
    except (ImportError, ValueError):
        return False
    return any(Path(folder, inside).exists() for folder in (spec and spec.submodule_search_locations) or ())
