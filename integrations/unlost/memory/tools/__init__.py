"""The tools with which a model manages its own memory."""
