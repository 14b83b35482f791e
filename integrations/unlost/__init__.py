"""Stop a model losing what sits mid-prompt, what has scrolled away, and what was said over several turns."""

from unlost.api.memory import Memory
from unlost.consolidation.wording import Wording
from unlost.data.conversation_list import ConversationInfo
from unlost.data.report import DataReport
from unlost.errors import (
    BlockError,
    BudgetError,
    ConfigurationError,
    MessageError,
    MissingExtraError,
    StorageError,
    UnlostError,
)
from unlost.memory.archive import Archive, ArchiveHit
from unlost.memory.conversation import Conversation
from unlost.memory.lookup.message_search import Hit
from unlost.memory.lookup.pages import Page
from unlost.memory.summaries.summary_tree import Summary
from unlost.memory.tape.phases import Phase
from unlost.memory.tape.transcript import StoredMessage
from unlost.memory.tools.tool import Tool
from unlost.memory.window.context import Context
from unlost.memory.window.context_parts import ContextPart
from unlost.memory.wording import MemoryWording
from unlost.memory.working.blocks import Blocks
from unlost.memory.working.notes import Note, Notes
from unlost.placement.cross_encoder import CrossEncoderScorer
from unlost.placement.explanation import Placement
from unlost.placement.profile import PositionProfile
from unlost.request.standalone import consolidate
from unlost.tokens import TokenCounter
from unlost.tokens.budget import Budget
from unlost.tokens.cutting import cut_middle

__all__ = [
    "Archive",
    "ArchiveHit",
    "BlockError",
    "Blocks",
    "Budget",
    "BudgetError",
    "ConfigurationError",
    "Context",
    "ContextPart",
    "Conversation",
    "ConversationInfo",
    "CrossEncoderScorer",
    "DataReport",
    "Hit",
    "Memory",
    "MemoryWording",
    "MessageError",
    "MissingExtraError",
    "Note",
    "Notes",
    "Page",
    "Phase",
    "Placement",
    "PositionProfile",
    "StorageError",
    "StoredMessage",
    "Summary",
    "TokenCounter",
    "Tool",
    "UnlostError",
    "Wording",
    "consolidate",
    "cut_middle",
]
