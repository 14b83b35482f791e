"""Whether unlost would help with your own conversations."""

from unlost.reports.replay.result import ReplayResult
from unlost.reports.replay.running import replay

__all__ = ["ReplayResult", "replay"]
