"""Finds the task that a turn belongs to. Consolidation and retrieval both go by it."""
