"""The only door from an adapter to the core's requests and memory. It is internal, and may change with the adapters.

An adapter takes these steps for each call of a model:

1. With memory, it opens a `MemoryTurn` through `chats`.
2. It describes the request as an `AppRequest`, and the model as a `Target`.
3. It sends the request through a `RetryingCall`, which runs `build_request` for each try.
4. With memory, it gives the reply to the `MemoryTurn` to store.
"""

from unlost.consolidation.plugin import ConsolidationPlugin, policy_of
from unlost.consolidation.policy import Consolidator
from unlost.memory import adapter_calls as chats
from unlost.memory.explanation import Explanation
from unlost.memory.sync.reconciliation import Extent
from unlost.memory.tape.ownership import OwnershipError
from unlost.memory.tape.state import State
from unlost.memory.tool_specs import NAMES as TOOL_NAMES
from unlost.memory.tool_specs import SPECS as TOOL_SPECS
from unlost.memory.tool_specs import Arguments
from unlost.memory.tools.tool import schema_of
from unlost.memory.turn.memory_turn import MemoryTurn
from unlost.memory.turn.settings import TurnSettings
from unlost.prompt.framing import Frame
from unlost.prompt.prompt import RoleOrder
from unlost.providers.target import STAMP, Breakpoints, Target
from unlost.request.building import BuiltRequest, build_request
from unlost.request.formats import ConversionCache, TaggedDict
from unlost.request.pending import MEMORY_EVENT, REQUEST_EVENT, AppRequest, PendingRequest, RetryState
from unlost.request.recording import record_sent
from unlost.request.retry import RetryingCall, closed
from unlost.request.tags import find_retry_state, find_tag, written_history, written_newest_first
from unlost.tokens.budget import QUESTION_SHARE, checked_budget, model_budget

__all__ = [
    "MEMORY_EVENT",
    "QUESTION_SHARE",
    "REQUEST_EVENT",
    "STAMP",
    "TOOL_NAMES",
    "TOOL_SPECS",
    "AppRequest",
    "Arguments",
    "Breakpoints",
    "BuiltRequest",
    "ConsolidationPlugin",
    "Consolidator",
    "ConversionCache",
    "Explanation",
    "Extent",
    "Frame",
    "MemoryTurn",
    "OwnershipError",
    "PendingRequest",
    "RetryState",
    "RetryingCall",
    "RoleOrder",
    "State",
    "TaggedDict",
    "Target",
    "TurnSettings",
    "build_request",
    "chats",
    "checked_budget",
    "closed",
    "find_retry_state",
    "find_tag",
    "model_budget",
    "policy_of",
    "record_sent",
    "schema_of",
    "written_history",
    "written_newest_first",
]
