"""Finds the user's standing instructions, preferences and lasting facts in their messages."""
