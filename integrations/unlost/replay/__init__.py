"""What unlost would do to your own conversations."""

from unlost.replay.result import ReplayResult
from unlost.replay.running import replay

__all__ = ["ReplayResult", "replay"]
