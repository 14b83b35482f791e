"""Chooses and lays out the quotes that stand for evicted messages: the user's words, and a line for each step."""
