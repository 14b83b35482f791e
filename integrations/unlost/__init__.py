"""Stop a model losing what sits mid-prompt, what has scrolled away, and what was said over several turns."""

from unlost.budget.shares import Budget
from unlost.consolidation.function import consolidate
from unlost.consolidation.wording import Wording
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
from unlost.memory.blocks import Blocks
from unlost.memory.context import Context, ContextPart
from unlost.memory.conversation import Conversation
from unlost.memory.memory import Memory
from unlost.memory.pages import Page
from unlost.memory.searching import Hit
from unlost.memory.tools import Tool
from unlost.placement.cross_encoder import CrossEncoderScorer
from unlost.placement.cutting import cut_middle
from unlost.placement.explanation import Placement
from unlost.placement.profile import PositionProfile
from unlost.tokens import TokenCounter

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
    "CrossEncoderScorer",
    "DataReport",
    "Hit",
    "Memory",
    "MessageError",
    "MissingExtraError",
    "Page",
    "Placement",
    "PositionProfile",
    "StorageError",
    "TokenCounter",
    "Tool",
    "UnlostError",
    "Wording",
    "consolidate",
    "cut_middle",
]
