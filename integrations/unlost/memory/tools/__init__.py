"""Searching and reading what is outside the prompt, for an app and for a model."""
