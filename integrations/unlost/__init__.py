"""Stop a model losing what sits mid-prompt, what has scrolled away, and what was said over several turns."""

from unlost.budget.shares import Budget
from unlost.consolidation.function import consolidate
from unlost.consolidation.wording import Wording
from unlost.errors import (
    BlockError,
    BudgetError,
    ConfigurationError,
    MessageError,
    MissingExtraError,
    StorageError,
    UnlostError,
)
from unlost.placement.cross_encoder import CrossEncoderScorer
from unlost.placement.cutting import cut_middle
from unlost.placement.explanation import Placement
from unlost.placement.profile import PositionProfile
from unlost.tokens import TokenCounter

__all__ = [
    "BlockError",
    "Budget",
    "BudgetError",
    "ConfigurationError",
    "CrossEncoderScorer",
    "MessageError",
    "MissingExtraError",
    "Placement",
    "PositionProfile",
    "StorageError",
    "TokenCounter",
    "UnlostError",
    "Wording",
    "consolidate",
    "cut_middle",
]
